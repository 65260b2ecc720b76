package stored

import (
	"context"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/projections"
)

// MarkStranded gives [projections.PhaseStranded] to each view whose work is overdue and has no host. It asks the store at most once.
func (s *Source) MarkStranded(ctx context.Context, now event.Time, views ...*View) error {
	views, ids := selectViews(views, func(_ int, v *View) bool {
		return v.Status == projections.NotLoaded && projections.IsOverdue(v.state.Due(), v.Updated, now)
	})
	if len(views) == 0 {
		return nil
	}
	standings, err := s.Survey(ctx, ids)
	if err != nil {
		return err
	}
	for i, v := range views {
		if standings[i].Writer == "" {
			v.Phase = projections.PhaseStranded
		}
	}
	return nil
}
