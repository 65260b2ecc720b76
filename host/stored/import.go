package stored

import (
	"bytes"
	"cmp"
	"context"
	"errors"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
)

var errBaseMissing = errors.New("the events do not include the checkpoint that they start from")

// Import stores a session from what [View.Base] and [View.History] gave, whole or not at all. It checks each record as it takes it.
func (s *Source) Import(ctx context.Context, id event.ID, base *event.Checkpoint, records eventlog.Records) (err error) {
	state := &fold.State{}
	baseSeen := base == nil // A base must also be among the events, or a later load could not start from it.
	if base != nil {
		state, err = fold.RestoreBase(base)
		if err != nil {
			return err
		}
	}
	admit := func(record eventlog.Record) error {
		if err := cmp.Or(ctx.Err(), fold.CheckImported(record.Event)); err != nil {
			return err
		}
		if checkpoint, ok := record.Event.(*event.Checkpoint); ok && !baseSeen {
			baseSeen = bytes.Equal(checkpoint.State, base.State)
		}
		return apply(state, record)
	}
	return s.createFromRecords(ctx, id, state, func(yield func(eventlog.Record, error) bool) {
		var commitStart eventlog.Record // the first record of the present commit, as it came
		for record, err := range records {
			// Commits are renumbered as they will be stored, so that they are checked as such.
			if commitStart.Seq == 0 || record.Commit != commitStart.Commit || record.Time != commitStart.Time {
				commitStart = record
			}
			record.Commit = commitStart.Seq
			if err == nil {
				err = admit(record)
			}
			if !yield(record, err) || err != nil {
				return
			}
		}
		if !baseSeen {
			yield(eventlog.Record{}, errBaseMissing)
		} else if !state.CanEndLog() || state.Header.Session != id {
			yield(eventlog.Record{}, errUnfinished)
		}
	})
}

// createFromRecords creates a session from records and leaves it unloaded. By their end, they have been applied to state.
func (s *Source) createFromRecords(ctx context.Context, id event.ID, state *fold.State, records eventlog.Records) error {
	w, err := s.Create(ctx, id, Draft{state, withListings(eventlog.Encode(records), state)})
	if err != nil {
		return err
	}
	return w.Close()
}
