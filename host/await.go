package host

import (
	"context"
	"slices"

	"github.com/refold/refold/eventlog/event"
)

// Await waits for a turn to end, or finds its end in the log. A turn that is
// unknown or was unqueued is a [*TurnNotFoundError].
func (s *Session) Await(ctx context.Context, turn ID) (TurnResult, error) {
	view, err := s.View(ctx)
	if err != nil {
		return TurnResult{}, err
	}
	queued := slices.ContainsFunc(view.state.Queue, func(q event.TurnQueued) bool { return q.Turn == turn })
	if !queued && view.Turn != turn {
		return view.Result(ctx, turn)
	}
	var result TurnResult
	for e, err := range s.Subscribe(ctx, Cursor{Session: s.id, Seq: view.state.LastIdleSeq}) {
		if err != nil {
			return TurnResult{}, err
		}
		if unqueued, ok := e.Fact.(*event.TurnUnqueued); ok && unqueued.Turn == turn {
			break
		}
		if result.note(e, turn); result.Turn == turn {
			return result, nil
		}
	}
	return TurnResult{}, &TurnNotFoundError{s.id, turn}
}
