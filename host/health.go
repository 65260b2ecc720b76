package host

import (
	"context"
	"sync"
	"time"
)

// healthFor is how long the result of a test of the store is given again.
const healthFor = time.Second

// health is the last test of a host's store.
type health struct {
	mu       sync.Mutex
	testedAt time.Time
	err      error
}

// Health returns nil if the host can take commands: it is not closing, and its store can be written. It
// tests that with a small write, at most once a second, so a health check may call it for each request.
func (h *Host) Health(ctx context.Context) error {
	if h.Closing() {
		return ErrClosed
	}
	if h.abilities.Prober == nil {
		return nil
	}
	now := h.cfg.Clock.Now()
	h.health.mu.Lock()
	age, err := now.Sub(h.health.testedAt), h.health.err
	if isFresh := age >= 0 && age < healthFor; isFresh {
		h.health.mu.Unlock()
		return err
	}
	h.health.testedAt = now
	h.health.mu.Unlock()

	err = h.abilities.Prober.Probe(ctx)
	h.health.mu.Lock()
	defer h.health.mu.Unlock()
	h.health.err = err
	return err
}
