package stored

import (
	"context"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
)

// Recall is [fold.Recall] for a stored session. It takes no lease and writes nothing.
func (s *Source) Recall(ctx context.Context, id event.ID, in fold.Intake) (ack fold.Ack, err error) {
	err = s.acrossPrunes(ctx, id, nil, func(log eventlog.Reader) error {
		r, err := replayLog(ctx, id, log, withLedger)
		if err == nil {
			ack, err = fold.Recall(r.state, in)
		}
		return err
	})
	return ack, err
}
