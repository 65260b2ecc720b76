package stored

import (
	"cmp"
	"context"
	"errors"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
)

var (
	errStartMissing = errors.New("the start of the log is missing, and no checkpoint stands in for it")
	errUnfinished   = errors.New("the log is not this session's, or has a commit that ends in the middle of a command")
)

// ledgerNeed says whether a state will decide commands, or only be read.
type ledgerNeed bool

const (
	withLedger    ledgerNeed = true
	withoutLedger ledgerNeed = false
)

// replay is a state as of a log's head, with how many events and bytes were folded to reach it.
type replay struct {
	state     *fold.State
	events    int
	snapshots snapshots
}

// replayLog folds a log: from its snapshot if that is usable, and otherwise from its beginning.
func replayLog(ctx context.Context, id event.ID, log eventlog.Reader, need ledgerNeed) (*replay, error) {
	floor, err := log.Floor(ctx)
	if err != nil {
		return nil, err
	}
	if r := restore(ctx, log, need); r != nil {
		err := r.foldTail(ctx, id, log, floor)
		// If the events after a snapshot do not fit it, the snapshot may be at fault, so the log is folded without it.
		if !is[*fold.InvariantError](err) && !is[*eventlog.TruncatedError](err) {
			return r, err
		}
	}
	return replayAll(ctx, id, log, floor)
}

// replayAll folds a log with no cache.
func replayAll(ctx context.Context, id event.ID, log eventlog.Reader, floor event.Seq) (*replay, error) {
	r := &replay{state: &fold.State{}}
	if floor > 1 {
		state, err := restoreLastBase(ctx, id, log, floor)
		if err != nil {
			return nil, err
		}
		r.state = state
	}
	return r, r.foldTail(ctx, id, log, floor)
}

// foldTail applies the events after the state, and checks that the log, stored from floor, is a whole session.
func (r *replay) foldTail(ctx context.Context, id event.ID, log eventlog.Reader, floor event.Seq) error {
	from := r.state.Header.Seq + 1
	var origin eventlog.Origin
	for record, err := range eventlog.Decode(id, r.snapshots.counting(log.Forward(ctx, from))) {
		if err != nil {
			return err
		}
		origin = record.Origin
		if record.Seq >= from {
			if err := apply(r.state, record); err != nil {
				return &eventlog.CorruptError{Session: id, Origin: origin, Cause: err}
			}
			r.events++
		}
	}
	if floor > r.state.KeptFrom() {
		return startMissing(ctx, id, log, floor)
	}
	if r.state.Header.Session != id || !r.state.CanEndLog() {
		return &eventlog.CorruptError{Session: id, Origin: origin, Cause: errUnfinished}
	}
	return nil
}

// apply folds a stored record, and checks that no command spans two commits.
func apply(state *fold.State, record eventlog.Record) error {
	if record.Seq == record.Commit && state.Admitting() {
		return errUnfinished
	}
	return state.Apply(record.Record)
}

// restoreLastBase returns the state in the newest checkpoint that a log stored from floor can be folded from.
func restoreLastBase(ctx context.Context, id event.ID, log eventlog.Reader, floor event.Seq) (*fold.State, error) {
	for record, err := range eventlog.Backward(ctx, id, log, log.Head()) {
		if is[*eventlog.TruncatedError](err) {
			break
		}
		if err != nil {
			return nil, err
		}
		if checkpoint, ok := record.Event.(*event.Checkpoint); ok && checkpoint.IsBase() && checkpoint.KeptFrom() >= floor {
			state, err := fold.RestoreCheckpoint(checkpoint)
			if err != nil {
				return nil, &eventlog.CorruptError{Session: id, Origin: record.Origin, Cause: err}
			}
			return state, nil
		}
	}
	return nil, startMissing(ctx, id, log, floor)
}

// startMissing returns the corruption of a log that lacks its start, located at its first stored commit.
func startMissing(ctx context.Context, id event.ID, log eventlog.Reader, floor event.Seq) error {
	corrupt := &eventlog.CorruptError{Session: id, Cause: errStartMissing}
	for commit, err := range log.Forward(ctx, floor) {
		corrupt.Origin = commit.Origin
		return cmp.Or[error](err, corrupt)
	}
	return corrupt
}
