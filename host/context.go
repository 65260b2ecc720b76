package host

import (
	"context"
	"errors"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/projections"
)

// Context returns what a model would be shown next. If its start was evicted, it begins by saying so.
func (v *View) Context(ctx context.Context) ([]event.Message, error) {
	folded, from := &projections.Context{}, max(1, v.state.Boundary.Ended)
	if from < v.state.Floor {
		at, err := v.Record(ctx, v.state.Checkpoint)
		if err != nil {
			return nil, err
		}
		if checkpoint, ok := at.Event.(*event.Checkpoint); ok {
			folded, from = projections.ContextAfter(checkpoint.Context), checkpoint.Floor
		}
	}
	for {
		err := v.foldContext(ctx, folded, from)
		truncated, evicted := errors.AsType[*TruncatedError](err)
		if !evicted || truncated.Earliest.Seq < from {
			return folded.Messages(), err
		}
		folded, from = projections.TruncatedContext(), truncated.Earliest.Seq+1
	}
}

func (v *View) foldContext(ctx context.Context, into *projections.Context, from event.Seq) error {
	for record, err := range v.Records(ctx, from) {
		if err != nil {
			return err
		}
		into.Apply(record.Record)
	}
	return nil
}
