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
	Delta   uint32    // not zero if the place is among the deltas that follow the event at Seq

	// Text says how much of the messages that are open at this place comes before it.
	Text TextOffsets
}

// TextOffsets counts bytes of a session's open messages. At most one of each type is open at a time.
type TextOffsets struct{ Message, Reasoning uint32 }

// Of returns the count for a type of item, or nil if items of that type are not streamed.
func (o *TextOffsets) Of(itemType event.ItemType) *uint32 {
	switch itemType {
	case event.AgentMessage:
		return &o.Message
	case event.Reasoning:
		return &o.Reasoning
	}
	return nil
}

// Position returns the cursor without its text offsets.
func (c Cursor) Position() Cursor {
	c.Text = TextOffsets{}
	return c
}

// String returns the cursor as text that is safe in a URL or a header.
func (c Cursor) String() string {
	const longest = 83
	return string(c.Append(make([]byte, 0, longest)))
}

// Append adds to text what String returns.
func (c Cursor) Append(text []byte) []byte {
	text = append(text, "v1:"...)
	text = append(text, c.Session.String()...)
	text = appendHex(append(text, ':'), uint64(c.Seq), 16)
	if c.Delta > 0 {
		text = appendHex(append(text, '.'), uint64(c.Delta), 8)
	}
	// A hyphen sorts before a full stop, so offsets never move a cursor past a later delta's.
	if c.Text != (TextOffsets{}) {
		text = appendHex(append(text, '-'), uint64(c.Text.Message), 8)
		text = appendHex(append(text, '-'), uint64(c.Text.Reasoning), 8)
	}
	return text
}

// appendHex adds the last digits of n. Each token has a cursor, and package fmt takes several times as long.
func appendHex(text []byte, n uint64, digits int) []byte {
	for place := digits - 1; place >= 0; place-- {
		text = append(text, "0123456789abcdef"[n>>(4*place)&0xf])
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
	position, offsets, _ := strings.Cut(position, "-")
	seq, delta, _ := strings.Cut(position, ".")
	message, reasoning, _ := strings.Cut(offsets, "-")

	// A part that does not parse is left zero, and the text then fails the round trip.
	id, _ := event.ParseID(session)
	cursor := Cursor{
		Session: id, Seq: event.Seq(parseHex(seq)), Delta: uint32(parseHex(delta)),
		Text: TextOffsets{Message: uint32(parseHex(message)), Reasoning: uint32(parseHex(reasoning))},
	}
	if cursor.String() != text {
		return Cursor{}, &CursorError{text}
	}
	return cursor, nil
}

func parseHex(digits string) uint64 {
	n, _ := strconv.ParseUint(digits, 16, 64)
	return n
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
	return overhead + contentSize(e.Fact)
}

func contentSize(fact event.Event) int {
	switch fact := fact.(type) {
	case *event.ApprovalRequested:
		return len(fact.Call.Args)
	case *event.ApprovalResolved:
		return len(fact.Args) + len(fact.Feedback)
	case *event.PromptRequested:
		return len(fact.Call.Args)
	case *event.CallResolved:
		return len(fact.Call.Args) + len(fact.Result)
	case *event.Custom:
		return len(fact.Value)
	}
	entry, _ := EntryOf(event.Record{Event: fact})
	return entry.Size()
}
