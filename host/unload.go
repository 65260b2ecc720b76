package host

import (
	"errors"
	"time"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/projections"
)

// restAfter is how long a session waits for more work before it frees its write buffers.
const restAfter = time.Second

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
func (t *idleTimers) watch(s *Session) {
	timeout := s.host.cfg.IdleTimeout
	if timeout <= 0 || s.followed() || s.state.Busy() || len(s.state.Queue) > 0 {
		t.unload.stop()
	} else if t.unload.cancel == nil {
		t.unload.start(s, timeout, func() {
			if err := s.unload(ClosedIdle); err != nil {
				s.host.cfg.Logger.Warn("an idle session did not close cleanly", "session", s.id, "error", err)
			}
		})
	}
}

func (t *idleTimers) stop() {
	t.rest.stop()
	t.unload.stop()
}

// loopTimer calls a function on a session's loop, unless it is stopped there first.
type loopTimer struct {
	cancel func() bool
	epoch  int
}

func (t *loopTimer) start(s *Session, d time.Duration, f func()) {
	epoch := t.epoch
	t.cancel = s.host.cfg.Clock.AfterFunc(d, func() {
		s.post(task{endsBatch: true, done: func(err error) {
			if err == nil && epoch == t.epoch {
				f()
			}
		}})
	})
}

func (t *loopTimer) stop() {
	if t.cancel != nil {
		t.cancel()
		t.cancel, t.epoch = nil, t.epoch+1
	}
}

func (s *Session) rest() {
	s.recent = recentEvents{}
	if rester, ok := s.log.(eventlog.Rester); ok {
		if err := rester.Rest(); err != nil {
			s.host.cfg.Logger.Warn("a log did not close cleanly", "session", s.id, "error", err)
		}
	}
	if s.snapshots.dueWhenIdle() {
		s.snapshot()
	}
}

// unload closes a session that has nothing under way.
func (s *Session) unload(why NoticeKind) error {
	err := s.release(true)
	s.farewell(why, &NotLoadedError{s.id})
	return err
}

// release gives up all that the session holds. The state is cached only if it matches the log.
func (s *Session) release(stateIsStored bool) error {
	s.closed = true
	s.idle.stop()
	s.cancelJob()
	if stateIsStored {
		s.finishSnapshots()
	} else {
		s.awaitSnapshot()
	}
	err := errors.Join(s.log.Close(), s.runners.close())

	summary := s.summary
	summary.Activity = projections.Activity{Status: projections.NotLoaded}
	s.setSummary(summary)
	s.host.cfg.Observer.Sessions(-1)
	s.host.mu.Lock()
	delete(s.host.sessions, s.id)
	s.host.mu.Unlock()
	return err
}

func (s *Session) farewell(why NoticeKind, cause error) {
	for _, follower := range s.followers {
		follower.Closed(cause)
	}
	s.followers = nil
	s.host.announce(why, s.summary)
}
