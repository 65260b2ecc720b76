package host

import (
	"context"
	"errors"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/projections"
)

// PruneOptions says what [Host.Prune] keeps.
type PruneOptions struct {
	KeepTurns int  // the latest that have ended; an unfinished turn is always kept
	DryRun    bool // only count, without a lease
}

// Prune drops a session's older turns from its view, and returns how many. The
// session keeps its pins, mode and ledger, and the model keeps its context: a
// checkpoint in the log carries them. So compact first: otherwise pruning
// erases nothing that was said, and can even add to the log. Like Delete, it is refused while the session is loaded.
func (h *Host) Prune(ctx context.Context, id ID, o PruneOptions) (turns int, err error) {
	if o.KeepTurns < 0 {
		return 0, &fold.InvalidError{Field: "the number of turns to keep", Problem: "must not be negative"}
	}
	if o.DryRun {
		view, err := h.readStored(ctx, id)
		if err != nil {
			return 0, err
		}
		_, turns, err = view.checkpoint(ctx, view.Turns-o.KeepTurns)
		return turns, view.explain(err)
	}
	release, err := h.claim(ctx, id)
	if err != nil {
		return 0, err
	}
	defer release()
	log, err := h.cfg.Store.Open(ctx, id)
	if err != nil {
		return 0, h.reportCorruption(err)
	}
	defer func() { err = errors.Join(err, log.Close()) }()
	r, err := replayLog(ctx, id, log, withLedger)
	if err != nil {
		return 0, h.reportCorruption(err)
	}
	view := &View{Summary: storedSummary(r.state.Header, log), state: r.state, host: h, log: log}
	checkpoint, turns, err := view.checkpoint(ctx, r.state.Header.Turns-o.KeepTurns)
	if err != nil {
		return 0, view.explain(err)
	}
	if checkpoint != nil {
		if err := h.logCheckpoint(log, r, checkpoint); err != nil {
			return 0, err
		}
	}
	// With no new checkpoint, this finishes a prune that a crash cut short.
	if r.state.Floor > 1 {
		err = log.Prune(ctx, r.state.Floor)
	}
	return turns, err
}

// checkpoint returns what stands in for a session's first turns, and how many of them are still in the view.
func (v *View) checkpoint(ctx context.Context, turns int) (*event.Checkpoint, int, error) {
	state, base, err := v.origin(ctx)
	if err != nil || turns <= state.Header.Turns {
		return nil, 0, err
	}
	dropped, folded := turns-state.Header.Turns, &projections.Context{}
	if base != nil {
		folded = projections.ContextAfter(base.Context)
	}
	found, err := v.foldUntil(ctx, state, folded.Apply, func() bool { return state.Header.Turns >= turns })
	if err != nil || !found {
		return nil, 0, err
	}
	// A later compaction has replaced this context. Only a fork from before that could miss it, and is told.
	if v.state.Boundary.Ended > state.Header.Seq {
		folded = projections.TruncatedContext()
	}
	return &event.Checkpoint{Floor: state.Header.Seq + 1, State: state.Snapshot().EncodeWhole(), Context: folded.Messages()}, dropped, nil
}

func (h *Host) logCheckpoint(log eventlog.Log, r *replay, checkpoint *event.Checkpoint) error {
	now, events := event.At(h.cfg.Clock.Now()), []event.Event{checkpoint}
	if err := r.state.Apply(event.Record{Seq: r.state.Header.Seq + 1, Time: now, Event: checkpoint}); err != nil {
		return err
	}
	if err := h.append(log, commitOf(r.state, events, now), events); err != nil {
		return err
	}
	// The caches name entries that are about to go.
	h.writeSnapshot(log, r.state.Snapshot(), 0)
	return nil
}
