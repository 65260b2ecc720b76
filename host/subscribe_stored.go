package host

import (
	"context"
	"sync"
	"time"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host/internal/backlog"
	"github.com/refold/refold/projections"
)

// A session that is not loaded here is followed by polling its log. The pause
// starts short after each change and doubles while nothing happens.
const (
	shortestPause      = 20 * time.Millisecond
	longestLeasedPause = 250 * time.Millisecond // while another host has the session
	longestPause       = time.Second
)

// followStored follows a session that is not loaded in this host. It returns nil
// when the session must be looked at afresh, as when it has been loaded.
func (sub *subscription) followStored(ctx context.Context) error {
	h := sub.host
	queue := sub.newQueue()
	defer queue.close()
	h.subscriptions.add(sub.session, queue)
	defer h.subscriptions.remove(sub.session, queue)

	if h.Closing() {
		return ErrClosed
	}
	view, err := h.readStored(ctx, sub.session)
	if err != nil {
		return err
	}
	last, err := view.Record(ctx, view.Seq)
	if err != nil {
		return err
	}
	if err := sub.catchUp(ctx, moment{view: view}); err != nil {
		return err
	}
	read := logPosition{seq: last.Seq, time: last.Time}
	for pause := shortestPause; h.loaded(sub.session) == nil && !h.Closing(); {
		leased, err := h.cfg.Store.Leased(ctx, sub.session)
		switch {
		case err != nil:
			return err
		case leased:
			pause = min(pause, longestLeasedPause)
		case read.seq != view.Seq:
			return nil // Its writer has left, and only a new view can tell whether it left work behind.
		case sub.needsLoad(view):
			_, err := h.loadByID(ctx, sub.session)
			shouldRetry := is[*InUseError](err) || is[*eventlog.LimitError](err) || leftThisHost(err)
			if !shouldRetry {
				return err // This is nil if the session has been loaded.
			}
		}
		if err := sub.pause(ctx, queue, pause); err != nil {
			return err
		}
		head, err := sub.deliverTail(ctx, view, read)
		if err != nil {
			return err
		}
		streamed, err := sub.deliverRelayedText(ctx)
		if err != nil {
			return err
		}
		if head == read && !streamed {
			pause = min(2*pause, longestPause)
		} else {
			read = head
			pause = shortestPause
		}
	}
	return nil
}

// needsLoad reports whether a session that no host has loaded holds work that this subscription should get going.
func (sub *subscription) needsLoad(view *View) bool {
	switch {
	case sub.host.cfg.NewRunner == nil:
		return false
	case sub.awaiting:
		// What is awaited has not ended, so it can go on unless a person must answer first.
		return !view.state.NeedsPerson()
	}
	return view.state.NeedsHostOf(sub.host.cfg.Pool)
}

// pause waits until the log should be read again.
func (sub *subscription) pause(ctx context.Context, queue *eventQueue, d time.Duration) error {
	stop := sub.host.cfg.Clock.AfterFunc(d, func() { signal(queue.changed) })
	defer stop()
	select {
	case <-queue.changed:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// logPosition is the last event that a subscription has read. Its time tells that
// event from the one at the same position in a later session under the same id.
type logPosition struct {
	seq  event.Seq
	time event.Time
}

// deliverTail delivers what has been logged after the event that was read last, and returns the log's head. It folds nothing.
func (sub *subscription) deliverTail(ctx context.Context, view *View, read logPosition) (logPosition, error) {
	log, err := sub.host.cfg.Store.Read(ctx, sub.session)
	if err != nil {
		return read, view.typedError(err)
	}
	if log.Head() == read.seq {
		return read, nil
	}
	if log.Head() < read.seq {
		return read, &NotFoundError{Session: sub.session} // It was deleted, and its id used again.
	}
	floor, err := log.Floor(ctx)
	if err != nil {
		return read, view.typedError(err)
	}
	from := read.seq
	if floor > from {
		from++ // A prune has freed that event, so it cannot be compared.
	}

	head := read
	for record, err := range eventlog.Forward(ctx, sub.session, log, from, log.Head()) {
		if err != nil {
			return read, view.typedError(err)
		}
		head = logPosition{seq: record.Seq, time: record.Time}
		if head.seq == read.seq && head.time != read.time {
			return read, &NotFoundError{Session: sub.session}
		}
		// The subscription drops the event that it has had already.
		if e, visible := projections.View(sub.session, record.Record); visible {
			if err := sub.deliver(ctx, e); err != nil {
				return read, err
			}
		}
	}
	return head, nil
}

// backlogOwner gives a host the budget that its slow subscribers and clients share.
type backlogOwner = backlog.Owner //nolint:unused // Host embeds it.

// pollingSubscriptions lets a host wake the subscriptions that are polling a stored session. The zero value is ready to use.
type pollingSubscriptions struct {
	mu     sync.Mutex
	queues map[ID]map[*eventQueue]struct{}
}

func (s *pollingSubscriptions) add(session ID, queue *eventQueue) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.queues == nil {
		s.queues = map[ID]map[*eventQueue]struct{}{}
	}
	if s.queues[session] == nil {
		s.queues[session] = map[*eventQueue]struct{}{}
	}
	s.queues[session][queue] = struct{}{}
}

func (s *pollingSubscriptions) remove(session ID, queue *eventQueue) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.queues[session], queue)
	if len(s.queues[session]) == 0 {
		delete(s.queues, session)
	}
}

// wake has a session's subscriptions look at it now.
func (s *pollingSubscriptions) wake(session ID) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for queue := range s.queues[session] {
		signal(queue.changed)
	}
}

func (s *pollingSubscriptions) wakeAll() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, queues := range s.queues {
		for queue := range queues {
			signal(queue.changed)
		}
	}
}
