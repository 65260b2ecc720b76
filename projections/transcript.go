package projections

import (
	"slices"

	"github.com/refold/refold/eventlog/event"
)

// Entry is one revision of an item, and the event that it comes from.
type Entry struct {
	event.Item
	Seq  event.Seq
	Time event.Time
	// Fact is set, and Item is not, for an event of one of a transcript's [Transcript.Also] kinds.
	Fact event.Event
}

// EntryOf returns the entry that a record holds, if it is about an item.
func EntryOf(r event.Record) (Entry, bool) {
	var item *event.Item
	switch e := r.Event.(type) {
	case *event.ItemStarted:
		item = (*event.Item)(e)
	case *event.ItemEnded:
		item = (*event.Item)(e)
	case *event.ItemUpdated:
		item = (*event.Item)(e)
	default:
		return Entry{}, false
	}
	return Entry{Item: *item, Seq: r.Seq, Time: r.Time}, true
}

// Transcript orders items as they were opened, each at its latest revision. It
// holds an item back only while that item, or one before it, can still change.
// The zero value is ready to use.
type Transcript struct {
	// Also holds the kinds of event that are no items, and that are wanted in their places among them.
	Also []event.Kind

	held         []Entry
	released     int              // entries that came before held
	index        map[event.ID]int // of each held entry, counting the released ones
	turnHasReply bool             // the turn has a reply or a call, so its prompt cannot be retracted
}

// Apply folds the next record, and returns the entries that it makes final.
func (t *Transcript) Apply(r event.Record) []Entry {
	if _, ends := r.Event.(*event.TurnEnded); ends {
		return t.Flush()
	}
	entry, ok := EntryOf(r)
	switch {
	case ok:
		t.hold(entry)
	case slices.Contains(t.Also, r.Event.Kind()):
		t.held = append(t.held, Entry{Seq: r.Seq, Time: r.Time, Fact: r.Event})
	default:
		return nil
	}
	t.turnHasReply = t.turnHasReply || entry.Type == event.AgentMessage || entry.Type == event.ToolCall
	if !t.turnHasReply {
		return nil
	}
	final := 0
	for final < len(t.held) && t.held[final].Status != event.InProgress {
		final++
	}
	return t.release(final)
}

func (t *Transcript) hold(entry Entry) {
	if i, seen := t.index[entry.ID]; seen {
		t.held[i-t.released] = entry
		return
	}
	if t.index == nil {
		t.index = map[event.ID]int{}
	}
	t.index[entry.ID] = t.released + len(t.held)
	t.held = append(t.held, entry)
}

// release returns the first n held entries, and forgets them.
func (t *Transcript) release(n int) []Entry {
	entries := t.held[:n:n]
	for _, entry := range entries {
		delete(t.index, entry.ID)
	}
	t.held = t.held[n:]
	t.released += n
	return entries
}

// Flush returns the entries that Apply has held back.
func (t *Transcript) Flush() []Entry {
	t.turnHasReply = false
	return t.release(len(t.held))
}
