package stored

import (
	"context"
	"errors"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
)

// PruneOptions says what a prune keeps.
type PruneOptions struct {
	KeepTurns int  // the latest that have ended; an unfinished turn is always kept, and so is what a sink is owed
	DryRun    bool // only count, without a lease
}

// PruneReport says what a prune did.
type PruneReport struct {
	Turns int // that it dropped from the view

	// ContextBytes is the size of the pruned events that are still stored, because
	// the model's context is made from them. A prune after a compaction frees them.
	ContextBytes int64
	// SharedBytes is the size of the pruned events that nothing needs, and that the store cannot
	// yet free, because they share a segment with others. It is zero after a dry run.
	SharedBytes int64
}

// Prune drops a session's older turns from its view. It takes the session's lease, unless it is a dry run.
func (s *Source) Prune(ctx context.Context, id event.ID, o PruneOptions, now event.Time) (report PruneReport, err error) {
	if o.KeepTurns < 0 {
		return report, &fold.InvalidError{Field: "the number of turns to keep", Problem: "must not be negative"}
	}
	if o.DryRun {
		view, err := s.Read(ctx, id)
		if err != nil {
			return report, err
		}
		_, report, err = view.planPrune(ctx, o.KeepTurns)
		return report, view.typedError(err)
	}

	w, err := s.Lease(ctx, id)
	if err != nil {
		return report, err
	}
	defer func() { err = errors.Join(err, w.Abandon()) }()
	view := w.View(Live{})
	checkpoint, report, err := view.planPrune(ctx, o.KeepTurns)
	if err == nil && checkpoint != nil {
		err = w.logCheckpoint(checkpoint, now)
	}
	if err != nil {
		return PruneReport{}, view.typedError(err)
	}
	// With no new checkpoint, this finishes a prune that a crash cut short.
	if w.State.KeptFrom() > 1 {
		report.SharedBytes, err = freeBefore(ctx, w.Log, w.State.KeptFrom())
	}
	return report, err
}

// freeBefore has the store discard the events before position kept, and returns the size of those that are left.
func freeBefore(ctx context.Context, log eventlog.Log, kept event.Seq) (left int64, err error) {
	if err := log.Prune(ctx, kept); err != nil {
		return 0, err
	}
	first, err := log.Floor(ctx)
	if err != nil {
		return 0, err
	}
	return payloadBytes(ctx, log, first, kept)
}

// planPrune returns the checkpoint that a prune must log, or nil if it would change nothing.
func (v *View) planPrune(ctx context.Context, keepTurns int) (*event.Checkpoint, PruneReport, error) {
	var report PruneReport
	floor, isCut := v.Floor(), fold.PruneCut(v.state, keepTurns)
	prunedBefore := 0 // the turns that earlier prunes have dropped, which the replay counts on its way to the cut
	cut, err := v.stateAt(ctx, func(at *fold.State) bool {
		if at.Header.Seq < floor {
			prunedBefore = at.Header.Turns
		}
		return isCut(at)
	})
	if err == nil {
		cut, err = v.keepingUndelivered(ctx, cut)
	}
	if err != nil && !errors.Is(err, errNoCut) {
		return nil, report, err
	}
	if err == nil && cut.Header.Turns > prunedBefore {
		floor = cut.Header.Seq + 1
		report.Turns = cut.Header.Turns - prunedBefore
	}

	checkpoint, err := v.checkpointFor(ctx, v.state, floor)
	if err != nil {
		return nil, report, err
	}
	kept := v.state.KeptFrom()
	switch {
	case checkpoint.Kept > kept:
		kept = checkpoint.Kept
	case report.Turns > 0:
		checkpoint = &event.Checkpoint{Floor: floor} // Nothing more can be freed, so the base stays.
	default:
		checkpoint = nil
	}
	report.ContextBytes, err = payloadBytes(ctx, v.log, kept, floor)
	return checkpoint, report, err
}

// payloadBytes returns the size of the commits that hold the events from position from, and before position end.
func payloadBytes(ctx context.Context, log eventlog.Reader, from, end event.Seq) (size int64, err error) {
	if from >= end {
		return 0, nil
	}
	for commit, err := range log.Forward(ctx, from) {
		if err != nil || commit.First >= end {
			return size, err
		}
		size += int64(len(commit.Payload))
	}
	return size, nil
}

func (w *Writer) logCheckpoint(checkpoint *event.Checkpoint, now event.Time) error {
	if err := w.State.Apply(event.Record{Seq: w.State.Header.Seq + 1, Time: now, Event: checkpoint}); err != nil {
		return err
	}
	if err := w.Append([]event.Event{checkpoint}, now); err != nil {
		return err
	}
	// The caches are replaced, because the old ones hold the first prompt and refer to entries that are about to be freed.
	w.writeSnapshot(w.State.Snapshot(), 0)
	return nil
}
