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

	if h.isClosed() {
		return ErrClosed
	}
	view, err := h.readStored(ctx, sub.session)
	if err != nil {
		return err
	}
	if err := sub.catchUp(ctx, moment{view: view}); err != nil {
		return err
	}
	read := view.Seq
	for pause := shortestPause; h.loaded(sub.session) == nil && !h.isClosed(); {
		leased, err := h.cfg.Store.Leased(ctx, sub.session)
		switch {
		case err != nil:
			return err
		case leased:
			pause = min(pause, longestLeasedPause)
		case read != view.Seq:
			return nil // Its writer has left, and only a new view can tell whether it left work behind.
		case sub.needsLoad(view):
			_, err := h.loadByID(ctx, sub.session)
			mayPass := is[*InUseError](err) || is[*eventlog.LimitError](err) || leftThisHost(err)
			if !mayPass {
				return err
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
			read, pause = head, shortestPause
		}
	}
	return nil
}

// needsLoad reports whether a session that no host has loaded holds work that this subscription should get going.
func (sub *subscription) needsLoad(view *View) bool {
	cfg, state := &sub.host.cfg, view.state
	switch {
	case cfg.NewRunner == nil:
		return false
	case sub.awaiting:
		// What is awaited has not ended, so it can go on unless a person must answer first.
		return state.Working() || state.Waiting() == nil
	case state.Pool() != "" && state.Pool() != cfg.Pool:
		return false // That pool may have other tools.
	case state.Busy():
		return state.Working()
	}
	return len(state.Queue) > 0 && state.Queue[0].Continues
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

// deliverTail delivers what has been logged after position read, and returns the log's head. It folds nothing.
func (sub *subscription) deliverTail(ctx context.Context, view *View, read event.Seq) (event.Seq, error) {
	log, err := sub.host.cfg.Store.Read(ctx, sub.session)
	if err != nil {
		return read, view.explain(err)
	}
	head := log.Head()
	if head < read {
		return read, &NotFoundError{Session: sub.session} // It was deleted, and its id used again.
	}
	for record, err := range eventlog.Forward(ctx, sub.session, log, read+1, head) {
		if err != nil {
			return read, view.explain(err)
		}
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

// subscriptions is those that follow a session which is not loaded. The zero value is ready to use.
type subscriptions struct {
	mu     sync.Mutex
	queues map[ID]map[*eventQueue]struct{}
}

func (s *subscriptions) add(session ID, queue *eventQueue) {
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

func (s *subscriptions) remove(session ID, queue *eventQueue) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.queues[session], queue)
	if len(s.queues[session]) == 0 {
		delete(s.queues, session)
	}
}

// wake has a session's subscriptions look at it now.
func (s *subscriptions) wake(session ID) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for queue := range s.queues[session] {
		signal(queue.changed)
	}
}

func (s *subscriptions) wakeAll() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, queues := range s.queues {
		for queue := range queues {
			signal(queue.changed)
		}
	}
}
