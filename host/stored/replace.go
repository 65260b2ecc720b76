package stored

import (
	"context"
	"slices"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
)

// Replaced returns the positions of the turns that others have replaced. The log and the transcript keep them, and the model's context does not.
func (v *View) Replaced() fold.Spans { return v.state.Replaced }

// Replacement reads what a [fold.StartTurn] needs in order to replace a turn and all later ones. If the
// session logs more before that command comes, it is rejected with [event.InvalidTarget], and nothing is recorded.
func (v *View) Replacement(ctx context.Context, turn event.ID) (*fold.Replacement, error) {
	replacement := v.state.NewReplacement(turn)
	if slices.ContainsFunc(v.state.Queue, func(queued event.TurnQueued) bool { return queued.Turn == turn }) {
		return replacement, nil
	}
	start, err := v.startOf(ctx, turn)
	if err != nil {
		return nil, err
	}
	for record, err := range v.Records(ctx, start) {
		if err != nil {
			return nil, err
		}
		replacement.Apply(record.Record)
	}
	return replacement, nil
}

func (v *View) startOf(ctx context.Context, turn event.ID) (event.Seq, error) {
	for record, err := range v.recordsBack(ctx, v.Seq) {
		if err != nil {
			return 0, err
		}
		if started, ok := record.Event.(*event.TurnStarted); ok && started.Turn == turn {
			return record.Seq, nil
		}
	}
	return 0, &TurnNotFoundError{Session: v.Session, Turn: turn}
}
