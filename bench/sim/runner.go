package sim

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"testing/synctest"
	"time"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/host"
)

var (
	errRunner  = errors.New("the runner was told to fail")
	errFactory = fmt.Errorf("%w: the runner cannot be built", errInjected)
)

// steppedRunner is a runner that waits for the schedule to tell it what to do.
type steppedRunner struct {
	process *process
	session host.ID
}

func (p *process) newRunner(_ context.Context, b host.Binding) (host.Runner, error) {
	if p.factoryIsDown.Load() {
		return nil, errFactory
	}
	return steppedRunner{p, b.Session}, nil
}

func (r steppedRunner) Step(ctx context.Context, step *host.Step) (host.Reply, error) {
	last := r.perform(ctx, &runnerCall{kind: modelRun, step: step})
	return last.reply, last.err
}

func (r steppedRunner) Act(ctx context.Context, action host.Action) (string, error) {
	traits := traitsOf(action.Call)
	if traits.HasTimeout {
		action.Limit(time.Minute, 0)
	}
	last := r.perform(ctx, &runnerCall{kind: toolRun, action: action, ignoresCancel: traits.IgnoresCancel})
	return last.reply.Answer, last.err
}

func (r steppedRunner) Reconcile(ctx context.Context, action host.Action) (fold.Reconciled, error) {
	last := r.perform(ctx, &runnerCall{kind: reconcileRun, action: action})
	return last.finding, last.err
}

// perform returns the instruction that ends the call.
func (r steppedRunner) perform(ctx context.Context, c *runnerCall) instruction {
	c.process, c.session, c.done, c.instructions = r.process, r.session, ctx.Done(), make(chan instruction)
	w := r.process.world
	w.recorder.record(func() { w.recorder.runnerCalls = append(w.recorder.runnerCalls, c) })
	stopped := ctx.Done()
	if c.ignoresCancel {
		stopped = w.ended
	}
	for {
		select {
		case <-stopped:
			return instruction{err: context.Canceled}
		case next := <-c.instructions:
			if next.panics {
				panic("the runner was told to panic")
			}
			if next.say == "" {
				return next
			}
			c.step.Say(next.say)
		}
	}
}

// runnerCall is a runner that has been called, and waits to be told what to do.
type runnerCall struct {
	kind          runKind
	process       *process
	session       host.ID
	step          *host.Step // of a model call
	toldOf        []*effect  // the unknown calls that had been found to have happened when a model call began
	action        host.Action
	ignoresCancel bool
	lease         int  // of its session
	outwaited     bool // it was stopped, and its host has waited for it as long as it must
	hadEffect     bool // this run of a tool

	done         <-chan struct{}
	instructions chan instruction
}

type runKind uint8

const (
	modelRun runKind = iota
	toolRun
	reconcileRun
)

func (c *runnerCall) cancelled() bool {
	select {
	case <-c.done:
		return true
	default:
		return false
	}
}

// instruction is one thing for a runner to do: say something and go on waiting, panic, or return.
type instruction struct {
	say     string
	panics  bool
	reply   host.Reply // a tool's result is its Answer
	finding fold.Reconciled
	err     error
}

// waitingRunners returns the session's runner calls whose reports count, in the order of the reply that asked for them.
func (s *session) waitingRunners() []*runnerCall {
	s.runnerCalls = slices.DeleteFunc(s.runnerCalls, (*runnerCall).cancelled)
	return s.runnerCalls
}

func (w *world) registerRunnerCall(c *runnerCall) {
	s := w.session(c.session)
	if s.promised < s.head() {
		w.violated("%s: the runner is called before the commit that asks for it is stored", s)
	}
	if problem := w.checkMayWork(c.process, s); problem != "" {
		w.violated("%s: %s calls its runner: %s", s, c.process, problem)
	}
	c.process.hasRunFor[s.root()], c.lease = true, s.leases
	switch {
	case c.kind == toolRun:
		w.startTool(s, c)
	case c.kind == modelRun && !c.step.Summarize:
		w.checkStep(s, c.step)
		s.ranTurns[c.step.Turn] = true
		c.toldOf = slices.DeleteFunc(slices.Clone(w.effects), func(e *effect) bool {
			// The session's own resolution is told even while the call's child is still being stopped.
			return s.doubtAbout(e) != cameOutLater && s.model.resolutions[e.key] != event.Happened
		})
	}
	s.runnerCalls = append(s.waitingRunners(), c)
	slices.SortFunc(s.runnerCalls, func(a, b *runnerCall) int { return cmp.Compare(a.action.ID, b.action.ID) })
}

// instructSomeRunner has one of the session's waiting runners take a random step.
func (w *world) instructSomeRunner(s *session) {
	switch c := pick(w, s.waitingRunners()...); c.kind {
	case modelRun:
		w.instruct(c, w.someReply(s, c))
	case toolRun:
		w.instruct(c, w.someEnding(c))
	case reconcileRun:
		w.instruct(c, w.someFinding(c))
	}
}

// instruct has a waiting runner take one step.
func (w *world) instruct(c *runnerCall, next instruction) {
	s := w.session(c.session)
	isThis := func(other *runnerCall) bool { return other == c }
	switch {
	case next.say != "":
	case c.kind == modelRun:
		w.noteReply(s, c, next)
	case c.kind == toolRun:
		w.noteEnding(s, c, next)
	default:
		w.note("%s: the tool of %s finds %q, error: %v", s, c.action.ID, next.finding.Finding, next.err)
	}
	if next.say == "" {
		s.runnerCalls, w.stubborn = slices.DeleteFunc(s.runnerCalls, isThis), slices.DeleteFunc(w.stubborn, isThis)
	}
	c.instructions <- next
	synctest.Wait()
}

// breakFactory has a host fail to build runners, or mends that.
func (w *world) breakFactory(_ context.Context, s *session) {
	p := w.processOf(s)
	isDown := !p.factoryIsDown.Load() && p.hasRunner
	p.factoryIsDown.Store(isDown)
	w.factoryHasFailed = w.factoryHasFailed || isDown
	w.note("%s: its runner's factory is down: %t", p, isDown)
}
