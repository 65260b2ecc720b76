package host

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

const withLedger, withoutLedger ledgerNeed = true, false

// replay is a state as of a log's head, and what it took to get there.
type replay struct {
	state     *fold.State
	events    int
	snapshots snapshots
}

// replayLog folds a log: from its snapshot if that is usable, and otherwise from its beginning.
func replayLog(ctx context.Context, id ID, log eventlog.Reader, need ledgerNeed) (*replay, error) {
	floor, err := log.Floor(ctx)
	if err != nil {
		return nil, err
	}
	if r := restore(ctx, log, need); r != nil {
		// A snapshot must only ever cost time, so a rule that its tail breaks is checked again without it.
		if err := r.foldTail(ctx, id, log, floor); !is[*fold.InvariantError](err) && !is[*eventlog.TruncatedError](err) {
			return r, err
		}
	}
	return replayAll(ctx, id, log, floor)
}

// replayAll folds a log with no cache.
func replayAll(ctx context.Context, id ID, log eventlog.Reader, floor event.Seq) (*replay, error) {
	r := &replay{state: &fold.State{}}
	if floor > 1 {
		at, err := lastCheckpoint(ctx, id, log, floor)
		if err != nil {
			return nil, err
		}
		if r.state, err = restoreCheckpoint(id, at); err != nil {
			return nil, err
		}
	}
	return r, r.foldTail(ctx, id, log, floor)
}

func (r *replay) foldTail(ctx context.Context, id ID, log eventlog.Reader, floor event.Seq) error {
	from := r.state.Header.Seq + 1
	var origin eventlog.Origin
	for record, err := range eventlog.Decode(id, r.snapshots.counting(log.Forward(ctx, from))) {
		if err != nil {
			return err
		}
		if origin = record.Origin; record.Seq >= from {
			if err := apply(r.state, record); err != nil {
				return &CorruptError{Session: id, Origin: origin, Cause: err}
			}
			r.events++
		}
	}
	if floor > max(1, r.state.Floor) {
		return startMissing(ctx, id, log, floor)
	}
	if r.state.Header.Session != id || !r.state.Whole() {
		return &CorruptError{Session: id, Origin: origin, Cause: errUnfinished}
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

func lastCheckpoint(ctx context.Context, id ID, log eventlog.Reader, floor event.Seq) (eventlog.Record, error) {
	for record, err := range eventlog.Backward(ctx, id, log, log.Head()) {
		if is[*eventlog.TruncatedError](err) {
			break
		}
		if checkpoint, ok := record.Event.(*event.Checkpoint); err != nil || ok && checkpoint.Floor >= floor {
			return record, err
		}
	}
	return eventlog.Record{}, startMissing(ctx, id, log, floor)
}

func restoreCheckpoint(id ID, at eventlog.Record) (*fold.State, error) {
	state, err := (*fold.State)(nil), fold.ErrSnapshot
	if checkpoint, ok := at.Event.(*event.Checkpoint); ok {
		state, err = fold.RestoreCheckpoint(checkpoint)
	}
	if err != nil {
		return nil, &CorruptError{Session: id, Origin: at.Origin, Cause: err}
	}
	return state, nil
}

func startMissing(ctx context.Context, id ID, log eventlog.Reader, floor event.Seq) error {
	corrupt := &CorruptError{Session: id, Cause: errStartMissing}
	for commit, err := range log.Forward(ctx, floor) {
		corrupt.Origin = commit.Origin
		return cmp.Or[error](err, corrupt)
	}
	return corrupt
}

// origin returns the state before the first event that the view can read, and the checkpoint that holds it, if any.
func (v *View) origin(ctx context.Context) (*fold.State, *event.Checkpoint, error) {
	if v.state.Checkpoint == 0 {
		return &fold.State{}, nil, nil
	}
	at, err := v.Record(ctx, v.state.Checkpoint)
	if err != nil {
		return nil, nil, err
	}
	state, err := restoreCheckpoint(v.Session, at)
	checkpoint, _ := at.Event.(*event.Checkpoint)
	return state, checkpoint, err
}

// foldUntil applies the view's events to state, and shows each to visit, until
// the first quiet position where reached is true. It reports whether there was one.
func (v *View) foldUntil(ctx context.Context, state *fold.State, visit func(event.Record), reached func() bool) (bool, error) {
	arrived := func() bool { return state.Whole() && !state.Busy() && reached() }
	if arrived() {
		return true, nil
	}
	for record, err := range eventlog.Forward(ctx, v.Session, v.log, state.Header.Seq+1, v.Seq) {
		if err != nil {
			return false, err
		}
		if err := apply(state, record); err != nil {
			return false, &CorruptError{Session: v.Session, Origin: record.Origin, Cause: err}
		}
		if visit != nil {
			visit(record.Record)
		}
		if arrived() {
			return true, nil
		}
	}
	return false, nil
}
