package stored

import (
	"context"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
)

// AnswerOf returns the last completed agent message of the turn that ended at a position. Unlike [View.Result], it reads no later turn.
func AnswerOf(ctx context.Context, v *View, turn event.ID, ended event.Seq) (string, error) {
	result, found := v.live.Recent.result(turn)
	if found {
		return result.Answer, nil
	}
	for record, err := range v.recordsBack(ctx, ended) {
		if err != nil {
			return "", err
		}
		if AddToResult(&result, record.Event, turn); result.Answer != "" || opensTurn(record.Event, turn) {
			break
		}
	}
	return result.Answer, nil
}

// keepingUndelivered returns cut, or an earlier one if that is needed to keep the turn of the first event that a sink is owed.
func (v *View) keepingUndelivered(ctx context.Context, cut *fold.State) (*fold.State, error) {
	first := v.state.FirstUndelivered()
	if first == 0 || cut.Header.Seq < first {
		return cut, nil
	}
	before, err := v.stateAt(ctx, fold.CutAfter(first-1))
	if err != nil {
		return nil, err
	}
	return v.stateAt(ctx, fold.CutAfter(before.LastIdleSeq))
}
