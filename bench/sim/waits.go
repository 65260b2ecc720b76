package sim

import (
	"slices"
	"time"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
)

// This file judges waits: that none ends before its time, that no answer counts after it, and that none is forgotten.

// The default limits on trying a step again.
const (
	retryFor     = 15 * time.Minute
	quickRetries = 3
)

func (m *model) beginWait(e *event.WaitBegan) problem {
	m.waits++
	if e.Item == (host.ID{}) {
		if m.wait != nil || !m.busy() {
			return "nothing is under way that could wait"
		}
		m.wait = e
		if t := m.turn; t != nil && e.Failed {
			t.crashes = 0
			t.failures = append(t.failures, e.Due)
		}
		return ""
	}
	call := m.call(e.Item)
	if call == nil || call.wait != nil {
		return "the call has ended, or already waits"
	}
	call.wait = e
	if call.Child != "" { // Its child waits.
		return ""
	}
	call.running = false
	call.deferred = call.deferred || e.For == event.ForCall
	call.cutShort = call.cutShort || e.Lost || e.For == event.ForCall
	m.turn.crashes = 0
	return ""
}

// endWait also takes the end of the settling time of a call that has ended.
func (m *model) endWait(e *event.WaitEnded) {
	if e.Item == (host.ID{}) {
		m.wait = nil
	} else if call := m.call(e.Item); call != nil {
		call.wait = nil
	}
}

// waitOf returns the wait of a call, or with no item that of all that is under way. It is nil if there is none.
func (m *model) waitOf(item host.ID) *event.WaitBegan {
	if call := m.call(item); call != nil {
		return call.wait
	}
	if item == (host.ID{}) {
		return m.wait
	}
	return nil
}

// dues returns when each of the session's waits falls due.
func (m *model) dues() (dues []event.Time) {
	if m.wait != nil {
		dues = append(dues, m.wait.Due)
	}
	for _, call := range m.openCalls() {
		if call.wait != nil {
			dues = append(dues, call.wait.Due)
		}
	}
	return slices.DeleteFunc(append(dues, m.turn.requestDue()), func(due event.Time) bool { return due == 0 })
}

// requestDue returns zero if nothing is asked of a person, or if that never expires.
func (t *modelTurn) requestDue() event.Time {
	switch {
	case !t.parked():
		return 0
	case t.approval != nil:
		return t.approval.Due
	}
	return t.prompt.Due
}

// onlyWaits reports whether the session's work needs no runner and no child for now.
func (m *model) onlyWaits() bool {
	calls := m.openCalls()
	isAtWork := func(call *modelCall) bool { return call.running && call.Child == "" }
	isWaiting := func(call *modelCall) bool { return call.wait != nil }
	return m.wait != nil || (m.turn.parked() || slices.ContainsFunc(calls, isWaiting)) && !slices.ContainsFunc(calls, isAtWork)
}

// checkExpiry requires that a request expires if it is settled after its time, and only then. A child's is timed by its parent.
func (r *review) checkExpiry(byPerson, expired bool) problem {
	s := r.session
	due := s.model.turn.requestDue()
	switch isDue := due != 0 && due <= r.now; {
	case s.parent != nil && s.model.running(s.model.parentTurn):
	case expired && !isDue:
		return "the request expires before its time"
	case byPerson && isDue:
		return "an answer counts, though it came after the request's time"
	}
	return ""
}

// noteWaitEnd notes a wait that ends before its time, which only the end of what was waiting may cause.
func (r *review) noteWaitEnd(e *event.WaitEnded) {
	if call := r.session.model.call(e.Item); call != nil && call.Child != "" {
		return // A parent is woken before its child's wait ends, and the child's log is judged for that.
	}
	if wait := r.session.model.waitOf(e.Item); wait != nil && wait.Due > r.now {
		r.endedEarly = append(r.endedEarly, wait)
	}
}

// checkEarlyEnds is called when the model has taken the whole commit.
func (r *review) checkEarlyEnds() problem {
	m := r.session.model
	for _, wait := range r.endedEarly {
		ending := m.endings[wait.Item]
		switch {
		case !m.running(wait.Turn):
		case ending == nil:
			return problem("a wait of kind " + wait.For + " ends before its time")
		case ending.Command == host.ID{} && (wait.For != event.ForTimer || !m.turn.steered):
			return problem("a call that waits for a " + wait.For + " ends before its time, and neither a result nor a steer has come")
		}
	}
	return ""
}

// hasRunOutOfRetries reports whether the turn may fail because its step has been postponed too often or for too long.
func (r *review) hasRunOutOfRetries(stated time.Duration) bool {
	t := r.session.model.turn
	if !t.Continues || stated >= retryFor {
		return true
	}
	if len(t.failures) == 0 {
		return false
	}
	// The log has when the first wait was due, which is a little after the first failure.
	const firstWait = time.Minute
	failingFor := time.Duration(r.now-slices.Min(t.failures))*time.Millisecond + firstWait // A clock may have gone back.
	return (len(t.failures) >= quickRetries || stated > 0) && failingFor+stated >= retryFor
}

// checkNoneOverdue requires that no root session has a wait whose time is long past on every clock, if a host should have ended it.
func (w *world) checkNoneOverdue() {
	for _, s := range w.liveRoots() {
		pool, _ := s.model.workPool()
		hasHost := s.holder != nil && !s.holder.clock.hasJumped || s.holder == nil && slices.ContainsFunc(w.processes, func(p *process) bool { return p.adopts(pool) && p.agreesWithPins(s.model) })
		for _, due := range s.model.dues() {
			isEarly := func(p *process) bool { return event.At(p.clock.Now().Add(-3*moment)) < due }
			if hasHost && s.exists() && len(s.waitingRunners()) == 0 && !slices.ContainsFunc(w.processes, isEarly) {
				w.violated("%s has a wait that is overdue, and a host that should have ended it: %+v", s, s.model.turn)
			}
		}
	}
}

// untilNextDue returns how long it is until the first wait of any session falls due. It is at least a moment.
func (w *world) untilNextDue() time.Duration {
	slowest := slices.MinFunc(w.processes, func(a, b *process) int { return a.clock.Now().Compare(b.clock.Now()) })
	now := event.At(slowest.clock.Now())
	var waits []time.Duration
	for _, s := range w.sessions {
		for _, due := range append(s.model.dues(), w.latest) { // Work is due from the time at which it was logged.
			if left := time.Duration(due-now) * time.Millisecond; s.exists() && left > 0 {
				waits = append(waits, left)
			}
		}
	}
	if len(waits) == 0 {
		return moment
	}
	return max(moment, slices.Min(waits))
}
