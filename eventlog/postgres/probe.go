package postgres

import (
	"context"
	"errors"
	"fmt"
	"time"
)

var errCannotWrite = errors.New("it could not write to the database for as long as the lease timeout")

// Probe implements [eventlog.Prober]. Like any write, it makes the schema if there is none.
func (s *Store) Probe(ctx context.Context) error {
	if err := s.prepareSchema(ctx); err != nil {
		return err
	}
	return s.writes.exec(ctx, "store a test commit", `SELECT refold.probe()`)
}

// watchWrites ends the heartbeat once the store has been unable to write for a lease's length. A renewal needs
// no space and has a connection of its own, so it would go on keeping the sessions from hosts that can write.
func (h *heartbeat) watchWrites() {
	for {
		select {
		case <-h.store.writes.failures:
		case <-h.alive.Done():
			return
		}
		if err := h.awaitWritable(); err != nil {
			h.end(fmt.Errorf("%w (%w)", errCannotWrite, err))
		}
	}
}

// awaitWritable probes until a write succeeds, or returns the last failure after a lease's length.
func (h *heartbeat) awaitWritable() error {
	timeout := h.store.opts.LeaseTimeout
	ctx, cancel := context.WithTimeoutCause(h.alive, timeout, errNoConfirmation)
	defer cancel()
	failure := errNoConfirmation
	for sleep(ctx, time.Duration(renewAfter*float64(timeout))) == nil {
		err := h.store.Probe(ctx)
		if err == nil {
			return nil
		}
		if ctx.Err() == nil {
			failure = err
		}
	}
	return failure
}
