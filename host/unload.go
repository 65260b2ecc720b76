package host

import (
	"cmp"
	"time"

	"github.com/refold/refold/fold"
	"github.com/refold/refold/projections"
)

const (
	// restAfter is how long a session waits for more work before it frees its write buffers and its folded context.
	restAfter = time.Second
	// defaultIdleTimeout applies to a session that is used by id, if the host has no IdleTimeout.
	defaultIdleTimeout = 5 * time.Minute
)

// sessionUser is who needs a session to stay loaded. A greater one needs it more.
type sessionUser uint8

const (
	engineOnly   sessionUser = iota // it was loaded for a pool, or for a parent's call
	callerByID                      // who loads it again when need be
	handleHolder                    // whose handle an unload would spoil
)

func (s *Session) wantedBy(user sessionUser) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.user = max(s.user, user)
}

// idleTimeout returns how long the session may be idle before it unloads. If that is not positive, it never does.
func (s *Session) idleTimeout() time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch configured := s.host.cfg.IdleTimeout; {
	case s.user == engineOnly && s.host.Durable():
		return restAfter // Its lease would keep other hosts out.
	case s.user == callerByID:
		return cmp.Or(configured, defaultIdleTimeout)
	default:
		return configured
	}
}

// idleTimers rest a session that has no work, and unload one that nobody needs.
type idleTimers struct{ rest, unload loopTimer }

// restart follows a commit. A read does not put off either timer.
func (t *idleTimers) restart(s *Session) {
	t.stop()
	if !s.state.Working() {
		t.rest.start(s, restAfter, s.rest)
	}
}

// watch follows each round of the loop, and keeps the unload timer running while nobody needs the session.
func (t *idleTimers) watch(s *Session, env fold.Env) {
	hasWork := s.state.Busy() || len(s.state.Queue) > 0
	if hasWork && !s.state.Parked(env) || s.followed() {
		t.unload.stop()
		return
	}
	timeout := s.idleTimeout()
	if timeout <= 0 || t.unload.running() {
		return
	}
	t.unload.start(s, timeout, func() {
		if s.idleTimeout() != timeout {
			return // Somebody has come to need the session. The next watch starts the right timer.
		}
		if err := s.unload(ClosedIdle); err != nil {
			s.host.cfg.Logger.Warn("an idle session did not close cleanly", "session", s.id, "error", err)
		}
	})
}

func (t *idleTimers) stop() {
	t.rest.stop()
	t.unload.stop()
}

// loopTimer calls a function on a session's loop, unless it is stopped there first.
type loopTimer struct {
	cancel func() bool
	epoch  int // rises at each stop, which tells a timer that has already fired that it is stale
}

func (t *loopTimer) running() bool { return t.cancel != nil }

func (t *loopTimer) start(s *Session, d time.Duration, f func()) {
	epoch := t.epoch
	t.cancel = s.host.cfg.Clock.AfterFunc(d, func() {
		s.later(func() {
			if epoch == t.epoch {
				t.stop()
				f()
			}
		})
	})
}

func (t *loopTimer) stop() {
	if t.running() {
		t.cancel()
		t.cancel = nil
		t.epoch++
	}
}

// rest frees the memory that only a working session needs.
func (s *Session) rest() {
	s.recent, s.context = recentEvents{}, contextCache{}
	s.hold(0)
	if rester := s.log.Abilities().Rester; rester != nil {
		if err := rester.Rest(); err != nil {
			s.host.cfg.Logger.Warn("a log did not close cleanly", "session", s.id, "error", err)
		}
	}
	if s.snapshots.dueWhenIdle() {
		s.snapshot()
	}
}

// unload closes a session whose state is all stored.
func (s *Session) unload(why NoticeKind) error {
	err := s.release(true)
	s.announceClose(why, &NotLoadedError{s.id})
	s.drain.finish(err)
	return err
}

// release gives up all that the session holds. The state is cached only if it matches the log.
func (s *Session) release(stateIsStored bool) error {
	h := s.host
	s.closed = true
	s.idle.stop()
	s.cancel()
	s.jobs, s.context = nil, contextCache{}
	s.runners.close(&h.background)

	h.closingLogs <- struct{}{}
	if stateIsStored {
		s.finishSnapshots()
	} else {
		s.awaitSnapshot()
	}
	err := s.log.Close()
	<-h.closingLogs

	summary := s.summary
	summary.Activity = projections.Activity{Status: projections.NotLoaded}
	if stateIsStored {
		summary.Activity = storedActivity(s.state)
	}
	s.setSummary(summary)
	h.cfg.Observer.Sessions(-1)
	h.unregister(s)
	close(s.unloaded)
	return err
}

func (s *Session) announceClose(why NoticeKind, cause error) {
	for _, follower := range s.followers {
		follower.Closed(cause)
	}
	s.followers = nil
	s.host.announce(why, s.summary)
}
