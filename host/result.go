package host

import (
	"context"

	"github.com/refold/refold/eventlog/event"
)

// TurnResult is how a turn ended, and its last completed agent message.
type TurnResult struct {
	event.TurnEnded
	Answer string
}

// Result finds a turn that has ended, or returns a [*TurnNotFoundError].
func (v *View) Result(ctx context.Context, turn ID) (TurnResult, error) {
	var result TurnResult
	for e, err := range v.Before(ctx, Cursor{}) {
		if err != nil {
			return TurnResult{}, err
		}
		started, _ := e.Fact.(*event.TurnStarted)
		if result.note(e, turn); result.Answer != "" || started != nil && started.Turn == turn {
			break
		}
	}
	if result.Turn != turn {
		return TurnResult{}, &TurnNotFoundError{v.Session, turn}
	}
	return result, nil
}

func (r *TurnResult) note(e ViewEvent, turn ID) {
	switch fact := e.Fact.(type) {
	case *event.TurnEnded:
		if fact.Turn == turn {
			r.TurnEnded = *fact
		}
	case *event.ItemEnded:
		if fact.Turn == turn && fact.Type == event.AgentMessage && fact.Status == event.Completed {
			r.Answer = fact.Text
		}
	}
}
