// Package clock is how the parts of a host wait: on the host's own clock, and never past a caller's context.
package clock

import (
	"context"
	"time"
)

// Clock is the Clock of a host's Config.
type Clock interface {
	Now() time.Time
	AfterFunc(d time.Duration, f func()) (stop func() bool)
}

// Sleep waits for d, or until ctx ends.
func Sleep(ctx context.Context, c Clock, d time.Duration) error {
	elapsed := make(chan error, 1)
	stop := c.AfterFunc(d, func() { elapsed <- nil })
	defer stop()
	return Await(ctx, elapsed)
}

// Await returns the outcome of work that goes on even if ctx ends first. A channel that is closed gives nil.
func Await(ctx context.Context, done <-chan error) error {
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Signal wakes the receiver of a channel with room for one, unless it has yet to see an earlier signal.
func Signal(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}

// WithTimeout is [context.WithTimeout] by c's time. The context's error is always [context.Canceled].
func WithTimeout(ctx context.Context, c Clock, d time.Duration) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	if d <= 0 {
		cancel()
		return ctx, cancel
	}
	stop := c.AfterFunc(d, cancel)
	return ctx, func() {
		stop()
		cancel()
	}
}
