package catalog

import (
	"context"

	"github.com/refold/refold/eventlog"
)

// Count returns how many rows Find would yield, from the first. It counts closed rows without looking at their folders.
func (c *Catalog) Count(ctx context.Context, query eventlog.Query, describe eventlog.Describer) (int, error) {
	query.After = eventlog.Position{}
	s := search{catalog: c, query: query, describe: describe, onlyCounts: true}
	err := s.run(ctx, func(eventlog.Listing) bool {
		s.count++
		return true
	})
	return s.count, err
}
