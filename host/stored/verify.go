package stored

import (
	"bytes"
	"context"
	"fmt"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/codec"
	"github.com/refold/refold/eventlog/event"
)

// CacheError reports a cache that passes its checksum and still disagrees with the log.
type CacheError struct {
	Session event.ID
	Kind    eventlog.CacheKind
}

func (e *CacheError) Error() string {
	return fmt.Sprintf("the %s cache of session %s disagrees with its log: delete the session's .cache files, which are rebuilt", e.Kind, e.Session)
}

// Verify reads all of a session and checks it, and returns the number of events that it folded.
func (s *Source) Verify(ctx context.Context, id event.ID) (events int, err error) {
	err = s.acrossPrunes(ctx, id, nil, func(log eventlog.Reader) (err error) {
		events, err = verify(ctx, id, log)
		return err
	})
	return events, err
}

func verify(ctx context.Context, id event.ID, log eventlog.Reader) (int, error) {
	floor, err := log.Floor(ctx)
	if err != nil {
		return 0, err
	}
	// A pruned log may still store events from before its checkpoint. The fold skips those, so they are read here.
	if floor > 1 {
		for _, err := range eventlog.Forward(ctx, id, log, floor, log.Head()) {
			if err != nil {
				return 0, err
			}
		}
	}
	full, err := replayAll(ctx, id, log, floor)
	if err != nil {
		return 0, err
	}
	if cached := restore(ctx, log, withLedger); cached != nil {
		err := cached.foldTail(ctx, id, log, floor)
		if overtakenByPrune(err) || ctx.Err() != nil {
			return 0, err
		}
		if err != nil || !bytes.Equal(cached.state.Snapshot().EncodeWhole(), full.state.Snapshot().EncodeWhole()) {
			return 0, &CacheError{id, eventlog.StateCache}
		}
	}
	if header, ok := cachedHeader(ctx, id, log); ok && !bytes.Equal(codec.Marshal(&header), codec.Marshal(&full.state.Header)) {
		return 0, &CacheError{id, eventlog.SummaryCache}
	}
	return full.events, nil
}
