package stored

import (
	"cmp"
	"slices"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/projections"
)

// maxRecentBytes bounds a session's [Recent] events.
const maxRecentBytes = 64 << 10

// Recent is the end of a session's logged view, kept in memory while the
// session is in use. It lets a caller that subscribes or awaits just after its
// command be served without reading the log. The loop only appends to events
// and drops from its front, so a copy of the struct can be read anywhere.
type Recent struct {
	events []projections.ViewEvent
	size   int
	// events is complete for the positions above after, up to and including through.
	after, through event.Seq
}

// Add takes the view events of a commit, which holds the positions above after, up to and including through.
func (r *Recent) Add(updates []projections.ViewEvent, after, through event.Seq) {
	if after != r.through {
		*r = Recent{after: after}
	}
	r.through = through
	for _, update := range updates {
		if update.Fact != nil {
			r.events = append(r.events, update)
			r.size += update.Size()
		}
	}
	if r.size <= maxRecentBytes {
		return
	}
	for r.size > maxRecentBytes/2 {
		r.size -= r.events[0].Size()
		r.after = r.events[0].Cursor.Seq
		r.events = r.events[1:]
	}
	// The old array would keep the dropped events alive.
	r.events = append([]projections.ViewEvent(nil), r.events...)
}

// since returns the logged view events after a position, if all of them are here.
func (r Recent) since(seq event.Seq) (events []projections.ViewEvent, complete bool) {
	if r.through == 0 || seq < r.after {
		return nil, false
	}
	first, _ := slices.BinarySearchFunc(r.events, seq+1, func(e projections.ViewEvent, want event.Seq) int { return cmp.Compare(e.Cursor.Seq, want) })
	return r.events[first:], true
}
