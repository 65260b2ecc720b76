package stored

import (
	"context"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/projections"
)

// HasItem reports whether the view serves an item that accept takes. It decodes only the commits that mayHold takes.
func HasItem(ctx context.Context, v *View, mayHold func(payload []byte) bool, accept func(*event.Item) bool) (bool, error) {
	earliest, err := v.Earliest(ctx)
	if err != nil {
		return false, err
	}
	commits := func(yield func(eventlog.Commit, error) bool) {
		for commit, err := range v.log.Forward(ctx, earliest.Seq+1) {
			if err == nil && !mayHold(commit.Payload) {
				continue
			}
			if !yield(commit, err) {
				return
			}
		}
	}
	for record, err := range eventlog.Decode(v.Session, commits) {
		if err != nil {
			return false, v.typedError(err)
		}
		entry, isItem := projections.EntryOf(record.Record)
		if isItem && record.Seq > earliest.Seq && accept(&entry.Item) {
			return true, nil
		}
	}
	return false, nil
}
