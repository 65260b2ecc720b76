package adapter

import (
	"context"
	"errors"
	"time"

	"github.com/refold/refold/host"
)

// DefaultGrace is how long a drain may take beyond the host's own wait for calls.
const DefaultGrace = 30 * time.Second

// ErrDrainTimeout reports that closing took too long. The logs are as after a crash, and as safe.
var ErrDrainTimeout = errors.New("the drain timed out: a client stopped reading, or a disk is stuck")

// Drain is how a server that owns its host shuts down.
type Drain struct {
	// StopRequests takes no more requests, and returns once those it took are answered.
	StopRequests func()
	// Flush is called once the host has closed, and returns when the clients have been sent what that caused.
	Flush func()
	// Grace is how long all but the host's wait for calls may take.
	Grace time.Duration
}

// Run stops the requests, closes h and flushes. Clients keep getting events while h waits
// for the calls under way, which is for as long as its Config.DrainTimeout allows.
func (d Drain) Run(h *host.Host) error {
	deadline := time.Now().Add(d.Grace)
	answered := inBackground(d.StopRequests)
	// A client that does not read its answers must not keep the leases from being freed.
	_ = waitUntil(answered, time.Now().Add(SlowClientLimit(d.Grace)))

	closeBegan := time.Now()
	var closeErr error
	closed := inBackground(func() { closeErr = h.Close(context.Background()) })
	if err := waitUntil(closed, deadline.Add(h.DrainTimeout())); err != nil {
		return err
	}
	// The host's wait for calls does not count against the grace.
	deadline = deadline.Add(min(time.Since(closeBegan), h.DrainTimeout()))

	if err := waitUntil(answered, deadline); err != nil {
		return errors.Join(closeErr, err)
	}
	flushed := inBackground(d.Flush)
	if err := waitUntil(flushed, deadline); err != nil {
		return errors.Join(closeErr, err)
	}
	return closeErr
}

// SlowClientLimit returns the part of a drain's grace for which one step waits on a client that does not read.
func SlowClientLimit(grace time.Duration) time.Duration { return grace / 6 }

// inBackground runs work in a goroutine, and returns a channel that is closed at its end.
func inBackground(work func()) <-chan struct{} {
	done := make(chan struct{})
	go func() {
		defer close(done)
		work()
	}()
	return done
}

// waitUntil waits for done to be closed. It returns [ErrDrainTimeout] if the deadline passes first.
func waitUntil(done <-chan struct{}, deadline time.Time) error {
	select {
	case <-done:
		return nil
	case <-time.After(time.Until(deadline)):
		return ErrDrainTimeout
	}
}
