package host

import (
	"context"
	"slices"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
)

// This file has what a host does with a session without loading it. Package stored does the work.

// View returns a session as it is now, whether it is loaded here, elsewhere or nowhere. It takes no lease and writes
// nothing. What a crash cut short shows as the next load will record it: a turn has failed, unless it is one that continues.
func (h *Host) View(ctx context.Context, session ID) (*View, error) {
	view, err := h.currentView(ctx, session)
	if err != nil {
		return nil, err
	}
	if err := h.source.SettleCrashes(ctx, view); err != nil {
		return nil, err
	}
	return view, h.source.MarkStranded(ctx, h.now(), view)
}

// Read is [Host.View] for stored sessions only, so an ephemeral host refuses it with an [*EphemeralError].
func (h *Host) Read(ctx context.Context, session ID) (*View, error) {
	if err := h.requireDurable("read"); err != nil {
		return nil, err
	}
	return h.View(ctx, session)
}

// Recall returns what a stored session has already answered to a command, with
// Replayed set, or the zero Ack if id is new to it. Another command under a used
// id is a [*Rejection], as it is for Submit. Recall admits nothing and does not
// load the session, so it starts no work.
func (h *Host) Recall(ctx context.Context, session, id ID, command Command) (Ack, error) {
	if err := h.requireDurable("read"); err != nil {
		return Ack{}, err
	}
	in, err := fold.NewIntake(id, command)
	if err != nil {
		return Ack{}, err
	}
	ack, err := h.source.Recall(ctx, session, in)
	if err == nil && ack.Replayed {
		err = h.confirmReads(ctx)
	}
	return ack, err
}

// confirmReads must succeed before something that was only read is acknowledged.
func (h *Host) confirmReads(ctx context.Context) error {
	if confirmer := h.abilities.Confirmer; confirmer != nil {
		return confirmer.Confirm(ctx)
	}
	return nil
}

// Verify reads all of a stored session: every frame, the sequence, the rules
// of the fold, and the caches against the log. It returns the number of events
// that it folded. It takes no lease and changes nothing. A torn last commit and
// a cache that fails its checksum are not faults, since a load mends both.
func (h *Host) Verify(ctx context.Context, id ID) (events int, err error) {
	if err := h.requireDurable("verify"); err != nil {
		return 0, err
	}
	return h.source.Verify(ctx, id)
}

// Prune drops a session's older turns from its view. The
// session keeps its pins, mode and ledger, and the model keeps its context. So
// a dropped turn stays in the store, and is served to nobody but the model, until
// a compaction has replaced it and the session is pruned again. Like Delete,
// Prune is refused while the session is loaded.
func (h *Host) Prune(ctx context.Context, id ID, o PruneOptions) (report PruneReport, err error) {
	err = h.sessions.whileClaimed(ctx, id, func() (err error) {
		report, err = h.source.Prune(ctx, id, o, h.now())
		return err
	})
	return report, err
}

// Repair copies all that is readable of a session into a new one, without its
// grants and queue, and leaves the original alone. Whatever was recorded in the lost
// events is not in the copy: a pin, a mode change, or the memory of a command id.
func (h *Host) Repair(ctx context.Context, id ID) (repaired *Repaired, err error) {
	if err := h.requireDurable("repair"); err != nil {
		return nil, err
	}
	command := NewID()
	err = h.sessions.whileClaimed(ctx, SessionFor(command), func() (err error) {
		repaired, err = h.source.Repair(ctx, id, command, h.env(nil))
		return err
	})
	return repaired, err
}

// ImportOption changes what [Host.Import] does.
type ImportOption uint8

// ContinueTurns leaves an imported session's unfinished turns for their pool to carry on. Use it
// only if the session that was exported will never run again, or the calls of those turns may run twice.
const ContinueTurns ImportOption = 1

// Import stores a session from what [View.Base] and [View.History] gave, whole or not at all, and leaves it unloaded. It checks
// each record as it takes it, and never replaces a session. It ends a running turn as failed, and withdraws the queued ones.
func (h *Host) Import(ctx context.Context, id ID, base *event.Checkpoint, records eventlog.Records, options ...ImportOption) error {
	if err := h.requireDurable("import"); err != nil {
		return err
	}
	return h.sessions.whileClaimed(ctx, id, func() error {
		return h.source.Import(ctx, id, base, records, slices.Contains(options, ContinueTurns), h.env(nil))
	})
}
