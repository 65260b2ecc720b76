package stored

import (
	"context"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/event"
)

// Tail is how far a log that another host may be writing has been folded. It never changes.
type Tail struct {
	view *View
	// time is that of the last event. It tells that event from the one at the same position in a later session under the same id.
	time event.Time
}

// Tail folds a session's log as it is now.
func (s *Source) Tail(ctx context.Context, id event.ID) (Tail, error) {
	view, err := s.Read(ctx, id)
	if err != nil {
		return Tail{}, err
	}
	last, err := view.Record(ctx, view.Seq)
	return Tail{view, last.Time}, err
}

// Logged returns the session as far as it has been folded.
func (t Tail) Logged() *View { return t.view }

// View is Logged, with the text that has been streamed into the open messages.
func (t Tail) View(live Live) *View {
	v := *t.view
	v.setLive(live)
	return &v
}

// Next returns the tail at the log's present head, and the records that lead there.
func (t Tail) Next(ctx context.Context) (Tail, []event.Record, error) {
	v := t.view
	log, err := v.source.Store.Read(ctx, v.Session)
	switch {
	case err != nil:
		return t, nil, v.typedError(err)
	case log.Head() == v.Seq:
		return t, nil, nil
	case log.Head() < v.Seq:
		return t, nil, &eventlog.NotFoundError{Session: v.Session} // It was deleted, and its id used again.
	}
	floor, err := log.Floor(ctx)
	if err != nil {
		return t, nil, v.typedError(err)
	}
	from := v.Seq
	if floor > from {
		from++ // A prune has freed that event, so it cannot be compared.
	}

	state := v.state.Copy()
	var records []event.Record
	for record, err := range eventlog.Forward(ctx, v.Session, log, from, log.Head()) {
		switch {
		case err != nil:
			return t, nil, v.typedError(err)
		case record.Seq == v.Seq && record.Time != t.time:
			return t, nil, &eventlog.NotFoundError{Session: v.Session}
		case record.Seq == v.Seq:
			continue
		}
		if err := apply(state, record); err != nil {
			return t, nil, v.typedError(&eventlog.CorruptError{Session: v.Session, Origin: record.Origin, Cause: err})
		}
		records = append(records, record.Record)
	}
	if len(records) == 0 {
		return t, nil, nil
	}
	return Tail{v.source.storedView(state, log), records[len(records)-1].Time}, records, nil
}
