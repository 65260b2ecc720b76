package host

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/refold/refold/host/internal/backlog"
)

// maxQueuedBytes is how far one subscriber may fall behind before it goes back to the log.
const maxQueuedBytes = 16 << 20

var errFellBehind = errors.New("the subscriber fell behind")

// eventQueue is a [Follower] that holds events until a subscriber takes them. If the
// subscriber or the host has too much queued, it drops them all: the log has them too.
type eventQueue struct {
	endsOnly    bool // takes only the events that can be part of a turn's result
	keepsLoaded bool
	account     *backlog.Account
	changed     chan struct{}

	mu     sync.Mutex
	events []ViewEvent
	size   int
	end    error // why nothing will follow events
}

func (sub *subscription) newQueue() *eventQueue {
	queue := &eventQueue{endsOnly: sub.awaiting, keepsLoaded: sub.keepsLoaded, changed: make(chan struct{}, 1)}
	queue.mu.Lock()
	defer queue.mu.Unlock()
	queue.account = backlog.Of(sub.host).Open(queue.drop)
	return queue
}

// Observe implements [Follower].
func (q *eventQueue) Observe(e ViewEvent) {
	if q.endsOnly && !bearsOnResult(e) {
		return
	}
	size := e.Size()
	q.mu.Lock()
	defer q.mu.Unlock()
	switch {
	case q.end != nil:
	case q.size > maxQueuedBytes || !q.account.HasRoom(size):
		q.dropLocked()
	default:
		q.events = append(q.events, e)
		q.size += size
		q.account.Add(size)
		signal(q.changed)
	}
}

// Closed implements [Follower].
func (q *eventQueue) Closed(cause error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.end == nil {
		q.end = cause
	}
	signal(q.changed)
}

// drop empties the queue, and takes no more.
func (q *eventQueue) drop() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.dropLocked()
}

func (q *eventQueue) dropLocked() {
	q.account.Release(q.size)
	q.events = nil
	q.size = 0
	q.end = errFellBehind
	signal(q.changed)
}

func (q *eventQueue) close() {
	q.drop()
	q.account.Close()
}

// take returns the next event, if there is one. Otherwise it returns why none will come, or nil.
func (q *eventQueue) take() (e ViewEvent, ok bool, end error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.events) == 0 {
		return ViewEvent{}, false, q.end
	}
	e = q.events[0]
	q.events[0] = ViewEvent{}
	q.events = q.events[1:]
	size := e.Size()
	q.size -= size
	q.account.Release(size)
	return e, true, nil
}

// next waits for an event.
func (q *eventQueue) next(ctx context.Context) (ViewEvent, error) {
	for {
		e, ok, end := q.take()
		if ok || end != nil {
			return e, end
		}
		select {
		case <-q.changed:
		case <-ctx.Done():
			return ViewEvent{}, ctx.Err()
		}
	}
}

// signal wakes the receiver of a channel with room for one, unless it has yet to see an earlier signal.
func signal(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}

// followed reports whether a follower needs the session to stay loaded. A subscription by id does not.
func (s *Session) followed() bool {
	return slices.ContainsFunc(s.followers, func(f Follower) bool {
		queue, isSubscriber := f.(*eventQueue)
		return !isSubscriber || queue.keepsLoaded
	})
}
