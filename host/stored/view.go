package stored

import (
	"context"
	"errors"
	"iter"
	"slices"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/projections"
)

// View is a session at one moment. It holds no lease and needs no closing. Its
// methods read the log up to that moment, and return a [*TruncatedError] for
// events that have been evicted or pruned.
type View struct {
	projections.Summary
	// Cursor is the end of the view: a follower that attaches here sees all that comes after.
	Cursor projections.Cursor

	state    *fold.State
	source   *Source
	log      eventlog.Reader
	commands *fold.Commands // nil if the session was not loaded
	live     Live
	unlogged []event.Event // what the next load will write about a crash
}

// StateOf returns the folded state behind a view, without its ledger. Do not change it. It is for the engine: its shape is not stable.
func StateOf(v *View) *fold.State { return v.state }

// Live is what a host knows of a session beside its log.
type Live struct {
	Drafts map[event.ID]string // the text streamed into each open message
	Deltas uint32              // streamed since the last view event
	Recent Recent
}

func (v *View) setLive(live Live) {
	if live.Recent.through != v.Seq {
		live.Recent = Recent{}
	}
	v.live = live
	v.Cursor = v.Head()
	v.Cursor.Delta = live.Deltas
	for _, draft := range v.Drafts() {
		*v.Cursor.Text.Of(draft.Type) = uint32(len(draft.Text))
	}
}

// Drafts returns each open message, with the text that has been streamed into it as far as this host knows.
func (v *View) Drafts() (drafts []projections.Delta) {
	if v.state.Turn == nil {
		return nil
	}
	for _, message := range v.state.Turn.Messages {
		drafts = append(drafts, projections.Delta{Item: message.ID, Type: message.Type, Text: v.live.Drafts[message.ID]})
	}
	return drafts
}

// AsCreated returns the session as the start or fork that made it left it.
func (v *View) AsCreated() *View {
	creation := v.state.Creation
	summary := projections.Summary{Header: creation.Header, Activity: projections.Activity{Status: projections.Idle}, Location: v.Location}
	state := &fold.State{Header: creation.Header, Creation: creation, Effort: creation.Effort, Usage: creation.Usage}
	state.Floor = v.state.Floor
	state.Kept = v.state.Kept
	state.Checkpoint = v.state.Checkpoint
	return &View{Summary: summary, Cursor: summary.Head(), state: state, source: v.source, log: v.log}
}

// Earliest returns the cursor after which everything is kept. Its Seq is 0 if the session is whole.
func (v *View) Earliest(ctx context.Context) (projections.Cursor, error) {
	floor, err := v.log.Floor(ctx)
	return projections.Cursor{Session: v.Session, Seq: max(1, floor, v.state.Floor) - 1}, v.typedError(err)
}

// typedError turns the store's error for events that are gone into one with a cursor, and reports corruption to the monitor.
func (v *View) typedError(err error) error {
	if truncated, ok := errors.AsType[*eventlog.TruncatedError](err); ok {
		return &TruncatedError{projections.Cursor{Session: v.Session, Seq: max(truncated.Floor, v.state.Floor) - 1}}
	}
	return v.source.reportCorruption(err)
}

// Records yields the raw events from position from on, those that are not in the view too.
func (v *View) Records(ctx context.Context, from event.Seq) eventlog.Records {
	return v.records(ctx, max(1, from), v.Seq)
}

// RecordsBack yields the raw events from position from down to the oldest that is kept.
func (v *View) RecordsBack(ctx context.Context, from event.Seq) eventlog.Records {
	return v.recordsBack(ctx, min(from, v.Seq))
}

// Unlogged returns the events with which the next load will record a crash. They follow the last record, and the summary already shows them.
func (v *View) Unlogged() []event.Event { return slices.Clone(v.unlogged) }

func (v *View) records(ctx context.Context, from, to event.Seq) eventlog.Records {
	return func(yield func(eventlog.Record, error) bool) {
		if from <= to && from < v.state.Floor {
			yield(eventlog.Record{}, v.typedError(&eventlog.TruncatedError{}))
			return
		}
		for record, err := range eventlog.Forward(ctx, v.Session, v.log, from, to) {
			if err != nil {
				err = v.typedError(err)
			}
			if !yield(record, err) {
				return
			}
		}
	}
}

// Record returns the event at one position.
func (v *View) Record(ctx context.Context, seq event.Seq) (eventlog.Record, error) {
	for record, err := range v.records(ctx, max(1, seq), min(seq, v.Seq)) {
		return record, err
	}
	return eventlog.Record{}, &projections.CursorError{Text: projections.Cursor{Session: v.Session, Seq: seq}.String()}
}

// check refuses a cursor that this view could not have given out.
func (v *View) check(c projections.Cursor) error {
	if c != (projections.Cursor{}) && (c.Session != v.Session || c.Seq > v.Seq) {
		return &projections.CursorError{Text: c.String()}
	}
	return nil
}

// After yields the logged view events after a cursor, oldest first. The zero cursor is the beginning.
func (v *View) After(ctx context.Context, cursor projections.Cursor) iter.Seq2[projections.ViewEvent, error] {
	if events, complete := v.live.Recent.since(cursor.Seq); complete && v.check(cursor) == nil {
		return func(yield func(projections.ViewEvent, error) bool) {
			for _, e := range events {
				if !yield(e, nil) {
					return
				}
			}
		}
	}
	return v.viewEvents(cursor, v.records(ctx, cursor.Seq+1, v.Viewed))
}

// Before yields the logged view events before a cursor, newest first. The zero cursor is the end.
func (v *View) Before(ctx context.Context, cursor projections.Cursor) iter.Seq2[projections.ViewEvent, error] {
	from := v.Viewed
	if cursor != (projections.Cursor{}) {
		from = min(from, cursor.Seq)
		// A delta's cursor lies after the event at its Seq. Any other is that event's own, which is left out.
		if cursor.Delta == 0 && from == cursor.Seq && from > 0 {
			from--
		}
	}
	return v.viewEvents(cursor, v.recordsBack(ctx, from))
}

// recordsBack yields the raw events from position from down to the floor.
func (v *View) recordsBack(ctx context.Context, from event.Seq) eventlog.Records {
	return func(yield func(eventlog.Record, error) bool) {
		for record, err := range eventlog.Backward(ctx, v.Session, v.log, from) {
			if err == nil && record.Seq < v.state.Floor {
				err = &eventlog.TruncatedError{}
			}
			if !yield(record, v.typedError(err)) || err != nil {
				return
			}
		}
	}
}

// viewEvents yields those of records that appear in the view, unless cursor is not valid.
func (v *View) viewEvents(cursor projections.Cursor, records eventlog.Records) iter.Seq2[projections.ViewEvent, error] {
	return func(yield func(projections.ViewEvent, error) bool) {
		if err := v.check(cursor); err != nil {
			yield(projections.ViewEvent{}, err)
			return
		}
		for record, err := range records {
			if err != nil {
				yield(projections.ViewEvent{}, err)
				return
			}
			if e, ok := projections.View(v.Session, record.Record); ok && !yield(e, nil) {
				return
			}
		}
	}
}

// Transcript yields the items after a cursor, in the order they were opened and
// each at its latest revision. A message in progress has the text streamed so far.
// Events of the kinds in also are yielded among them, each as an entry with only a Fact.
func (v *View) Transcript(ctx context.Context, after projections.Cursor, also ...event.Kind) iter.Seq2[projections.Entry, error] {
	return func(yield func(projections.Entry, error) bool) {
		transcript := projections.Transcript{Also: also}
		emit := func(entries []projections.Entry) bool {
			for _, entry := range entries {
				if entry.Status == event.InProgress && entry.Type != event.ToolCall {
					entry.Text = v.live.Drafts[entry.ID]
				}
				if !yield(entry, nil) {
					return false
				}
			}
			return true
		}
		for e, err := range v.After(ctx, after) {
			if err != nil {
				yield(projections.Entry{}, err)
				return
			}
			if !emit(transcript.Apply(event.Record{Seq: e.Cursor.Seq, Time: e.Time, Event: e.Fact})) {
				return
			}
		}
		for _, e := range v.unlogged {
			if !emit(transcript.Apply(event.Record{Time: v.Updated, Event: e})) {
				return
			}
		}
		emit(transcript.Flush())
	}
}
