package stored

import (
	"context"
	"errors"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/codec"
	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/projections"
)

// This file reads a log from its base, for the forks, exports and prunes that
// store part of it again. Package fold describes the parts of a pruned log.

// Base returns the checkpoint that [View.History] starts from, or nil if that starts at the first event.
func (v *View) Base(ctx context.Context) (*event.Checkpoint, error) {
	checkpoint, err := v.checkpointFor(ctx, v.state, v.Floor())
	if err != nil || !checkpoint.IsBase() {
		return nil, v.typedError(err)
	}
	return checkpoint, nil
}

// History yields the records that, with [View.Base], are all that an import
// needs. They include pruned events for as long as the model's context is made
// from them. A field that this release does not know is an error, and is not dropped.
func (v *View) History(ctx context.Context) eventlog.Records {
	return func(yield func(eventlog.Record, error) bool) {
		checkpoint, err := v.checkpointFor(ctx, v.state, v.Floor())
		if err != nil {
			yield(eventlog.Record{}, v.typedError(err))
			return
		}
		for record, err := range v.recordsToCopy(ctx, checkpoint, v.Seq) {
			// The first prune to the present floor carries the base.
			if c, ok := record.Event.(*event.Checkpoint); ok && checkpoint != nil && c.Floor == checkpoint.Floor {
				record.Event = checkpoint
				checkpoint = nil
			}
			if !yield(record, v.typedError(err)) {
				return
			}
		}
	}
}

// AfterPrune returns the session as it is now, if err is the failure of a read
// of v whose events a prune has since freed. Otherwise it returns err.
func (v *View) AfterPrune(ctx context.Context, err error) (*View, error) {
	if !is[*TruncatedError](err) || !v.source.Store.Durable() {
		return nil, err
	}
	latest, readErr := v.source.Read(ctx, v.Session)
	if readErr != nil {
		return nil, readErr
	}
	if latest.state.KeptFrom() <= v.state.KeptFrom() {
		return nil, err
	}
	return latest, v.source.SettleCrashes(ctx, latest)
}

// recordsToCopy yields the events that follow a checkpoint's state, through position
// last. The checkpoints among them lose their own states, which hold pruned text.
func (v *View) recordsToCopy(ctx context.Context, checkpoint *event.Checkpoint, last event.Seq) eventlog.Records {
	first := event.Seq(1)
	if checkpoint.IsBase() {
		first = checkpoint.KeptFrom()
	}
	return func(yield func(eventlog.Record, error) bool) {
		for record, err := range eventlog.ForwardStrict(ctx, v.Session, v.log, first, last) {
			if c, ok := record.Event.(*event.Checkpoint); ok {
				record.Event = &event.Checkpoint{Floor: c.Floor}
			}
			record.Commit = max(record.Commit, first) // A prune can split a commit.
			if !yield(record, err) {
				return
			}
		}
	}
}

// checkpointFor returns the checkpoint of a log that is served from floor, and
// stores no more than a session in the given state needs.
func (v *View) checkpointFor(ctx context.Context, state *fold.State, floor event.Seq) (*event.Checkpoint, error) {
	needed := state.FirstNeeded(floor)
	before, err := v.stateAt(ctx, fold.CutAfter(needed-1))
	// A base must stand where nothing is under way.
	if err == nil && before.LastIdleSeq < before.Header.Seq {
		before, err = v.stateAt(ctx, fold.CutAfter(before.LastIdleSeq))
	}
	if err == nil && !before.CanEndLog() {
		before, err = v.baseState(ctx)
	}
	if err != nil {
		return nil, err
	}
	if before.Header.Seq == 0 {
		return &event.Checkpoint{Floor: floor}, nil // Every event is needed.
	}
	checkpoint := fold.NewBase(before, floor)
	if state.ContextStart() < checkpoint.Kept {
		checkpoint.Context, err = v.baseContext(ctx)
	}
	return checkpoint, err
}

// errNoCut reports a log that ends before the place where it was to be divided.
var errNoCut = errors.New("the log has no place to be divided there")

// stateAt replays the view's log from its base, and returns the state at cut.
func (v *View) stateAt(ctx context.Context, cut fold.Cut) (*fold.State, error) {
	state, err := v.baseState(ctx)
	if err != nil || cut(state) {
		return state, err
	}
	for record, err := range eventlog.ForwardStrict(ctx, v.Session, v.log, state.Header.Seq+1, v.Seq) {
		if err != nil {
			return nil, err
		}
		if err := apply(state, record); err != nil {
			return nil, &eventlog.CorruptError{Session: v.Session, Origin: record.Origin, Cause: err}
		}
		if cut(state) {
			return state, nil
		}
	}
	return nil, errNoCut
}

// baseState returns the state before the first event that the log must still hold.
func (v *View) baseState(ctx context.Context) (*fold.State, error) {
	if v.state.Checkpoint == 0 {
		return &fold.State{}, nil
	}
	base, origin, err := v.storedBase(ctx)
	if err != nil {
		return nil, err
	}
	state, err := fold.RestoreBase(base)
	if err != nil && !is[*codec.UnknownFieldError](err) {
		return nil, &eventlog.CorruptError{Session: v.Session, Origin: origin, Cause: err}
	}
	return state, err
}

// storedBase reads the base of a log that has one.
func (v *View) storedBase(ctx context.Context) (*event.Checkpoint, eventlog.Origin, error) {
	var origin eventlog.Origin
	for record, err := range eventlog.Forward(ctx, v.Session, v.log, v.state.Checkpoint, v.state.Checkpoint) {
		origin = record.Origin
		if err != nil {
			return nil, origin, err
		}
		if base, ok := record.Event.(*event.Checkpoint); ok {
			return base, origin, nil
		}
	}
	return nil, origin, &eventlog.CorruptError{Session: v.Session, Origin: origin, Cause: errStartMissing}
}

// baseContext returns the messages that a format 1 prune copied into the log's base.
func (v *View) baseContext(ctx context.Context) ([]event.Message, error) {
	base, _, err := v.storedBase(ctx)
	if err != nil {
		return nil, err
	}
	return base.Context, nil
}

// contextStart returns the position from which the model's context is folded, which
// may be below the floor, and the messages that stand in for freed events before it.
func (v *View) contextStart(ctx context.Context) (prefix []event.Message, from event.Seq, err error) {
	if from := v.state.ContextStart(); from >= v.state.KeptFrom() {
		return nil, from, nil
	}
	prefix, err = v.standInBefore(ctx, v.state.KeptFrom())
	return prefix, v.state.KeptFrom(), err
}

// standInBefore returns the messages that stand in for a context's events before a position, which are gone.
func (v *View) standInBefore(ctx context.Context, from event.Seq) (prefix []event.Message, err error) {
	if from == v.state.Kept {
		prefix, err = v.baseContext(ctx)
	}
	if len(prefix) == 0 {
		// They were evicted, or this is a fork from before the compaction that let a prune free them.
		prefix = projections.TruncatedContext().Messages()
	}
	return prefix, v.typedError(err)
}
