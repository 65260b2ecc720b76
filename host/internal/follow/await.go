package follow

import (
	"context"
	"errors"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/host/stored"
	"github.com/refold/refold/projections"
)

// Await waits for a turn or a compaction to end, or finds its end in the log.
func (s Session) Await(ctx context.Context, turn event.ID) (stored.TurnResult, error) {
	if turn == (event.ID{}) {
		return stored.TurnResult{}, &fold.InvalidError{Field: "the turn to await", Problem: "is the zero id: pass the Subject of the ack of a StartTurn or a Compact"}
	}
	a := &awaiter{turn: turn}
	if err := s.follow(ctx, bearsOnResult, a.catchUp, a.take); err != nil {
		return stored.TurnResult{}, err
	}
	return a.result, nil
}

// bearsOnResult reports whether an event can end a wait for a turn, or give the turn its answer.
func bearsOnResult(e projections.ViewEvent) bool {
	switch fact := e.Fact.(type) {
	case *event.TurnEnded, *event.TurnUnqueued:
		return true
	case *event.ItemEnded:
		return fact.Type == event.AgentMessage || fact.Type == event.Compaction
	}
	return false
}

// awaiter collects one turn's result.
type awaiter struct {
	turn   event.ID
	view   *stored.View // at the last attachment
	result stored.TurnResult
}

func (a *awaiter) catchUp(ctx context.Context, view *stored.View) (err error) {
	a.view, a.result = view, stored.TurnResult{}
	if view.Unfinished(a.turn) || stored.StateOf(view).CompactionUnfinished(a.turn) {
		return nil
	}
	if a.result, err = view.Result(ctx, a.turn); err != nil {
		return err
	}
	return errStopped
}

func (a *awaiter) take(ctx context.Context, e projections.ViewEvent) error {
	if withdrawn, ok := e.Fact.(*event.TurnUnqueued); ok && withdrawn.Turn == a.turn {
		return &stored.TurnNotFoundError{Session: a.view.Session, Turn: a.turn}
	}
	stored.AddToResult(&a.result, e.Fact, a.turn)
	switch {
	case a.result.Turn != a.turn:
		return nil
	case a.result.Answer == "":
		return a.takeEarlierAnswer(ctx)
	}
	return errStopped
}

// takeEarlierAnswer finds the last message that the turn gave before the attachment. Few turns end with none after it, so most waits read no event.
func (a *awaiter) takeEarlierAnswer(ctx context.Context) error {
	for e, err := range a.view.After(ctx, a.view.LastIdle()) {
		if _, evicted := errors.AsType[*stored.TruncatedError](err); evicted {
			break
		}
		if err != nil {
			return err
		}
		stored.AddToResult(&a.result, e.Fact, a.turn)
	}
	return errStopped
}
