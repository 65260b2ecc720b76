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
// Unless continues is set, it ends the session's unfinished work at the time in env.
func (s *Source) Import(ctx context.Context, id event.ID, base *event.Checkpoint, records eventlog.Records, continues bool, env fold.Env) (err error) {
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
		switch {
		case !baseSeen:
			yield(eventlog.Record{}, errBaseMissing)
		case !state.CanEndLog() || state.Header.Session != id:
			yield(eventlog.Record{}, errUnfinished)
		default:
			commit := state.Header.Seq + 1
			var ending []event.Event
			if !continues {
				ending = fold.EndImported(state, env)
			}
			yieldApplied(yield, state, append(ending, fold.ForgetSinks(state, env)...), commit, env.Now)
		}
	})
}

// yieldApplied yields events that have just been applied to state, as part of one commit. It reports whether more are wanted.
func yieldApplied(yield func(eventlog.Record, error) bool, state *fold.State, events []event.Event, commit event.Seq, at event.Time) bool {
	first := state.Header.Seq + 1 - event.Seq(len(events))
	for i, e := range events {
		if !yield(eventlog.Record{Record: event.Record{Seq: first + event.Seq(i), Time: at, Event: e}, Commit: commit}, nil) {
			return false
		}
	}
	return true
}

// createFromRecords creates a session from records and leaves it unloaded. By their end, they have been applied to state.
func (s *Source) createFromRecords(ctx context.Context, id event.ID, state *fold.State, records eventlog.Records) error {
	w, err := s.Create(ctx, id, Draft{state, withListings(eventlog.Encode(records), state)})
	if err != nil {
		return err
	}
	return w.Close()
}
