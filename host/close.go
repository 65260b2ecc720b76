package host

import (
	"context"
	"errors"
	"time"

	"github.com/refold/refold/host/internal/clock"
)

// Close drains the host. It answers the commands already submitted and starts
// nothing new. Continuing turns get until [Config.DrainTimeout], or until shortly before
// ctx ends, for their calls under way, and are then left for the next load. Other turns
// are cancelled, and queued ones kept. It then frees every lease and closes every runner.
// If ctx ends first, closing goes on without the caller.
func (h *Host) Close(ctx context.Context) error {
	h.endLifetime()
	h.sessions.refuseClaims()
	h.watcher.Close(ErrClosed)

	deadline, cancel := h.drainDeadline(ctx)
	drains := map[*Session]<-chan error{}
	drainLoaded := func() {
		for _, s := range h.sessions.all() {
			if drains[s] == nil {
				drains[s] = s.loop.Drain(deadline)
			}
		}
	}
	drainLoaded()
	done := make(chan error, 1)
	go func() {
		defer cancel()
		h.sessions.claimed.Wait() // An open that was under way may add a session.
		drainLoaded()
		var errs []error
		for s, drained := range drains {
			errs = append(errs, <-drained, s.runners.awaitClosed(context.Background()))
		}
		h.background.Wait()
		h.watcher.Wait()
		h.mendCatalog(ctx)
		done <- errors.Join(errs...)
	}()
	return clock.Await(ctx, done)
}

// Closing reports whether [Host.Close] has been called. A health check can use it to turn traffic away during a drain.
func (h *Host) Closing() bool { return h.lifetime.Err() != nil }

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
	return clock.WithTimeout(ctx, h.cfg.Clock, wait)
}
