package loop

import (
	"time"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
)

// timer calls a function on the loop, unless it is stopped there first.
type timer struct {
	cancel func() bool
	epoch  int // rises at each stop, which tells a timer that has already fired that it is stale
}

func (t *timer) running() bool { return t.cancel != nil }

func (t *timer) start(l *Loop, d time.Duration, f func()) {
	t.stop()
	epoch := t.epoch
	t.cancel = l.group.clock.AfterFunc(d, func() {
		l.later(func() {
			if epoch == t.epoch {
				t.stop()
				f()
			}
		})
	})
}

func (t *timer) stop() {
	if t.running() {
		t.cancel()
		t.cancel = nil
		t.epoch++
	}
}

const (
	// A session looks at the clock again after maxDeadlineWait, so that a clock which is set forward delays no wait by more.
	maxDeadlineWait = 30 * time.Second
	// minDeadlineWait keeps a deadline that cannot be met yet from being tried without pause.
	minDeadlineWait = time.Millisecond
)

// deadlineTimer ends the session's waits when they fall due.
type deadlineTimer struct {
	timer
	due event.Time // that it is running for
}

// watchDeadline follows each round, and keeps the timer running for the first wait that will fall due.
func (l *Loop) watchDeadline(env fold.Env) {
	switch due := l.state.NextLook(env); {
	case due == 0 || l.drain.active:
		l.deadline.stop()
	case due != l.deadline.due || !l.deadline.running():
		l.deadline.due = due
		l.deadline.start(l, min(max(minDeadlineWait, due.Time().Sub(env.Now.Time())), maxDeadlineWait), l.Advance)
	}
}
