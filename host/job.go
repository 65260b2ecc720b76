package host

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"strings"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/projections"
)

// job is a call into the runner, for one piece of work.
type job struct {
	session *Session
	runner  Runner
	work    fold.Work
	step    *Step           // unless it is an action
	ctx     context.Context // ends when the session has moved past work
	cancel  context.CancelFunc
}

// dispatch makes what the runner is doing match what the stored state calls for.
func (s *Session) dispatch() {
	work := s.state.Work()
	if s.job != nil && s.job.work == work {
		if work.Kind == fold.CallModel {
			s.job.step.offer(s.state.Turn.Unread)
		}
		return
	}
	s.cancelJob()
	if work.Kind == fold.NoWork {
		return
	}
	j := &job{session: s, runner: s.runners.take(), work: work}
	j.ctx, j.cancel = context.WithCancel(context.Background())
	s.job = j
	if work.Kind == fold.RunAction {
		go j.act(Action{
			Item: work.ID, Call: *s.state.Turn.Actions[0].Call,
			Session: s.id, Turn: s.state.Turn.ID, Labels: s.state.Header.Pins.Labels(), Workspace: s.state.Header.Workspace,
		})
		return
	}
	j.step = s.newStep(j)
	go j.callModel()
}

func (s *Session) cancelJob() {
	if s.job != nil {
		s.job.cancel()
		s.job = nil
	}
}

func (s *Session) newStep(j *job) *Step {
	state := s.state
	step := &Step{
		Summarize: j.work.Kind == fold.Summarize, Number: j.work.Step,
		Model: state.Header.Model.ID, Effort: state.Effort, Settings: state.Settings, Pins: state.Header.Pins,
		Workspace: state.Header.Workspace, Measured: state.Context,
		job: j, view: s.view(), offered: state.Header.Seq,
		credits: make(chan struct{}, maxWaitingDeltas), arrived: make(chan struct{}, 1),
	}
	if turn := state.Turn; turn != nil {
		step.Turn, step.Effort, step.Input = turn.ID, cmp.Or(turn.Effort, state.Effort), step.take(turn.Unread)
	}
	return step
}

func (j *job) callModel() {
	step := j.step
	replied := fold.Replied{Model: step.Model}
	j.guard(func() (err error) {
		replied.Reply, err = j.runner.Step(j.ctx, step)
		return err
	}, func(err error) {
		replied.Failure = turnError(err)
		step.mu.Lock()
		replied.Summary = step.summary.String()
		size := step.streamed + len(replied.Reply.Answer)
		step.mu.Unlock()
		for _, call := range replied.Reply.Calls {
			size += len(call.Args)
		}
		j.report(replied, size)
	})
}

func turnError(err error) *event.TurnError {
	if failure, ok := errors.AsType[*event.TurnError](err); ok || err == nil {
		return failure
	}
	if is[*CorruptError](err) {
		return &event.TurnError{Kind: event.LogError, Message: err.Error()}
	}
	return &event.TurnError{Kind: event.ModelError, Message: err.Error()}
}

func (j *job) act(action Action) {
	var acted fold.Acted
	j.guard(func() (err error) {
		acted.Output, err = j.runner.Act(j.ctx, action)
		return err
	}, func(err error) {
		if err != nil {
			acted = fold.Acted{Output: err.Error(), Failed: true}
		}
		j.report(acted, len(acted.Output)+len(action.Args))
	})
}

// guard calls done with how call ended, even if it panicked or ended its goroutine.
func (j *job) guard(call func() error, done func(error)) {
	err := errors.New("the runner ended its goroutine")
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("the runner panicked: %v", cause)
			j.session.host.cfg.Logger.Error("the runner panicked", "session", j.session.id, "stack", string(debug.Stack()))
		}
		done(err)
	}()
	err = call()
}

func (j *job) report(report fold.Report, size int) {
	j.session.post(task{size: size, decide: func(b *batch) { j.record(b, report) }})
}

func (j *job) record(b *batch, report fold.Report) {
	s := j.session
	s.recordReading(b)
	s.add(b, fold.Record(s.state, j.work, report, b.env))
}

// recordReading logs how far the runner has read. It is not worth a commit of
// its own, so it rides with the next decision, which is also the first that depends on it.
func (s *Session) recordReading(b *batch) {
	if j := s.job; j != nil && j.step != nil {
		s.add(b, fold.Record(s.state, j.work, fold.Read{Through: event.Seq(j.step.read.Load())}, b.env))
	}
}

// stream adds text to an open message, opening it if need be. The text itself is logged when the message ends.
func (j *job) stream(b *batch, kind event.ItemType, text string) {
	s := j.session
	if s.state.Work() != j.work {
		return
	}
	if s.state.Turn.Message(kind) == nil {
		j.record(b, fold.Streaming{Type: kind})
	}
	item := s.state.Turn.Message(kind).ID
	if s.drafts[item] == nil {
		if s.drafts == nil {
			s.drafts = map[ID]*strings.Builder{}
		}
		s.drafts[item] = new(strings.Builder)
	}
	delta := &projections.Delta{Item: item, Type: kind, Offset: s.drafts[item].Len(), Text: text}
	s.drafts[item].WriteString(text)
	s.deltas++
	b.updates = append(b.updates, ViewEvent{Cursor: s.head(), Time: b.env.Now, Delta: delta})
}
