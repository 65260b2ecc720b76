package sim

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"testing/synctest"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
)

// maxChildren bounds the child calls that one schedule's runners ask for.
const maxChildren = 4

var errRunner = errors.New("the runner was told to fail")

// steppedRunner is a runner that waits for the schedule to tell it what to do.
type steppedRunner struct {
	recorder *recorder
	session  host.ID
}

func (rec *recorder) newRunner(_ context.Context, b host.Binding) (host.Runner, error) {
	return steppedRunner{rec, b.Session}, nil
}

func (p steppedRunner) Step(ctx context.Context, step *host.Step) (host.Reply, error) {
	return p.perform(ctx, &runnerCall{step: step})
}

func (p steppedRunner) Act(ctx context.Context, action host.Action) (string, error) {
	reply, err := p.perform(ctx, &runnerCall{action: action})
	return reply.Answer, err
}

func (p steppedRunner) perform(ctx context.Context, c *runnerCall) (host.Reply, error) {
	c.session, c.done, c.instructions = p.session, ctx.Done(), make(chan instruction)
	p.recorder.record(func() { p.recorder.runnerCalls = append(p.recorder.runnerCalls, c) })
	for {
		select {
		case <-ctx.Done():
			return host.Reply{}, ctx.Err()
		case next := <-c.instructions:
			if next.say == "" {
				return next.reply, next.err
			}
			c.step.Say(next.say)
		}
	}
}

// runnerCall is a runner that has been called, and waits to be told what to do.
type runnerCall struct {
	session      host.ID
	step         *host.Step // nil for an action
	action       host.Action
	done         <-chan struct{}
	instructions chan instruction
}

func (c *runnerCall) cancelled() bool {
	select {
	case <-c.done:
		return true
	default:
		return false
	}
}

// instruction is one thing for a runner to do: say something and go on waiting, or return.
type instruction struct {
	say   string
	reply host.Reply
	err   error
}

// replyKind is what a model call's end asks of its turn.
type replyKind uint8

const (
	noReply replyKind = iota
	finalReply
	failedReply
	compactReply
)

// effect is what the world has seen of one tool call. A call has its effect as soon as it starts.
type effect struct {
	key      host.ID
	runs     int
	returned bool
}

// attempt identifies a model call. A turn makes one again only after a compaction, or after it has lost a host.
type attempt struct {
	turn                           host.ID
	step, compactions, suspensions int
}

// waitingRunners returns the session's runner calls that can take an instruction, in the order of the reply that asked for them.
func (s *session) waitingRunners() []*runnerCall {
	s.runnerCalls = slices.DeleteFunc(s.runnerCalls, (*runnerCall).cancelled)
	return s.runnerCalls
}

func (w *world) registerRunnerCall(c *runnerCall) {
	s := w.session(c.session)
	if s.promised < s.head() {
		w.violated("%s: the runner is called before the commit that asks for it is stored", s)
	}
	switch {
	case c.step == nil:
		w.checkAction(s, c.action)
	case !c.step.Summarize:
		w.checkStep(s, c.step)
	}
	s.runnerCalls = append(s.waitingRunners(), c)
	slices.SortFunc(s.runnerCalls, func(a, b *runnerCall) int { return cmp.Compare(a.action.ID, b.action.ID) })
}

func (w *world) checkStep(s *session, step *host.Step) {
	t := s.model.turn
	if !s.model.running(step.Turn) || step.Number != t.steps+1 || len(t.calls) > 0 {
		w.violated("%s: the model is called for step %d of turn %s, which is not where the log is", s, step.Number, shortID(step.Turn))
	}
	if step.Number == 1 && len(step.Input) == 0 {
		w.violated("%s: the first step of turn %s is not given its input", s, shortID(step.Turn))
	}
	this := attempt{step.Turn, step.Number, t.compactions, t.suspensions}
	if s.lastAttempt == this {
		w.violated("%s: the model is called twice for step %d of turn %s", s, step.Number, shortID(step.Turn))
	}
	s.lastAttempt, s.lastReply = this, noReply
}

// checkAction counts an effect. The schedule gives each call a name of its own, so it does not depend on the engine's keys.
func (w *world) checkAction(s *session, action host.Action) {
	if w.effects[action.ID] == nil {
		w.effects[action.ID] = &effect{key: action.Item}
	}
	effect, call := w.effects[action.ID], s.model.call(action.Item)
	effect.runs++
	switch {
	case effect.runs > 1 && action.Effect == event.Undeclared:
		w.violated("%s: the undeclared call %s has its effect twice", s, action.ID)
	case effect.key != action.Item:
		w.violated("%s: call %s runs again under another key", s, action.ID)
	case call == nil || !call.running || effect.runs > call.permits:
		w.violated("%s: call %s runs without a stored permission", s, action.ID)
	case useOf(&action.Call) != useOf(&call.Call):
		w.violated("%s: call %s runs with %s, and the log has %s", s, action.ID, action.Args, call.Args)
	}
	w.stats.addIf(UndeclaredCalls, action.Effect == event.Undeclared)
	w.stats.addIf(IdempotentCalls, action.Effect == event.Idempotent)
	w.stats.addIf(ReadOnlyCalls, action.Effect == event.ReadOnly)
	w.stats.addIf(ParallelCalls, len(s.waitingRunners()) > 0)
	w.stats.addIf(Reruns, effect.runs > 1)
}

// instructSomeRunner has one of the session's waiting runners take a random step.
func (w *world) instructSomeRunner(s *session) {
	c := pick(w, s.waitingRunners()...)
	switch {
	case w.oneIn(20):
		w.instruct(s, c, instruction{err: errRunner})
	case c.step != nil && w.oneIn(6):
		w.instruct(s, c, instruction{say: w.someText()})
	case c.step == nil || c.step.Summarize || w.oneIn(3):
		w.instruct(s, c, instruction{reply: host.Reply{Answer: w.someText()}})
	case w.oneIn(8) || c.step.Compactions > 0 && w.oneIn(2):
		w.instruct(s, c, instruction{reply: host.Reply{Compact: true}})
	case s.model.turn != nil && len(s.model.turn.unknown) > 0 && w.oneIn(2): // A model may take no notice of an unknown outcome.
		w.instruct(s, c, instruction{reply: host.Reply{Calls: []event.Call{w.newPayment()}}})
	default:
		w.instruct(s, c, instruction{reply: host.Reply{Calls: w.someCalls()}})
	}
}

func (w *world) someCalls() []event.Call {
	calls := make([]event.Call, pick(w, 1, 1, 2, 2, 3))
	allReadOnly := w.oneIn(6)
	if allReadOnly && w.oneIn(6) {
		calls = make([]event.Call, maxParallelCalls+2)
	}
	for i := range calls {
		call := w.newPayment()
		switch kind := w.rng.IntN(10); {
		case allReadOnly || kind < 2:
			call.Tool, call.Effect = "read", event.ReadOnly
		case kind < 4:
			call.Tool, call.Effect = "put", event.Idempotent
		case kind < 5:
			call.Tool, call.Questions = "ask", []event.Question{{ID: "q", Text: "Go on?"}}
		case kind < 7 && w.childCallsLeft > 0:
			w.childCallsLeft--
			call.Tool, call.Child, call.Args = "delegate", "helper", event.JSON(`{"prompt":"`+call.ID+`"}`)
			call.Gate = pick(w, call.Gate, event.Exempt)
		}
		calls[i] = call
	}
	return calls
}

// newPayment returns an undeclared call. Its arguments have few values, so that a turn often asks for equal calls.
func (w *world) newPayment() event.Call {
	w.callsNamed++
	return event.Call{
		ID: fmt.Sprintf("call-%04d", w.callsNamed), Tool: "pay", Args: pick[event.JSON](w, `{"n":1}`, `{ "n": 1 }`, `{"n":2}`),
		Gate: pick(w, event.Sensitive, event.Sensitive, event.Routine, event.Exempt),
	}
}

// instruct has a waiting runner take one step.
func (w *world) instruct(s *session, c *runnerCall, next instruction) {
	if next.say == "" {
		s.runnerCalls = slices.DeleteFunc(s.runnerCalls, func(other *runnerCall) bool { return other == c })
		w.noteReturn(s, c, next)
	}
	c.instructions <- next
	synctest.Wait()
}

func (w *world) noteReturn(s *session, c *runnerCall, last instruction) {
	if c.step == nil {
		w.effects[c.action.ID].returned = true
		w.note("%s: %s returns, error: %v", s, c.action.ID, last.err)
		return
	}
	described := make([]string, len(last.reply.Calls))
	for i, call := range last.reply.Calls {
		described[i] = call.ID + " " + call.Tool + " " + string(call.Gate)
	}
	w.note("%s: the model returns %q, compact: %t, error: %v", s, described, last.reply.Compact, last.err)
	switch {
	case c.step.Summarize:
	case last.err != nil:
		s.lastReply = failedReply
	case last.reply.Compact:
		s.lastReply = compactReply
	case len(last.reply.Calls) == 0:
		s.lastReply = finalReply
	}
}
