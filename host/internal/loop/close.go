package loop

import (
	"context"
	"errors"
	"runtime/debug"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/host/internal/clock"
	"github.com/refold/refold/projections"
)

// Close cancels the running turn, keeps the queue and frees the lease. It returns a [*NotLoadedError] if the session had closed already.
func (l *Loop) Close(ctx context.Context) error {
	done := make(chan error, 1)
	l.post(l.lastTask(fold.Shutdown, func(err error) { done <- err }))
	return clock.Await(ctx, done)
}

// Drop closes a session whose log has been fenced. It stops the session's jobs at once, and stores nothing more.
func (l *Loop) Drop(ctx context.Context) error {
	l.leaving.Store(true)
	l.cancel()
	l.later(func() {
		_ = l.release(false, nil) // The log is gone, so how it closes does not matter.
		l.finishClosing(Asked, &NotLoadedError{l.id}, nil)
	})
	return l.AwaitUnloaded(ctx)
}

// Leaving reports whether the session has begun to unload.
func (l *Loop) Leaving() bool { return l.leaving.Load() }

// LetsGo reports whether the last commit left the next turn to another host, so that the session unloads at once.
func (l *Loop) LetsGo() bool { return l.lettingGo.Load() }

// AwaitUnloaded waits until the lease is free.
func (l *Loop) AwaitUnloaded(ctx context.Context) error {
	select {
	case <-l.unloaded:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// lastTask returns a task that stores the events of a close, and then unloads the session.
func (l *Loop) lastTask(decide func(*fold.State, fold.Env) []event.Event, done func(error)) task {
	return task{
		endsBatch: true,
		decide: func(b *batch) {
			l.recordDeliveries(b)
			l.add(b, decide(l.state, b.env))
		},
		done: func(err error) {
			if err == nil {
				err = l.unload(Asked)
			}
			done(err)
		},
	}
}

// drain is a session's wait for its calls under way. It belongs to the loop.
type drain struct {
	active     bool
	handedOver bool           // the task that ends it has been posted
	waiters    []chan<- error // told when the session has unloaded
}

// Drain has the session unload as soon as no call is under way, or once deadline
// has ended. The channel is told when it has.
func (l *Loop) Drain(deadline context.Context) <-chan error {
	return l.beginDrain(deadline, fold.BeginDrain, nil)
}

// DeliverAndClose is [Loop.Close], but first waits for the session's deliveries, until deadline has ended.
func (l *Loop) DeliverAndClose(deadline context.Context) <-chan error {
	return l.beginDrain(deadline, fold.Shutdown, &NotLoadedError{l.id})
}

// beginDrain stores the events that begin a drain. The channel is told ifClosed if the session has closed already.
func (l *Loop) beginDrain(deadline context.Context, begin func(*fold.State, fold.Env) []event.Event, ifClosed error) <-chan error {
	unloaded := make(chan error, 1)
	l.leaving.Store(true)
	l.post(task{
		endsBatch: true,
		decide: func(b *batch) {
			l.drain.active = true
			l.add(b, begin(l.state, b.env))
		},
		done: func(err error) {
			switch _, closed := errors.AsType[*NotLoadedError](err); {
			case closed:
				unloaded <- ifClosed
			case err != nil:
				unloaded <- err
			default:
				l.drain.waiters = append(l.drain.waiters, unloaded)
				context.AfterFunc(deadline, func() { l.later(l.handOver) })
			}
		},
	})
	return unloaded
}

// handOver ends the drain, after the reports that are already waiting.
func (l *Loop) handOver() {
	if !l.drain.handedOver {
		l.drain.handedOver = true
		l.post(l.lastTask(fold.HandOver, func(error) {})) // Unloading tells the waiters.
	}
}

// unload closes a session whose state is all stored.
func (l *Loop) unload(why Ending) error {
	err := l.release(true, nil)
	l.finishClosing(why, &NotLoadedError{l.id}, err)
	return err
}

// fail closes the session, whose state may now be ahead of its log, and gives its tasks the cause.
func (l *Loop) fail(tasks []task, cause error) {
	err := &AppendError{l.id, cause}
	if l.closed {
		failTasks(tasks, err) // Something panicked while it was closing.
		return
	}
	// The lease goes first, so that whoever hears of the failure can resume at once.
	_ = l.release(false, l.setbackFrom(cause))
	failTasks(tasks, err)
	l.finishClosing(Failed, err, err)
}

// setbackFrom returns what is left of a continuing turn if cause is a failure of the store that may pass. It cancels the other jobs.
func (l *Loop) setbackFrom(cause error) *Setback {
	_, failed := errors.AsType[*eventlog.StorageError](cause)
	_, limited := errors.AsType[*eventlog.LimitError](cause)
	if !l.continuing || !failed && !limited || l.ctx.Err() != nil {
		return nil
	}
	setback := &Setback{}
	for _, j := range l.jobs {
		if j.continues {
			setback.Calls = append(setback.Calls, j)
		} else {
			j.cancel()
		}
	}
	return setback
}

// release gives up all that the session holds. The state is cached only if it matches the log.
func (l *Loop) release(stateIsStored bool, setback *Setback) (err error) {
	l.closed = true
	l.leaving.Store(true)
	l.stopIdleTimers()
	l.deadline.stop()
	l.holdBack.stop()
	if setback == nil || len(setback.Calls) == 0 {
		l.cancel()
	}
	l.jobs, l.context = nil, contextCache{}
	if !l.group.durable && l.state.FirstUndelivered() != 0 {
		l.group.logger.Warn("an ephemeral session has closed with events that a sink has not had", "session", l.id)
	}

	last, summary := l.summary, l.summary
	l.group.closingLogs <- struct{}{}
	if stateIsStored {
		summary, err = l.writer.StoredSummary(), l.writer.Close()
	} else {
		summary.Activity, err = projections.Activity{Status: projections.NotLoaded}, l.writer.Abandon()
	}
	<-l.group.closingLogs

	l.setSummary(summary)
	defer close(l.unloaded)
	l.owner.Released(&last, setback)
	return err
}

// finishClosing tells the followers, the owner and a drain's waiters. outcome is the error of the close itself.
func (l *Loop) finishClosing(why Ending, cause, outcome error) {
	for _, f := range l.followers {
		l.survive(func() { f.Closed(cause) })
	}
	l.followers = nil
	l.survive(func() { l.owner.Closed(why, outcome) })
	for _, waiter := range l.drain.waiters {
		waiter <- outcome
	}
	l.drain.waiters = nil
}

// survive calls f, which runs an embedder's code. The session has closed, so a panic has nothing left to spoil.
func (l *Loop) survive(f func()) {
	defer func() {
		if recover() != nil {
			l.group.logger.Error("a follower or a watcher panicked", "session", l.id, "stack", string(debug.Stack()))
		}
	}()
	f()
}
