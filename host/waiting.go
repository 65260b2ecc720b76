package host

import (
	"context"
	"time"

	"github.com/refold/refold/eventlog"
)

// WaitingSessions describes the sessions that wait for a person's decision or answer.
type WaitingSessions struct {
	Count int
	// Longest is how long the oldest of their requests has waited.
	Longest time.Duration
}

// Waiting sums up the store's sessions that wait for a person, whether or not any host has
// them loaded. It reads only the catalog. [Host.Find] says which sessions they are.
func (h *Host) Waiting(ctx context.Context) (WaitingSessions, error) {
	var waiting WaitingSessions
	now := h.cfg.Clock.Now()
	for row, err := range h.findRows(ctx, eventlog.Query{Waiting: true}) {
		if err != nil {
			return WaitingSessions{}, err
		}
		waiting.Count++
		waiting.Longest = max(waiting.Longest, now.Sub(row.Waiting.Time()))
	}
	return waiting, nil
}
