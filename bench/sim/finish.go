package sim

import (
	"context"
	"slices"

	"github.com/refold/refold/host"
)

// maxIdleRounds is how often all timers may fire, with nothing stored, before work counts as stuck.
const maxIdleRounds = 6

// finish cuts the power once more. On a healthy disk, every turn must then end:
// those of a pool with no client at all, unless they wait for a person, and the rest once a client comes.
func (w *world) finish(ctx context.Context) {
	w.finishing = true
	w.calmDown(ctx)
	if !w.ephemeral {
		w.processes[0].fs.die(powerCut)
	}
	w.expireDrains()
	w.settle(ctx)
	for _, s := range w.sessions {
		if s.subscriber != nil {
			w.subscribe(ctx, s)
		}
		if s.exists() && s.awaited() && w.oneIn(2) { // Wherever this takes a child, its parent must not be held up.
			w.sendByID(ctx, pick(w, w.processes...), s, w.newCommand(s, host.Rename{Name: "touched"}))
		}
	}
	w.workUntilNone(ctx, "with no client", (*session).hasWorkForPool, w.finishRunners)

	for _, s := range w.sessions {
		// A client that held a child in another host than its parent's would hold the parent up.
		if s.exists() && !s.awaited() && len(s.commands) > 0 {
			w.retryUnanswered(ctx, s)
		}
	}
	w.workUntilNone(ctx, "with a client", (*session).hasWork, func(s *session) {
		w.finishRunners(s)
		if s.hasWork() && !s.awaited() {
			w.answerPending(ctx, s)
		}
	})
	w.checkRequestsEnd()
	w.checkAllHeard()
	for _, s := range w.sessions {
		if s.deleted && !w.ephemeral { // Any host finishes an erasure that was interrupted.
			w.checkErased(ctx, s, true)
		}
		if !w.ephemeral && s.changed {
			w.audit(ctx, s)
		}
	}
}

// calmDown ends all faults, and gives the hosts that are up a minute in which to catch up by themselves.
func (w *world) calmDown(ctx context.Context) {
	for _, p := range w.processes {
		p.fs.arm(noFault, 0, 0)
		p.factoryIsDown.Store(false)
	}
	for range maxIdleRounds {
		w.elapse(moment)
		w.settle(ctx)
	}
	w.checkResultsAreKept()
	w.checkNoneOverdue()
	w.checkIdleOnesUnload()
}

// checkRequestsEnd requires that, with no work left, each request returns and each subscriber catches up.
func (w *world) checkRequestsEnd() {
	for round := 0; ; round++ {
		i := slices.IndexFunc(w.requests, (*request).isBehind)
		if i < 0 {
			return
		}
		if r := w.requests[i]; round == maxIdleRounds {
			w.violated("%s: %s is stuck", r.session, r)
		}
		w.elapse(moment)
	}
}

func (s *session) hasWork() bool { return s.exists() && (s.model.busy() || len(s.model.queue) > 0) }

// hasWorkForPool reports whether a host of some pool must take the session further. A child's work counts as its parent's.
func (s *session) hasWorkForPool() bool {
	m := s.model
	switch {
	case !s.exists() || s.awaited() || m.turn.parked():
		return false
	case m.turn != nil && m.turn.Continues:
		return m.turn.Pool != ""
	}
	return len(m.queue) > 0 && m.queue[0].Pool != ""
}

// workUntilNone calls help for each session, and lets time pass, until no session is unfinished.
func (w *world) workUntilNone(ctx context.Context, how string, unfinished func(*session) bool, help func(*session)) {
	for idleRounds := 0; ; {
		i := slices.IndexFunc(w.sessions, unfinished)
		if i < 0 {
			return
		}
		if idleRounds == maxIdleRounds {
			s := w.sessions[i]
			w.violated("%s is stuck %s: its turn is %+v, and %d are queued", s, how, s.model.turn, len(s.model.queue))
		}
		commits := w.commits
		for _, s := range w.sessions {
			help(s)
		}
		w.settle(ctx)
		if w.commits > commits {
			idleRounds = 0
			continue
		}
		idleRounds++
		w.elapse(w.untilNextDue())
	}
}

// finishRunners has each of a session's waiting runners return, and ask for nothing more.
func (w *world) finishRunners(s *session) {
	for len(s.waitingRunners()) > 0 {
		c := s.waitingRunners()[0]
		w.instruct(c, plainEnding(c))
		w.runHosts()
	}
}

func (w *world) attach(ctx context.Context, s *session) {
	if s.handle == nil {
		w.open(ctx, w.runnerFor(s), s)
	}
}

func (w *world) retryUnanswered(ctx context.Context, s *session) {
	w.attach(ctx, s)
	if s.handle == nil {
		return
	}
	w.inOneCommit(s, func() {
		for _, c := range s.commands {
			if c.first == nil {
				w.send(s, c)
			}
		}
	})
}

// answerPending has a client load a session, and answer what it asks.
func (w *world) answerPending(ctx context.Context, s *session) {
	w.attach(ctx, s)
	if s.handle == nil || !s.model.turn.parked() {
		return
	}
	decision := w.someDecision(s.model.turn)
	if approval, ok := decision.(host.DecideApproval); ok {
		approval.Args = "" // An edit may be refused.
		decision = approval
	}
	w.submit(s, decision)
	w.runHosts()
}
