package stored

import (
	"context"
	"iter"

	"github.com/refold/refold/eventlog/event"
)

// Spending is the tokens of one model call.
type Spending struct {
	Time  event.Time
	Model string
	Usage event.Usage
}

// Spendings yields the model calls that a session has made since a time, newest first. It leaves
// out those of its children, those that a fork has copied from its source, and those that were pruned.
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
			report, ok := record.Event.(*event.UsageReported)
			isOwnCall := ok && report.Child == event.ID{} && record.Time >= since
			if isOwnCall && !yield(Spending{record.Time, report.Model, report.Usage}, nil) {
				return
			}
			if record.Seq <= first || record.Time < since {
				return
			}
		}
	}
}

// UsageSinceCreation is [View.Usage] without what a fork has copied from its source.
func UsageSinceCreation(v *View) event.Usage {
	if creation := v.state.Creation; creation != nil {
		return v.state.Usage.Minus(creation.Usage)
	}
	return v.state.Usage
}
