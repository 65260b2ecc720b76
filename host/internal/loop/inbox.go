package loop

import (
	"context"

	"github.com/refold/refold/fold"
	"github.com/refold/refold/host/internal/clock"
)

// Limits on the commands that wait for the store. One command alone may be larger.
const (
	maxSessionInboxBytes = 64 << 20
	maxHostInboxBytes    = 256 << 20

	// commandOverhead is about the memory of a waiting command beside its payload.
	commandOverhead = 1 << 10
)

// task is one thing for a session's loop to do.
type task struct {
	size   int          // about how much it adds to the commit
	decide func(*batch) // optional
	done   func(error)  // optional; called after the commit, or with the reason why there is none

	// endsBatch keeps later tasks out of this one's commit, and delays done until followers have seen that commit.
	endsBatch bool
	// streams says that decide only adds text to a message.
	streams bool
}

// finish calls done, unless it has been called.
func (t *task) finish(err error) {
	if done := t.done; done != nil {
		t.done = nil
		done(err)
	}
}

// post gives the loop a task, and starts the loop if it is not running.
func (l *Loop) post(t task) {
	l.mu.Lock()
	l.inbox = append(l.inbox, t)
	start := !l.looping
	l.looping = true
	l.mu.Unlock()
	if start {
		go l.run()
	}
}

// takeInbox returns the waiting tasks. If there are none, the caller's loop must end.
func (l *Loop) takeInbox() []task {
	l.mu.Lock()
	defer l.mu.Unlock()
	tasks := l.inbox
	l.inbox, l.looping = nil, len(tasks) > 0
	return tasks
}

// borrow makes the caller the loop until it calls giveBack, unless the loop is running. The caller must not commit or wait.
func (l *Loop) borrow() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	wasIdle := !l.looping
	l.looping = true
	return wasIdle
}

// giveBack starts the loop, if tasks were posted while it was borrowed.
func (l *Loop) giveBack() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.looping = len(l.inbox) > 0
	if l.looping {
		go l.run()
	}
}

// onLoop calls f on the loop, between commits and after everything posted before it.
func (l *Loop) onLoop(ctx context.Context, f func()) error { return clock.Await(ctx, l.startOnLoop(f)) }

// startOnLoop is onLoop, and tells the channel when f has returned or will never be called.
func (l *Loop) startOnLoop(f func()) <-chan error {
	done := make(chan error, 1)
	l.post(task{endsBatch: true, done: func(err error) {
		result := error(&NotLoadedError{l.id}) // stays if f panics
		defer func() { done <- result }()
		if err == nil {
			f()
		}
		result = err
	}})
	return done
}

// later is onLoop without the wait. If the session closes first, f is not called.
func (l *Loop) later(f func()) {
	l.post(task{endsBatch: true, done: func(err error) {
		if err == nil {
			f()
		}
	}})
}

// reserveInbox counts a command against the limits, or refuses it with a [*fold.BackpressuredError].
func (l *Loop) reserveInbox(size int) error {
	size += commandOverhead
	l.mu.Lock()
	defer l.mu.Unlock()
	hostBytes := l.group.inboxBytes.Load()
	sessionFull := l.inboxBytes > 0 && l.inboxBytes+size > maxSessionInboxBytes
	hostFull := hostBytes > 0 && hostBytes+int64(size) > maxHostInboxBytes
	if sessionFull || hostFull {
		return &fold.BackpressuredError{Unstored: true}
	}
	l.inboxBytes += size
	l.group.inboxBytes.Add(int64(size))
	return nil
}

func (l *Loop) releaseInbox(size int) {
	size += commandOverhead
	l.mu.Lock()
	l.inboxBytes -= size
	l.mu.Unlock()
	l.group.inboxBytes.Add(-int64(size))
}
