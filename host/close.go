package host

import (
	"context"
	"errors"
	"time"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
)

// Close drains the host. It answers the commands already submitted and starts
// nothing new. Continuing turns get until [Config.DrainTimeout], or until shortly before
// ctx ends, for their calls under way, and are then left for the next load. Other turns
// are cancelled, and queued ones kept. It then frees every lease and closes every runner.
// If ctx ends first, closing goes on without the caller.
func (h *Host) Close(ctx context.Context) error {
	h.mu.Lock()
	h.closed = true
	h.mu.Unlock()
	h.adopter.stop()
	h.subscriptions.wakeAll()

	deadline, cancel := h.drainDeadline(ctx)
	drains := map[*Session]<-chan error{}
	drainLoaded := func() {
		for _, s := range h.allLoaded() {
			if drains[s] == nil {
				drains[s] = s.beginDrain(deadline)
			}
		}
	}
	drainLoaded()
	done := make(chan error, 1)
	go func() {
		defer cancel()
		h.claimed.Wait() // An open that was under way may add a session.
		drainLoaded()
		var errs []error
		for s, drained := range drains {
			errs = append(errs, <-drained, s.runners.awaitClosed(context.Background()))
		}
		h.background.Wait()
		h.mendCatalog(ctx)
		done <- errors.Join(errs...)
	}()
	return await(ctx, done)
}

// Closing reports whether [Host.Close] has been called. A health check can use it to turn traffic away during a drain.
func (h *Host) Closing() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.closed
}

// DrainTimeout returns how long [Host.Close] waits for the calls of continuing turns.
func (h *Host) DrainTimeout() time.Duration { return max(0, h.cfg.DrainTimeout) }

// drainDeadline returns a context that ends when a drain must stop waiting. If ctx has
// a deadline, that is early enough for the hand-over to be stored before the caller gives up.
func (h *Host) drainDeadline(ctx context.Context) (context.Context, context.CancelFunc) {
	wait := h.DrainTimeout()
	if deadline, ok := ctx.Deadline(); ok {
		left := time.Until(deadline)
		wait = min(wait, left-min(left/4, time.Second))
	}
	ctx, cancel := context.WithCancel(ctx)
	if wait <= 0 {
		cancel()
		return ctx, cancel
	}
	stop := h.cfg.Clock.AfterFunc(wait, cancel)
	return ctx, func() {
		stop()
		cancel()
	}
}

// Release unloads the session as [Host.Close] would: a continuing turn is drained and
// left for the next load, and any other turn is cancelled. Releasing twice is harmless.
func (s *Session) Release(ctx context.Context) error {
	deadline, cancel := s.host.drainDeadline(ctx)
	defer cancel()
	if err := await(ctx, s.beginDrain(deadline)); err != nil {
		return err
	}
	return s.runners.awaitClosed(ctx)
}

// Close cancels the running turn, even one that would continue. It keeps the queue, frees
// the lease and closes the runner. An ephemeral session is gone for good. Closing twice is harmless.
func (s *Session) Close(ctx context.Context) error {
	done := make(chan error, 1)
	s.post(s.lastTask(fold.Shutdown, func(err error) { done <- err }))
	if err := await(ctx, done); err != nil {
		return err
	}
	return s.runners.awaitClosed(ctx)
}

// lastTask returns a task that stores the events of a close, and then unloads the session.
func (s *Session) lastTask(decide func(*fold.State, fold.Env) []event.Event, done func(error)) task {
	return task{
		endsBatch: true,
		decide:    func(b *batch) { s.add(b, decide(s.state, b.env)) },
		done: func(err error) {
			if err == nil {
				err = s.unload(ClosedByHost)
			} else if is[*NotLoadedError](err) {
				err = nil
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

// beginDrain has the session unload as soon as no call is under way, or once deadline
// has ended. The channel is told when it has.
func (s *Session) beginDrain(deadline context.Context) <-chan error {
	unloaded := make(chan error, 1)
	s.leaving.Store(true)
	s.post(task{
		endsBatch: true,
		decide: func(b *batch) {
			s.drain.active = true
			s.add(b, fold.BeginDrain(s.state, b.env))
		},
		done: func(err error) {
			switch {
			case is[*NotLoadedError](err):
				unloaded <- nil
			case err != nil:
				unloaded <- err
			default:
				s.drain.waiters = append(s.drain.waiters, unloaded)
				context.AfterFunc(deadline, func() { s.later(s.handOver) })
			}
		},
	})
	return unloaded
}

// handOver ends the drain, after the reports that are already waiting.
func (s *Session) handOver() {
	if !s.drain.handedOver {
		s.drain.handedOver = true
		s.post(s.lastTask(fold.HandOver, func(error) {})) // Unloading tells the waiters.
	}
}

func (d *drain) finish(err error) {
	for _, waiter := range d.waiters {
		waiter <- err
	}
	d.waiters = nil
}
