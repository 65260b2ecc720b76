package stored

import (
	"context"
	"slices"

	"github.com/refold/refold/eventlog/event"
)

// TurnResult is how a turn ended, and its last completed agent message.
type TurnResult struct {
	event.TurnEnded
	Answer string
}

// Result finds a turn that has ended, or returns a [*TurnNotFoundError]. It
// reads the log back to that turn, and not at all for one that was never admitted.
// Given the id of a compaction's command, it returns how that ended, with the summary as the answer.
func (v *View) Result(ctx context.Context, turn event.ID) (TurnResult, error) {
	if result, found := v.live.Recent.result(turn); found {
		return result, nil
	}
	ended, err := v.mayHaveEnded(ctx, turn)
	if err != nil {
		return TurnResult{}, err
	}
	if !ended {
		return TurnResult{}, &TurnNotFoundError{v.Session, turn}
	}
	var result TurnResult
	for _, e := range slices.Backward(v.unlogged) {
		AddToResult(&result, e, turn)
	}
	for record, err := range v.recordsBack(ctx, v.Seq) {
		if err != nil {
			return TurnResult{}, err
		}
		AddToResult(&result, record.Event, turn)
		if result.Answer != "" || opensTurn(record.Event, turn) {
			break
		}
	}
	if result.Turn != turn {
		return TurnResult{}, &TurnNotFoundError{v.Session, turn}
	}
	return result, nil
}

// result returns a turn's result, if enough of the turn is among the events.
func (r Recent) result(turn event.ID) (result TurnResult, found bool) {
	for _, e := range slices.Backward(r.events) {
		AddToResult(&result, e.Fact, turn)
		if result.Turn == turn && turn != (event.ID{}) && (result.Answer != "" || opensTurn(e.Fact, turn)) {
			return result, true
		}
	}
	return TurnResult{}, false
}

// mayHaveEnded asks the state and the ledger. A turn has the id of the command that submitted it.
func (v *View) mayHaveEnded(ctx context.Context, turn event.ID) (bool, error) {
	switch {
	case v.LastTurn != nil && v.LastTurn.Turn == turn:
		return true, nil
	case v.LastTurn == nil || v.Unfinished(turn):
		return false, nil
	case v.commands != nil:
		return v.commands.Has(turn), nil
	}
	r, err := replayLog(ctx, v.Session, v.log, withLedger)
	if err != nil {
		return false, v.typedError(err)
	}
	return r.state.Ledger.Commands().Has(turn), nil
}

// opensTurn reports whether no event before e can be part of the turn's result.
func opensTurn(e event.Event, turn event.ID) bool {
	switch e := e.(type) {
	case *event.TurnStarted:
		return e.Turn == turn
	case *event.CommandReceived:
		return e.Command == turn
	}
	return false
}

// AddToResult takes from e what it adds to a turn's result.
func AddToResult(r *TurnResult, e event.Event, turn event.ID) {
	switch fact := e.(type) {
	case *event.TurnEnded:
		if fact.Turn == turn {
			r.TurnEnded = *fact
		}
	case *event.ItemEnded:
		if fact.Turn == turn && fact.Type == event.AgentMessage && fact.Status == event.Completed {
			r.Answer = fact.Text
		}
		if fact.Type == event.Compaction && fact.Command == turn {
			r.TurnEnded = event.TurnEnded{Turn: turn, Terminal: fact.Status, Reason: fact.Failure}
			r.Answer = fact.Text
		}
	}
}
