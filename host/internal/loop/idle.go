package loop

import (
	"cmp"
	"context"
	"sync/atomic"
	"time"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/host/stored"
)

const (
	// restAfter is how long a session waits for more work before it frees its write buffers and its folded context.
	restAfter = time.Second
	// defaultIdleTimeout applies to a session that is used by id, if the host has no IdleTimeout.
	defaultIdleTimeout = 5 * time.Minute
	// yieldAfter is how long any user can keep an idle session from the pool that has deliveries to make in it.
	yieldAfter = time.Minute
)

// User is who needs a session to stay loaded.
type User uint8

// The users.
const (
	HandleHolder User = iota // whose handle an unload would spoil
	CallerByID               // who loads it again when need be
	Engine                   // which loaded it for a pool, or for a parent's call
)

// users is who has needed a session since it was loaded.
type users struct {
	handles atomic.Int64
	byID    atomic.Bool
}

// UsedBy notes one more user.
func (l *Loop) UsedBy(user User) {
	switch user {
	case HandleHolder:
		l.users.handles.Add(1)
	case CallerByID:
		l.users.byID.Store(true)
	}
}

// AbandonedBy takes back a [Loop.UsedBy], and a follower, whose caller has stopped waiting for the session.
func (l *Loop) AbandonedBy(user User, f Follower) {
	if user == HandleHolder {
		l.users.handles.Add(-1)
	}
	l.Unfollow(f) // Each round also looks at whether the session is still needed.
}

// idleTimeout returns how long the session may be idle before it unloads. If that is not positive, it never does.
func (l *Loop) idleTimeout() time.Duration {
	timeout := l.usersTimeout()
	if l.idle.yields && (timeout <= 0 || timeout > yieldAfter) {
		return yieldAfter
	}
	return timeout
}

// usersTimeout is idleTimeout for a session that no other pool is waiting for.
func (l *Loop) usersTimeout() time.Duration {
	switch configured := l.group.idleTimeout; {
	case l.users.handles.Load() > 0, !l.group.durable:
		return configured
	case l.users.byID.Load():
		return cmp.Or(configured, defaultIdleTimeout)
	}
	return restAfter // Its lease would keep other hosts out.
}

// idleTimers rest a session that has no work, and unload one that nobody needs.
type idleTimers struct {
	rest, unload timer
	timeout      time.Duration // that unload is running for
	yields       bool          // [fold.State.HoldsUpDelivery] as of the last round
	since        atomic.Int64  // when unload was started, or 0 if it is not running
}

// restartIdleTimers follows a commit. A read does not put off either timer.
func (l *Loop) restartIdleTimers() {
	l.stopIdleTimers()
	if !l.state.Working() {
		l.idle.rest.start(l, restAfter, l.rest)
	}
}

func (l *Loop) stopIdleTimers() {
	l.idle.rest.stop()
	l.stopUnloadTimer()
}

func (l *Loop) stopUnloadTimer() {
	l.idle.unload.stop()
	l.idle.since.Store(0)
}

// watchIdleness follows each round, and keeps the unload timer running while nobody needs the session.
func (l *Loop) watchIdleness(env fold.Env) {
	l.idle.yields = l.state.HoldsUpDelivery(env)
	timeout := l.idleTimeout()
	switch {
	case timeout <= 0, !l.state.MayUnload(env), l.followed() && !l.idle.yields, l.lingering > 0:
		l.stopUnloadTimer()
	case !l.idle.unload.running() || timeout != l.idle.timeout:
		l.idle.timeout = timeout
		l.idle.since.Store(max(1, int64(env.Now)))
		l.idle.unload.start(l, timeout, l.unloadIfStillIdle)
	}
}

// unloadIfStillIdle does nothing if somebody has come to need the session. The next round then starts the right timer.
func (l *Loop) unloadIfStillIdle() {
	if l.idle.since.Load() != 0 && l.idleTimeout() == l.idle.timeout {
		l.unloadUnneeded()
	}
}

func (l *Loop) unloadUnneeded() {
	if err := l.unload(Unneeded); err != nil {
		l.group.logger.Warn("an idle session did not close cleanly", "session", l.id, "error", err)
	}
}

// IdleSince returns since when the session has been waiting to unload, or zero if it is needed.
func (l *Loop) IdleSince() event.Time { return event.Time(l.idle.since.Load()) }

// Evict unloads the session now, if it is only waiting for its idle timeout.
func (l *Loop) Evict(ctx context.Context) { _ = l.onLoop(ctx, l.unloadIfStillIdle) }

// rest frees the memory that only a working session needs.
func (l *Loop) rest() {
	l.recent, l.context = stored.Recent{}, contextCache{}
	l.hold(0)
	if rester := l.abilities.Rester; rester != nil {
		if err := rester.Rest(); err != nil {
			l.group.logger.Warn("a log did not close cleanly", "session", l.id, "error", err)
		}
	}
	l.writer.SnapshotIfIdle(l.runLater)
}
