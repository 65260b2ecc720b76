package host

import (
	"context"
	"iter"
	"slices"
	"sync"

	"github.com/refold/refold/projections"
)

// maxBacklogBytes is how far a subscriber may fall behind before it goes back to the log.
const maxBacklogBytes = 16 << 20

// Subscribe yields the view events after a cursor, first from the log and then
// live. The zero cursor is the beginning. It ends with an error when ctx ends
// or the session closes.
//
// A slow subscriber never holds the session up and never misses a logged event.
// It may miss deltas: for a message that is still open it gets one delta from
// offset 0 with all the text so far.
func (s *Session) Subscribe(ctx context.Context, after Cursor) iter.Seq2[ViewEvent, error] {
	return func(yield func(ViewEvent, error) bool) {
		cursor, stopped := after, false
		pass := func(e ViewEvent) bool {
			cursor, stopped = e.Cursor, !yield(e, nil)
			return !stopped
		}
		for !stopped {
			if err := s.subscribe(ctx, cursor, pass); err != nil {
				yield(ViewEvent{}, err)
				return
			}
		}
	}
}

// subscribe passes events on until pass refuses one or the backlog overflows.
func (s *Session) subscribe(ctx context.Context, after Cursor, pass func(ViewEvent) bool) error {
	b := &backlog{wake: make(chan struct{}, 1)}
	var view *View
	if err := s.Follow(b, func(v *View) { view = v }); err != nil {
		return err
	}
	defer s.Unfollow(b)
	for e, err := range view.After(ctx, after) {
		if err != nil || !pass(e) {
			return err
		}
	}
	if turn := view.state.Turn; turn != nil {
		for _, message := range turn.Messages {
			delta := &projections.Delta{Item: message.ID, Type: message.Type, Text: view.drafts[message.ID]}
			if delta.Text != "" && after != view.Cursor && !pass(ViewEvent{Cursor: view.Cursor, Time: view.Updated, Delta: delta}) {
				return nil
			}
		}
	}
	for {
		select {
		case <-b.wake:
		case <-ctx.Done():
			return ctx.Err()
		}
		events, overflowed, closed := b.take()
		if slices.ContainsFunc(events, func(e ViewEvent) bool { return !pass(e) }) || overflowed {
			return nil
		}
		if closed != nil {
			return closed
		}
	}
}

// backlog is a follower that queues events for a subscriber, up to a limit.
type backlog struct {
	wake chan struct{}

	mu         sync.Mutex
	events     []ViewEvent
	size       int
	overflowed bool
	closed     error
}

func (b *backlog) Observe(e ViewEvent) {
	b.mu.Lock()
	if b.overflowed = b.overflowed || b.size > maxBacklogBytes; !b.overflowed {
		b.events, b.size = append(b.events, e), b.size+e.Size()
	}
	b.mu.Unlock()
	b.signal()
}

func (b *backlog) Closed(cause error) {
	b.mu.Lock()
	b.closed = cause
	b.mu.Unlock()
	b.signal()
}

func (b *backlog) signal() {
	select {
	case b.wake <- struct{}{}:
	default:
	}
}

func (b *backlog) take() (events []ViewEvent, overflowed bool, closed error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	events, b.events, b.size = b.events, nil, 0
	return events, b.overflowed, b.closed
}
