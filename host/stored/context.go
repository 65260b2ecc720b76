package stored

import (
	"context"
	"errors"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/projections"
)

// Context returns what a model would be shown next. If its start was evicted, it begins by saying so.
func (v *View) Context(ctx context.Context) ([]event.Message, error) {
	folded, _, err := FoldContext(ctx, v)
	if err != nil {
		return nil, err
	}
	return folded.Messages(), nil
}

// FoldContext folds the model's context from the log, and says at which position the fold began.
func FoldContext(ctx context.Context, v *View) (folded *projections.Context, from event.Seq, err error) {
	prefix, from, err := v.contextStart(ctx)
	if err != nil {
		return nil, 0, err
	}
	folded = projections.ContextAfter(prefix)
	for {
		folded.SkipReplaced(v.state.Replaced)
		err := v.foldContext(ctx, folded, from, v.Seq)
		truncated, evicted := errors.AsType[*TruncatedError](err)
		if !evicted || truncated.Earliest.Seq < from {
			return folded, from, err
		}
		folded, from = projections.TruncatedContext(), truncated.Earliest.Seq+1
	}
}

func (v *View) foldContext(ctx context.Context, into *projections.Context, from, through event.Seq) error {
	for record, err := range eventlog.Forward(ctx, v.Session, v.log, from, through) {
		if err != nil {
			return v.typedError(err)
		}
		into.Apply(record.Record)
	}
	return nil
}
