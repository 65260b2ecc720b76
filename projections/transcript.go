package projections

import "github.com/refold/refold/eventlog/event"

// Entry is one revision of an item, and the event that it comes from.
type Entry struct {
	event.Item
	Seq  event.Seq
	Time event.Time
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
	return Entry{*item, r.Seq, r.Time}, true
}

// Transcript orders items as they were opened, each at its latest revision. It
// holds only the items of the turn that is being read, since no other can change.
// The zero value is ready to use.
type Transcript struct {
	entries []Entry
	index   map[event.ID]int
}

// Apply folds the next record, and returns the entries that it makes final.
func (t *Transcript) Apply(r event.Record) []Entry {
	if _, ends := r.Event.(*event.TurnEnded); ends {
		return t.Flush()
	}
	entry, ok := EntryOf(r)
	if !ok {
		return nil
	}
	if i, seen := t.index[entry.ID]; seen {
		t.entries[i] = entry
		return nil
	}
	if t.index == nil {
		t.index = map[event.ID]int{}
	}
	t.index[entry.ID] = len(t.entries)
	t.entries = append(t.entries, entry)
	return nil
}

// Flush returns the entries that Apply has held back.
func (t *Transcript) Flush() []Entry {
	entries := t.entries
	t.entries = nil
	clear(t.index)
	return entries
}
