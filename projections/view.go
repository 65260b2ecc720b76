// Package projections derives what people and models read from a session's
// events: the view, the transcript, the summary and the model's context. Like
// package fold it is pure.
package projections

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/refold/refold/eventlog/event"
)

// Cursor is a place in a session's view. It is a log position, so it stays
// valid across crashes, and its text sorts in the order of the view.
type Cursor struct {
	Session event.ID
	Seq     event.Seq // 0 is before the first event
	Delta   uint32    // counts the deltas streamed since the event at Seq
}

func (c Cursor) String() string {
	text := fmt.Sprintf("v1:%s:%016x", c.Session, uint64(c.Seq))
	if c.Delta > 0 {
		text += fmt.Sprintf(".%08x", c.Delta)
	}
	return text
}

// CursorError reports a cursor that this session never gave out.
type CursorError struct{ Text string }

func (e *CursorError) Error() string {
	return fmt.Sprintf("%.100q is not a cursor of this session: read again without one", e.Text)
}

// ParseCursor reads what String wrote.
func ParseCursor(text string) (Cursor, error) {
	session, position, _ := strings.Cut(strings.TrimPrefix(text, "v1:"), ":")
	logged, streamed, _ := strings.Cut(position, ".")
	// Whatever fails to parse also fails the round trip.
	id, _ := event.ParseID(session)
	seq, _ := strconv.ParseUint(logged, 16, 64)
	delta, _ := strconv.ParseUint(streamed, 16, 32)
	if c := (Cursor{id, event.Seq(seq), uint32(delta)}); c.String() == text {
		return c, nil
	}
	return Cursor{}, &CursorError{text}
}

// ViewEvent is one entry of a session's view: a logged Fact, or a Delta.
type ViewEvent struct {
	Cursor Cursor
	Time   event.Time
	Fact   event.Event // shared, so do not change it
	Delta  *Delta
}

// Delta is text streamed into an open item. Deltas are not logged; the item's end holds all of its text.
type Delta struct {
	Item   event.ID
	Type   event.ItemType
	Offset int // bytes streamed before it
	Text   string
}

// View returns the view event of a record, if it has one.
func View(session event.ID, r event.Record) (ViewEvent, bool) {
	return ViewEvent{Cursor: Cursor{Session: session, Seq: r.Seq}, Time: r.Time, Fact: r.Event}, r.Event.Kind().Visible()
}

// Size estimates the bytes of memory that the event keeps alive.
func (e ViewEvent) Size() int {
	const overhead = 256
	if e.Delta != nil {
		return overhead + len(e.Delta.Text)
	}
	if request, ok := e.Fact.(*event.ApprovalRequested); ok {
		return overhead + len(request.Call.Args)
	}
	entry, _ := EntryOf(event.Record{Event: e.Fact})
	return overhead + entry.Size()
}
