package stored

import (
	"context"
	"iter"

	"github.com/refold/refold/eventlog/event"
)

// Spending is the tokens of one model call, or else the end of one turn.
type Spending struct {
	Time  event.Time
	Model string
	Usage event.Usage
	// Terminal is how the turn ended, or "" for a model call.
	Terminal event.Status
}

// Spendings yields the model calls and turns that a session has ended since a time, newest first.
// It leaves out those of its children, those that a fork has copied from its source, and those that were pruned.
func Spendings(ctx context.Context, v *View, since event.Time) iter.Seq2[Spending, error] {
	return func(yield func(Spending, error) bool) {
		first := v.Floor()
		if creation := v.state.Creation; creation != nil {
			first = max(first, creation.Header.Seq)
		}
		for record, err := range v.recordsBack(ctx, v.Seq) {
			if err != nil {
				yield(Spending{}, err)
				return
			}
			if spending, ok := spendingOf(record.Record); ok && record.Time >= since && !yield(spending, nil) {
				return
			}
			if record.Seq <= first || record.Time < since {
				return
			}
		}
	}
}

func spendingOf(record event.Record) (Spending, bool) {
	switch e := record.Event.(type) {
	case *event.UsageReported:
		return Spending{Time: record.Time, Model: e.Model, Usage: e.Usage}, e.Child == event.ID{}
	case *event.TurnEnded:
		return Spending{Time: record.Time, Terminal: e.Terminal}, true
	}
	return Spending{}, false
}

// UsageSinceCreation is [View.Usage] without what a fork has copied from its source.
func UsageSinceCreation(v *View) event.Usage {
	if creation := v.state.Creation; creation != nil {
		return v.state.Usage.Minus(creation.Usage)
	}
	return v.state.Usage
}
