package host

import (
	"bytes"
	"context"
	"errors"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
)

var errBaseMissing = errors.New("the events do not include the checkpoint that they start from")

// Base returns the checkpoint that a pruned session starts from, or nil. With
// the records from its floor on, it is all that [Host.Import] needs.
func (v *View) Base(ctx context.Context) (*event.Checkpoint, error) {
	_, base, err := v.origin(ctx)
	return base, err
}

// Import stores a session from its records, whole or not at all, and leaves it
// unloaded. It checks each record as it takes it, and never replaces a session.
func (h *Host) Import(ctx context.Context, id ID, base *event.Checkpoint, records eventlog.Records) (err error) {
	if err := h.requireDurable("import"); err != nil {
		return err
	}
	state, baseSeen := &fold.State{}, base == nil
	if base != nil {
		if state, err = fold.RestoreCheckpoint(base); err != nil {
			return err
		}
	}
	check := func(record eventlog.Record) error {
		if checkpoint, ok := record.Event.(*event.Checkpoint); ok {
			if _, err := fold.RestoreCheckpoint(checkpoint); err != nil {
				return err
			}
			baseSeen = baseSeen || bytes.Equal(checkpoint.State, base.State)
		}
		return apply(state, record)
	}
	return h.store(ctx, id, state, func(yield func(eventlog.Record, error) bool) {
		var stated eventlog.Record // the first of the present commit, as it came
		for record, err := range records {
			// Commits are renumbered as they will be stored, so that they are checked as such.
			if stated.Seq == 0 || record.Commit != stated.Commit || record.Time != stated.Time {
				stated = record
			}
			record.Commit = stated.Seq
			if err == nil {
				err = errors.Join(check(record), ctx.Err())
			}
			if !yield(record, err) || err != nil {
				return
			}
		}
		if !baseSeen {
			yield(eventlog.Record{}, errBaseMissing)
		} else if !state.Whole() || state.Header.Session != id {
			yield(eventlog.Record{}, errUnfinished)
		}
	})
}

// store creates a session from records and leaves it unloaded. By their end, they have been applied to state.
func (h *Host) store(ctx context.Context, id ID, state *fold.State, records eventlog.Records) error {
	release, err := h.claim(ctx, id)
	if err != nil {
		return err
	}
	defer release()
	var snapshots snapshots
	log, err := h.cfg.Store.Create(ctx, id, snapshots.counting(listed(eventlog.Encode(records), state)))
	if err != nil {
		return err
	}
	if snapshots.dueWhenIdle() {
		h.writeSnapshot(log, state.Snapshot(), 0)
	}
	return log.Close()
}
