package projections

import (
	"unicode/utf8"

	"github.com/refold/refold/eventlog/event"
)

// Progress is how far one reader has come through a session's view. Its events
// may come from the log, from the session's writer, or from both in turn. Progress
// drops the text that the reader already has and supplies the text that it missed,
// so that the deltas of a message add up to its text.
type Progress struct {
	// Cursor is that of the last event that the reader was given.
	Cursor Cursor

	// The messages that are open at Cursor, as far as they are known.
	message, reasoning event.ID
}

func (p *Progress) openItem(itemType event.ItemType) *event.ID {
	if itemType == event.Reasoning {
		return &p.reasoning
	}
	return &p.message
}

// Open says that a message is open at the cursor. It is needed for one that started before the reader did.
func (p *Progress) Open(item event.ID, itemType event.ItemType) { *p.openItem(itemType) = item }

// Advance appends to events what the reader is to be given for e, and moves past it. That is
// nothing if the reader has e already, and two events if e ends a message that it lacks part of.
func (p *Progress) Advance(events []ViewEvent, e ViewEvent) []ViewEvent {
	if e.Delta != nil {
		return p.advanceText(events, e)
	}
	if e.Cursor.Seq <= p.Cursor.Seq {
		return events
	}
	switch item := e.Fact.(type) {
	case *event.ItemStarted:
		if offset := p.Cursor.Text.Of(item.Type); offset != nil {
			*offset = 0
			p.Open(item.ID, item.Type)
		}
	case *event.ItemEnded:
		if offset := p.Cursor.Text.Of(item.Type); offset != nil {
			p.Open(item.ID, item.Type)
			events = p.advanceText(events, ViewEvent{Time: e.Time, Delta: &Delta{Item: item.ID, Type: item.Type, Text: item.Text}})
			*offset = 0
			p.Open(event.ID{}, item.Type)
		}
	}
	p.Cursor.Seq = e.Cursor.Seq
	p.Cursor.Delta = 0
	e.Cursor = p.Cursor
	return append(events, e)
}

// advanceText appends the part of a delta that continues what the reader has.
// A delta that comes after a hole is dropped, and its text comes with the message's end.
func (p *Progress) advanceText(events []ViewEvent, e ViewEvent) []ViewEvent {
	delta := e.Delta
	offset := p.Cursor.Text.Of(delta.Type)
	if offset == nil || delta.Item != *p.openItem(delta.Type) {
		return events
	}
	known := int(*offset) - delta.Offset
	// Only a cursor that was made by hand can point inside a character.
	for known >= 0 && known < len(delta.Text) && !utf8.RuneStart(delta.Text[known]) {
		known++
	}
	if known < 0 || known >= len(delta.Text) {
		return events
	}
	if known > 0 {
		e.Delta = &Delta{Item: delta.Item, Type: delta.Type, Offset: delta.Offset + known, Text: delta.Text[known:]}
	}
	*offset = uint32(delta.Offset + len(delta.Text))
	p.Cursor.Delta = max(p.Cursor.Delta, 1)
	if e.Cursor.Seq == p.Cursor.Seq {
		p.Cursor.Delta = max(p.Cursor.Delta, e.Cursor.Delta)
	}
	e.Cursor = p.Cursor
	return append(events, e)
}
