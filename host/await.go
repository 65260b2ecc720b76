package host

import (
	"context"
	"slices"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
)

// Await waits for a turn to end, or finds its end in the log. The turn is an
// [Ack]'s Subject; if that ack was [Compact]'s, Await waits for the compaction, and
// its summary is the answer. A turn that is unknown or was unqueued is a [*TurnNotFoundError].
//
// The session may be loaded here, elsewhere or nowhere, and may move. If the turn
// can go on and has no host, this host loads the session. A parked session may still unload.
func (h *Host) Await(ctx context.Context, session, turn ID) (TurnResult, error) {
	capture := func() (moment, error) {
		if s := h.loaded(session); s != nil {
			at, err := s.capture(ctx, nil)
			if !leftThisHost(err) && !is[*AppendError](err) {
				return at, err
			}
		}
		view, err := h.readStored(ctx, session)
		return moment{view: view}, err
	}
	return h.awaitTurn(ctx, turn, capture, func(sub *subscription) error { return sub.followByID(ctx) })
}

// Await is [Host.Await] for as long as the session stays loaded. It keeps the session from unloading for idleness.
func (s *Session) Await(ctx context.Context, turn ID) (TurnResult, error) {
	capture := func() (moment, error) { return s.capture(ctx, nil) }
	return s.host.awaitTurn(ctx, turn, capture, func(sub *subscription) error { return sub.followSession(ctx, s) })
}

// awaitTurn returns a turn's result. capture gives the session as it is now. If the
// turn has not ended by then, follow runs a subscription, which stops at the turn's end.
func (h *Host) awaitTurn(ctx context.Context, turn ID, capture func() (moment, error), follow func(*subscription) error) (TurnResult, error) {
	if turn == (ID{}) {
		return TurnResult{}, &fold.InvalidError{Field: "the turn to await", Problem: "is the zero id: pass the Subject of the ack of a StartTurn or a Compact"}
	}
	at, err := capture()
	if err != nil {
		return TurnResult{}, err
	}
	if !at.view.Unfinished(turn) && !at.view.state.CompactionUnfinished(turn) {
		return at.result(ctx, turn)
	}

	var result TurnResult
	unqueued := false
	sub := h.newSubscription(at.view.Session, at.view.LastIdle(), func(e ViewEvent, _ error) bool {
		if withdrawn, ok := e.Fact.(*event.TurnUnqueued); ok && withdrawn.Turn == turn {
			unqueued = true
		}
		result.takeFrom(e, turn)
		return !unqueued && result.Turn != turn
	})
	sub.awaiting = true
	err = follow(sub)
	switch {
	case result.Turn == turn:
		return result, nil
	case unqueued:
		return TurnResult{}, &TurnNotFoundError{at.view.Session, turn}
	}
	return TurnResult{}, err
}

// bearsOnResult reports whether an event can end a wait for a turn, or give the turn its answer.
func bearsOnResult(e ViewEvent) bool {
	switch fact := e.Fact.(type) {
	case *event.TurnEnded, *event.TurnUnqueued:
		return true
	case *event.ItemEnded:
		return fact.Type == event.AgentMessage || fact.Type == event.Compaction
	}
	return false
}

// result is [View.Result], from memory if that has enough of the turn.
func (m moment) result(ctx context.Context, turn ID) (TurnResult, error) {
	var result TurnResult
	for _, e := range slices.Backward(m.recent.events) {
		result.takeFrom(e, turn)
		started, _ := e.Fact.(*event.TurnStarted)
		reachedStart := started != nil && started.Turn == turn
		if result.Turn == turn && (result.Answer != "" || reachedStart) {
			return result, nil
		}
	}
	return m.view.Result(ctx, turn)
}
