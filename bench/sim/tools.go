package sim

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/host"
)

// This file plays the tools, and the world that they change.

// effect is what the world knows of one tool call that has started. A run that has its effect has it at once.
type effect struct {
	key     host.ID
	call    event.Call
	session *session
	turn    host.ID

	runs     int
	happened bool
	answered bool     // its tool has given a result or an error
	hasJob   bool     // it was deferred to one
	owedBy   *process // that was given its success, and must see it into the log

	waived     bool // a person has since ended the guard for its tool
	superseded bool // another effect has since been logged
}

// traits are how a call's tool behaves. They are in the call's name, since a runner cannot use the schedule's random numbers.
type traits struct{ HasTimeout, IgnoresCancel bool }

const timeoutMark, stubbornMark = "+timeout", "+stubborn"

func (w *world) nameCall() string {
	w.callsNamed++
	return fmt.Sprintf("call-%04d%s%s", w.callsNamed, pick(w, "", "", timeoutMark), pick(w, "", stubbornMark))
}

func traitsOf(call event.Call) traits {
	return traits{HasTimeout: strings.Contains(call.ID, timeoutMark), IgnoresCancel: strings.Contains(call.ID, stubbornMark)}
}

// effectOf returns nil for a call that has not started. The schedule gives each call a name of its own, so this does not depend on the engine's keys.
func (w *world) effectOf(call event.Call) *effect {
	if i := slices.IndexFunc(w.effects, func(e *effect) bool { return e.call.ID == call.ID }); i >= 0 {
		return w.effects[i]
	}
	return nil
}

// startTool judges a run of a call, and usually has its effect.
func (w *world) startTool(s *session, c *runnerCall) {
	action, e := c.action, w.effectOf(c.action.Call)
	if e == nil {
		e = &effect{key: action.Item, session: s, turn: action.Turn}
		w.effects = append(w.effects, e)
	}
	call := s.model.call(action.Item)
	e.runs++
	switch {
	case e.happened && action.Effect == event.Undeclared:
		w.violated("%s: the undeclared call %s runs again, though it has had its effect", s, action.ID)
	case e.key != action.Item:
		w.violated("%s: call %s runs again under another key", s, action.ID)
	case call == nil || !call.running || e.runs > call.permits:
		w.violated("%s: call %s runs without a stored permission", s, action.ID)
	case useOf(&action.Call) != useOf(&call.Call), e.happened && useOf(&action.Call) != useOf(&e.call):
		w.violated("%s: call %s runs with %s, and the log has %s", s, action.ID, action.Args, call.Args)
	}
	c.hadEffect = action.Effect != event.ReadOnly && !w.oneIn(4)
	e.call, e.happened = action.Call, e.happened || c.hadEffect
	if c.ignoresCancel {
		w.stubborn = append(w.stubborn, c)
	}
	w.note("%s: %s runs, and has its effect: %t", s, action.ID, c.hadEffect)
	w.stats.addIf(UndeclaredCalls, action.Effect == event.Undeclared)
	w.stats.addIf(IdempotentCalls, action.Effect == event.Idempotent)
	w.stats.addIf(ReadOnlyCalls, action.Effect == event.ReadOnly)
	w.stats.addIf(ParallelCalls, len(s.waitingRunners()) > 0)
	w.stats.addIf(Reruns, e.runs > 1)
}

var (
	errLostAnswer = fmt.Errorf("%w: the server died", host.ErrOutcomeUnknown)
	errRefused    = fmt.Errorf("%w: the connection was refused", host.ErrNoEffect)
	errGateway    = errors.New("the gateway timed out, in other words")
)

// someEnding returns a way for a tool's run to end that is true to whether it had its effect, or says nothing of that.
func (w *world) someEnding(c *runnerCall) instruction {
	switch {
	case w.oneIn(4):
		return pick(w, instruction{err: errLostAnswer}, instruction{err: errLostAnswer}, instruction{panics: true})
	case c.hadEffect && w.oneIn(8):
		return instruction{err: errGateway}
	case c.hadEffect && w.oneIn(4):
		return instruction{err: fold.Deferred{For: pick(w, time.Minute, time.Hour)}}
	case c.hadEffect, c.action.Effect == event.ReadOnly && !w.oneIn(4):
		return instruction{reply: host.Reply{Answer: w.someText()}}
	case c.action.Effect == event.ReadOnly && w.oneIn(2):
		return instruction{err: fold.Sleeping{For: pick(w, time.Second, time.Hour)}}
	}
	return instruction{err: pick[error](w, errRefused, errRunner, fold.Postponed{Reason: "this host lacks the tool"})}
}

// plainEnding ends a run with no more ado.
func plainEnding(c *runnerCall) instruction {
	if c.kind == toolRun && !c.hadEffect && c.action.Effect != event.ReadOnly {
		return instruction{err: errRefused}
	}
	return instruction{reply: host.Reply{Answer: "done"}}
}

func (w *world) noteEnding(s *session, c *runnerCall, last instruction) {
	w.note("%s: %s returns, late: %t, panic: %t, error: %v", s, c.action.ID, c.cancelled(), last.panics, last.err)
	e := w.effectOf(c.action.Call)
	e.answered = e.answered || !last.panics && !errors.Is(last.err, errLostAnswer)
	e.hasJob = e.hasJob || is[fold.Deferred](last.err)
	if c.hadEffect && last.err == nil && !last.panics {
		e.owedBy = c.process
	}
}

// returnLate has a tool return that has outlasted a cancel, a timeout or its session's lease.
func (w *world) returnLate(context.Context, *session) {
	late := slices.DeleteFunc(slices.Clone(w.stubborn), func(c *runnerCall) bool { return !c.cancelled() || c.process.stopped })
	if len(late) > 0 {
		c := pick(w, late...)
		w.instruct(c, pick(w, plainEnding(c), plainEnding(c), w.someEnding(c)))
	}
}

func (w *world) noteTimer(p *process, fired *timer) {
	for _, c := range w.stubborn {
		c.outwaited = c.outwaited || c.process == p && c.cancelled() && fired.delay == fold.MaxLinger
	}
}

// checkNoneLingers requires that no call is permitted while one that was stopped may still be having its effect.
func (r *review) checkNoneLingers() problem {
	for _, c := range r.world.stubborn {
		isHere := c.session == r.session.id && c.lease == r.session.leases
		if isHere && c.cancelled() && !c.outwaited && c.action.Effect != event.ReadOnly {
			return problem("the call does not wait for " + c.action.ID + ", which was stopped and has not returned")
		}
	}
	return ""
}

// someFinding answers whether a call happened. It is never wrong.
func (w *world) someFinding(c *runnerCall) instruction {
	e := w.effectOf(c.action.Call)
	switch {
	case w.oneIn(4):
		return pick(w, instruction{err: errRunner}, instruction{finding: fold.Reconciled{Finding: event.CannotTell}})
	case e != nil && e.happened:
		e.answered = true
		return instruction{finding: fold.Reconciled{Finding: event.Happened}}
	}
	return instruction{finding: fold.Reconciled{Finding: event.NotHappened}}
}

// someNewsOfACall returns a job's result or a person's resolution for a call of the session, or nil.
// A job tells the truth, whenever it likes. A person is sometimes wrong.
func (w *world) someNewsOfACall(s *session) host.Command {
	var news []host.Command
	for _, e := range w.effects {
		if e.session == s && e.hasJob && (s.model.call(e.key) != nil || w.oneIn(3)) {
			news = append(news, host.CompleteCall{Call: e.key, Result: "the job is done", Failed: w.oneIn(8)})
		}
		if ending := e.session.model.endings[e.key]; ending != nil && ending.OutcomeUnknown && e.session.isWithin(s) {
			news = append(news, host.ResolveCall{Call: e.key, Happened: e.happened != w.oneIn(5), By: "an operator"})
		}
	}
	if len(news) == 0 {
		return nil
	}
	return pick(w, news...)
}

// checkResultsAreKept requires that a success is in the log if the process that was given it is alive, however late it came.
func (w *world) checkResultsAreKept() {
	for _, e := range w.effects {
		if e.owedBy == nil || e.owedBy.stopped || e.owedBy.closing != nil || !e.session.exists() {
			continue
		}
		m := e.session.model
		ending := m.endings[e.key]
		if ending == nil && m.call(e.key) != nil || ending != nil && ending.OutcomeUnknown && m.resolutions[e.key] != event.Happened {
			w.violated("%s: %s was given the success of %s, and the log does not have it", e.session, e.owedBy, e.call.ID)
		}
	}
}
