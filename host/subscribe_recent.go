package host

import (
	"cmp"
	"context"
	"iter"
	"slices"

	"github.com/refold/refold/eventlog/event"
)

// maxRecentBytes bounds a session's recentEvents.
const maxRecentBytes = 64 << 10

// recentEvents is the end of a session's logged view, kept in memory while the
// session is in use. It lets a caller that subscribes or awaits just after its
// command be served without reading the log. The loop only appends to events
// and drops from its front, so a copy of the struct can be read anywhere.
type recentEvents struct {
	events []ViewEvent
	size   int
	// events is complete for the positions above after, up to and including through.
	after, through event.Seq
}

// rememberRecent keeps the logged view events of a batch that has just been stored.
// An ephemeral store is in memory already, and its budget does not count these.
func (s *Session) rememberRecent(b *batch) {
	if len(b.events) == 0 || !s.host.Durable() {
		return
	}
	head := s.state.Header.Seq
	if before := head - event.Seq(len(b.events)); before != s.recent.through {
		s.recent = recentEvents{after: before}
	}
	s.recent.through = head
	s.recent.add(b.updates)
}

func (r *recentEvents) add(updates []ViewEvent) {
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
	r.events = append([]ViewEvent(nil), r.events...)
}

// since returns the logged view events after a position, if all of them are here.
func (r recentEvents) since(seq event.Seq) (events []ViewEvent, complete bool) {
	if r.through == 0 || seq < r.after {
		return nil, false
	}
	first, _ := slices.BinarySearchFunc(r.events, seq+1, func(e ViewEvent, want event.Seq) int { return cmp.Compare(e.Cursor.Seq, want) })
	return r.events[first:], true
}

// moment is a session at one moment: its view, and its latest events if those are in memory.
type moment struct {
	view   *View
	recent recentEvents
}

// capture returns the session as it is now. If there is a queue, it is handed every event after that.
func (s *Session) capture(ctx context.Context, queue *eventQueue) (moment, error) {
	captured := make(chan moment, 1)
	err := s.onLoop(ctx, func() {
		if queue != nil {
			s.followers = append(s.followers, queue)
		}
		at := moment{view: s.view()}
		if s.recent.through == at.view.Seq {
			at.recent = s.recent
		}
		captured <- at
	})
	if err != nil {
		return moment{}, err
	}
	return <-captured, nil
}

// after is [View.After], from memory if that has all the events.
func (m moment) after(ctx context.Context, cursor Cursor) iter.Seq2[ViewEvent, error] {
	events, complete := m.recent.since(cursor.Seq)
	if !complete || m.view.check(cursor) != nil {
		return m.view.After(ctx, cursor)
	}
	return func(yield func(ViewEvent, error) bool) {
		for _, e := range events {
			if !yield(e, nil) {
				return
			}
		}
	}
}
