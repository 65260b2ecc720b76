package sim

import (
	"maps"
	"slices"
	"time"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
)

// This file judges who may load a session, who may run it, and what a command means when another host decides it.

// workPool returns the pool of the turn that the next load would carry on or start.
func (m *model) workPool() (pool string, hasWork bool) {
	switch {
	case m.turn != nil && (m.turn.Continues || len(m.queue) == 0 || m.turn.parked()):
		return m.turn.Pool, true
	case len(m.queue) > 0:
		return m.queue[0].Pool, true
	}
	return "", false
}

// hasNamedWorkBesides reports whether the session has had a turn of a named pool other than the given one.
func (s *session) hasNamedWorkBesides(pool string) bool {
	return pool != blue && s.model.pools[blue] || pool != green && s.model.pools[green]
}

// isForeignTo reports whether the session has work that a host may not run.
func (s *session) isForeignTo(p *process) bool {
	pool, hasWork := s.model.workPool()
	if m := s.model; s.holder == p && s.isLoaded && m.busy() { // Even what will end with its host comes before the queue.
		return m.turn != nil && !p.mayRun(m.turn.Pool)
	}
	return hasWork && !p.mayRun(pool)
}

// noteCause notes why a session's lease has been taken. cause is nil if no client has asked.
func (s *session) noteCause(cause *request) {
	s.loadedFor, s.askedAtLoad = cause, host.ID{}
	if t := s.model.turn; t != nil && t.approval != nil && t.Continues {
		s.askedAtLoad = t.approval.Approval
	}
}

// checkLoad judges a host that records that it has loaded the session.
func (r *review) checkLoad() problem {
	s, p := r.session, r.host
	switch {
	case !p.hasRunner || s.isForeignTo(p):
		return "the session is loaded by a host that may not run it"
	case s.loadedFor != nil, s.parent != nil, p.hasRunFor[s], s.lostBy == p: // The last two may have news of a call or a child.
	case r.world.hasSink && !s.hasWork(): // The pool of the host that had the sink delivers.
	case !slices.ContainsFunc(slices.Collect(maps.Keys(s.model.pools)), p.adopts):
		return "the session is loaded unasked by a host that is not of its pool"
	default:
		r.world.stats[Adoptions]++
		r.world.note("%s: %s adopts it", s, p)
	}
	return ""
}

// checkVisit judges a commit of a host that has taken the lease, and has not loaded the session.
func (r *review) checkVisit() problem {
	if cause := r.session.loadedFor; !r.session.isLoaded && cause != nil && cause.intent == follows {
		return "a follower changes a session that its host may not run"
	}
	return ""
}

// checkMayWork judges a host that is about to permit a call, or to call a runner.
func (w *world) checkMayWork(p *process, s *session) problem {
	switch {
	case !p.hasRunner || s.isForeignTo(p):
		return "the work of one pool is done by another, or by a host with no runner"
	case s.deleted:
		return "work starts in a session that has been fenced"
	case w.awaitsStop(s):
		return problem("work starts before the " + s.loadedFor.name + " that loaded the session is decided")
	}
	return ""
}

// awaitsStop reports whether the session was loaded for a request that may stop its work, and that has yet to be decided.
func (w *world) awaitsStop(s *session) bool {
	r := s.loadedFor
	if !w.isUnderWay(r) || r.abandoned {
		return false
	}
	if r.intent != submits {
		return r.intent == closes || r.intent == erases
	}
	if s.model.settled[r.command.id].seq != 0 || s.deciding == r.command.id {
		return false
	}
	switch c := r.command.body.(type) {
	case host.Cancel, host.Interrupt, host.Unqueue:
		return true
	case host.DecideApproval:
		return c.Choice == host.Abort && c.Approval == s.askedAtLoad && c.Args == "" // One with arguments is refused.
	}
	return false
}

// checkLetGo requires that, once nothing moves, no host holds a session whose work it may not run.
func (w *world) checkLetGo(s *session) {
	mayBeWakingParent := s.parent != nil && !s.isLoaded
	if s.holder != nil && s.isForeignTo(s.holder) && !s.draining && !mayBeWakingParent {
		w.violated("%s is kept by %s, which may not run it", s, s.holder)
	}
}

// checkSenders requires that a client's command passes a test under the settings of some host that it was given to.
func (r *review) checkSenders(id host.ID, otherwise problem, passes func(sender *process) bool) problem {
	if c := r.world.commands[id]; c != nil && id == r.session.deciding && !slices.ContainsFunc(c.senders, passes) {
		return otherwise
	}
	return ""
}

func (r *review) checkTenant(command host.ID) problem {
	return r.checkSenders(command, "one tenant's host commands another's session", func(sender *process) bool {
		return sender.agreesWithPins(r.session.model)
	})
}

// checkAdmission requires that a client's turn records the settings of its sender, and joins no other pool's work.
func (r *review) checkAdmission(turn host.ID, continues bool, pool string) problem {
	m := r.session.model
	other, hasWork := m.workPool()
	if hasWork && turn == r.session.deciding && isNamed(other) && other != pool {
		return "a prompt is admitted while another pool's work is unfinished"
	}
	return r.checkSenders(turn, "the turn is not admitted under its sender's settings", func(sender *process) bool {
		switch {
		case continues == sender.endsTurns:
			return false
		case r.session.parent != nil:
			return true
		case !sender.hasRunner && sender.pool == unnamedPool:
			return pool == m.lastPool || hasWork && pool == other || len(m.started) == 0 || r.session.source != nil
		}
		return pool == sender.pool || !isNamed(pool) && !isNamed(sender.pool)
	})
}

// checkModeChange requires that a client's choice is within its sender's ceiling, and that only a host which may run a session fits it to its own.
func (r *review) checkModeChange(to event.Mode) problem {
	s := r.session
	if _, chosen := r.world.sent[s.deciding].(host.SetApprovalMode); !chosen {
		if s.parent == nil && (s.isForeignTo(r.host) || !r.host.hasRunner) {
			return "a host that may not run the session changes its mode"
		}
		return ""
	}
	return r.checkSenders(s.deciding, "the mode is set above its sender's ceiling", func(sender *process) bool {
		if sender.ceiling == "" {
			return isUnder(to, s.model.mode) || to == event.DenyUnmatched
		}
		return isUnder(to, sender.ceiling)
	})
}

// checkSettler requires that no host's rules approve what another host of an unnamed pool asked, since that may be another service.
func (r *review) checkSettler(e *event.ApprovalResolved) problem {
	s := r.session
	byRules := e.Command == host.ID{} && e.Decision != event.Abort
	if pool := s.model.turn.Pool; byRules && e.Approval == s.askedAtLoad && pool != "" && !isNamed(pool) && !s.model.running(s.model.parentTurn) {
		return "this host's rules approve what another host of an unnamed pool asked"
	}
	return ""
}

// checkIdleOnesUnload lets the idle timeout pass. A session that has stayed idle may then be held only for a client that has its handle.
func (w *world) checkIdleOnesUnload() {
	const longerThanIdleTimeout = 6 * time.Minute
	heads := map[*session]event.Seq{}
	for _, s := range w.sessions {
		heads[s] = s.head()
	}
	w.elapse(longerThanIdleTimeout)
	for _, s := range w.sessions {
		isIdle := s.exists() && !s.hasWork() && s.head() == heads[s] && !s.model.sinkWaits && len(s.model.unsettled) == 0
		if isIdle && s.holder != nil && s.handle == nil && !w.ephemeral {
			w.violated("%s is idle, and %s keeps it for nobody", s, s.holder)
		}
	}
}
