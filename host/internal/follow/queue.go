package follow

import (
	"context"
	"errors"
	"sync"

	"github.com/refold/refold/host/internal/backlog"
	"github.com/refold/refold/host/internal/clock"
	"github.com/refold/refold/projections"
)

// maxQueuedBytes is how far one subscriber may fall behind before it goes back to the log.
const maxQueuedBytes = 16 << 20

// errAttachAgain ends an attachment whose follower must catch up from a new view, as it must if it fell behind.
var errAttachAgain = errors.New("the follower must attach again")

// eventQueue is a [loop.Follower] that holds events until a subscriber takes them. If the
// subscriber or the host has too much queued, it drops them all: the log has them too.
type eventQueue struct {
	wants   func(projections.ViewEvent) bool
	account *backlog.Account
	changed chan struct{}

	mu     sync.Mutex
	events []projections.ViewEvent
	size   int
	end    error // why nothing will follow events
}

func newQueue(budget *backlog.Budget, wants func(projections.ViewEvent) bool) *eventQueue {
	queue := &eventQueue{wants: wants, changed: make(chan struct{}, 1)}
	queue.mu.Lock()
	defer queue.mu.Unlock()
	queue.account = budget.Open(queue.drop)
	return queue
}

// Observe implements [loop.Follower].
func (q *eventQueue) Observe(e projections.ViewEvent) {
	if !q.wants(e) {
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
		clock.Signal(q.changed)
	}
}

// Closed implements [loop.Follower].
func (q *eventQueue) Closed(cause error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.end == nil {
		q.end = cause
	}
	clock.Signal(q.changed)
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
	q.end = errAttachAgain
	clock.Signal(q.changed)
}

func (q *eventQueue) close() {
	q.drop()
	q.account.Close()
}

// take returns the next event, if there is one. Otherwise it returns why none will come, or nil.
func (q *eventQueue) take() (e projections.ViewEvent, ok bool, end error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.events) == 0 {
		return projections.ViewEvent{}, false, q.end
	}
	e = q.events[0]
	q.events[0] = projections.ViewEvent{}
	if len(q.events) > 1 {
		q.events = q.events[1:]
	} else {
		q.events = q.events[:0] // A reader that keeps up uses this one place for ever.
	}
	size := e.Size()
	q.size -= size
	q.account.Release(size)
	return e, true, nil
}

// next waits for an event.
func (q *eventQueue) next(ctx context.Context) (projections.ViewEvent, error) {
	for {
		e, ok, end := q.take()
		if ok || end != nil {
			return e, end
		}
		select {
		case <-q.changed:
		case <-ctx.Done():
			return projections.ViewEvent{}, ctx.Err()
		}
	}
}
