package host

import (
	"context"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/fold"
)

// Recall returns what a stored session has already answered to a command, with
// Replayed set, or the zero Ack if id is new to it. Another command under a used
// id is a [*Rejection], as it is for Submit. Recall admits nothing and does not
// load the session, so it starts no work.
func (h *Host) Recall(ctx context.Context, session, id ID, command Command) (ack Ack, err error) {
	if err := h.requireDurable("read"); err != nil {
		return Ack{}, err
	}
	intake, err := fold.NewIntake(id, command)
	if err != nil {
		return Ack{}, err
	}
	log, err := h.cfg.Store.Read(ctx, session)
	if err != nil {
		return Ack{}, h.reportCorruption(err)
	}
	err = retryAcrossPrunes(ctx, h.cfg.Store, session, log, func(log eventlog.Reader) error {
		r, err := replayLog(ctx, session, log, withLedger)
		if err == nil {
			ack, err = fold.Recall(r.state, intake)
		}
		return err
	})
	return ack, h.reportCorruption(err)
}
