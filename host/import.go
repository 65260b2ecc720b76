package host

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

// Import stores a session from what [View.Base] and [View.History] gave, whole or not at
// all, and leaves it unloaded. It checks each record as it takes it, and never replaces a session.
func (h *Host) Import(ctx context.Context, id ID, base *event.Checkpoint, records eventlog.Records) (err error) {
	if err := h.requireDurable("import"); err != nil {
		return err
	}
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
	return h.createFromRecords(ctx, id, state, func(yield func(eventlog.Record, error) bool) {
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
func (h *Host) createFromRecords(ctx context.Context, id ID, state *fold.State, records eventlog.Records) error {
	release, err := h.claim(ctx, id)
	if err != nil {
		return err
	}
	defer release()
	var snapshots snapshots
	log, err := h.cfg.Store.Create(ctx, id, snapshots.counting(withListings(eventlog.Encode(records), state)))
	if err != nil {
		return err
	}
	if snapshots.dueWhenIdle() {
		h.writeSnapshot(log, state.Snapshot(), 0)
	}
	return log.Close()
}
