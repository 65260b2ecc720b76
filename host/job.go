package host

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"
	"strings"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/projections"
)

// job carries out one piece of a session's work, in a goroutine of its own.
type job struct {
	session *Session
	work    fold.Work
	step    *Step           // if the work is a model call or a summary
	ctx     context.Context // ends when the session has moved past work
	cancel  context.CancelFunc
}

// dispatch makes the session's jobs match the work that its stored state calls for.
func (s *Session) dispatch() {
	var buffer [fold.MaxParallelCalls]fold.Work
	works := s.state.AppendWork(buffer[:0])
	s.jobs = slices.DeleteFunc(s.jobs, func(j *job) bool {
		// A child is drained as a session of its own, so its parent need not wait for it.
		stale := !slices.Contains(works, j.work) || s.drain.active && j.isAboutChild()
		if stale {
			j.cancel()
		}
		return stale
	})
	for _, work := range works {
		i := slices.IndexFunc(s.jobs, func(j *job) bool { return j.work == work })
		switch {
		case i >= 0 && work.Kind == fold.CallModel:
			s.jobs[i].step.offer(s.state.Turn.Unread)
		case i >= 0:
		case s.drain.active && work.Kind != fold.RunAction:
			// A drain starts nothing, except a call that was permitted just before it and so counts as running.
		default:
			s.startJob(work)
		}
	}
	if s.drain.active && len(s.jobs) == 0 {
		s.handOver()
	}
}

func (j *job) isAboutChild() bool {
	return j.work.Kind == fold.StartChild || j.work.Kind == fold.FollowChild
}

// startJob takes from the state all that the work needs, since the job itself runs beside the loop.
func (s *Session) startJob(work fold.Work) {
	if len(s.jobs) == 0 {
		s.runners.promote()
	}
	j, runner := &job{session: s, work: work}, s.runners.current
	j.ctx, j.cancel = context.WithCancel(s.ctx)
	s.jobs = append(s.jobs, j)
	switch work.Kind {
	case fold.RunAction:
		action := s.actionFor(work.ID)
		go j.whileLeased(func() { j.act(runner, action) })
	case fold.StartChild, fold.FollowChild:
		go j.whileLeased(s.newChildJob(j).run)
	default:
		j.step = s.newStep(j)
		go j.whileLeased(func() { j.callModel(runner) })
	}
}

// whileLeased calls run, unless another host may have taken the session over. The session then closes, so there is nothing to report.
func (j *job) whileLeased(run func()) {
	reserveStack()
	if log := j.session.log.Abilities().Expiring; log != nil {
		if err := log.CheckLease(j.ctx); err != nil {
			return
		}
	}
	run()
}

func (s *Session) actionFor(item ID) Action {
	header, turn := &s.state.Header, s.state.Turn
	return Action{
		Item: item, Call: *turn.Call(item).Item.Call,
		Session: s.id, Turn: turn.ID, Labels: header.Pins.Labels(), Workspace: header.Workspace,
	}
}

func (j *job) callModel(runner Runner) {
	step := j.step
	replied := fold.Replied{Model: step.Model}
	j.guard(func() (err error) {
		replied.Reply, err = runner.Step(j.ctx, step)
		return err
	}, func(err error) {
		replied.Failure = turnError(err)
		summary, streamed := step.output()
		replied.Summary = summary
		j.report(replied, streamed+replied.Reply.Size())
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

func (j *job) act(runner Runner, action Action) {
	var acted fold.Acted
	j.guard(func() (err error) {
		acted.Output, err = runner.Act(j.ctx, action)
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
	err := errGoroutineEnded
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("the runner panicked: %v", cause)
			j.session.host.cfg.Logger.Error("the runner panicked", "session", j.session.id, "stack", string(debug.Stack()))
		}
		done(err)
	}()
	err = call()
}

var errGoroutineEnded = errors.New("the runner ended its goroutine")

// report has the loop record news of the job. size is about what that adds to a commit.
func (j *job) report(report fold.Report, size int) {
	j.session.post(task{size: size, decide: func(b *batch) { j.record(b, report) }})
}

func (j *job) record(b *batch, report fold.Report) {
	s := j.session
	s.recordReading(b)
	s.add(b, fold.Record(s.state, j.work, report, b.env))
}

// recordReading logs how far the runner has read. It is not worth a commit of
// its own, so it goes with the next decision, which is also the first that depends on it.
func (s *Session) recordReading(b *batch) {
	if len(s.jobs) == 0 || s.jobs[0].step == nil {
		return
	}
	j := s.jobs[0]
	if read := event.Seq(j.step.read.Load()); read > j.step.recorded {
		j.step.recorded = read
		s.add(b, fold.Record(s.state, j.work, fold.Read{Through: read}, b.env))
	}
}

// stream adds text to an open message, opening it if need be. The text itself is logged when the message ends.
func (j *job) stream(b *batch, kind event.ItemType, text string) {
	s := j.session
	if s.state.Needs(j.work) && s.state.Turn.Message(kind) == nil {
		j.record(b, fold.Streaming{Type: kind})
	}
	if !s.state.Needs(j.work) {
		return
	}
	item := s.state.Turn.Message(kind).ID
	draft := s.draftOf(item)
	delta := &projections.Delta{Item: item, Type: kind, Offset: draft.Len(), Text: text}
	draft.WriteString(text)
	s.deltas++
	b.updates = append(b.updates, ViewEvent{Cursor: s.head(), Time: b.env.Now, Delta: delta})
}

func (s *Session) draftOf(item ID) *strings.Builder {
	if s.drafts == nil {
		s.drafts = map[ID]*strings.Builder{}
	}
	if s.drafts[item] == nil {
		s.drafts[item] = new(strings.Builder)
	}
	return s.drafts[item]
}
