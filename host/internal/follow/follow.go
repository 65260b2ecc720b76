// Package follow serves those who watch a session: subscriptions, and waits for a turn's end.
//
// They attach to a [Source], which is the session's loop if it is loaded here, and otherwise the host's one [Watcher].
package follow

import (
	"context"
	"errors"
	"iter"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host/internal/backlog"
	"github.com/refold/refold/host/internal/loop"
	"github.com/refold/refold/host/stored"
	"github.com/refold/refold/projections"
)

// Source is one session, as far as its followers need to know where it is.
type Source interface {
	// Attach hands f each event after the view that it returns, until it calls f's Closed or detach is called. detach does not block.
	Attach(ctx context.Context, f loop.Follower) (view *stored.View, detach func(), err error)
	// Reattach is told why an attachment failed or ended. It returns nil when another is worth making, and otherwise the error for the caller.
	Reattach(ctx context.Context, cause error) error
}

// Session is a session to follow.
type Session struct {
	Source  Source
	Backlog *backlog.Budget // of the host's slow readers
}

// errStopped ends a subscription whose caller has what it wants.
var errStopped = errors.New("the subscriber stopped")

// Subscribe yields the view events after a cursor, first from the log and then live.
func (s Session) Subscribe(ctx context.Context, after projections.Cursor) iter.Seq2[projections.ViewEvent, error] {
	return func(yield func(projections.ViewEvent, error) bool) {
		sub := &subscription{progress: projections.Progress{Cursor: after}, yield: func(e projections.ViewEvent) bool { return yield(e, nil) }}
		if err := s.follow(ctx, everything, sub.catchUp, sub.deliver); err != nil {
			yield(projections.ViewEvent{}, err)
		}
	}
}

func everything(projections.ViewEvent) bool { return true }

// Until calls check with the session as it is now, and again after each event that matters, until check is done.
func (s Session) Until(ctx context.Context, matters func(projections.ViewEvent) bool, check func(*stored.View) (done bool, err error)) error {
	return s.follow(ctx, matters,
		func(_ context.Context, view *stored.View) error {
			done, err := check(view)
			if done && err == nil {
				return errStopped
			}
			return err
		},
		func(context.Context, projections.ViewEvent) error { return errAttachAgain })
}

type (
	viewHandler  func(context.Context, *stored.View) error
	eventHandler func(context.Context, projections.ViewEvent) error
)

// follow gives onView the session at each attachment, and onEvent the wanted events that follow it. It returns nil once either has returned errStopped.
func (s Session) follow(ctx context.Context, wants func(projections.ViewEvent) bool, onView viewHandler, onEvent eventHandler) error {
	for ctx.Err() == nil {
		switch ended, err := s.attachOnce(ctx, wants, onView, onEvent); {
		case errors.Is(err, errStopped):
			return nil
		case errors.Is(err, errAttachAgain), errors.Is(ended, errAttachAgain):
		case err != nil:
			return err
		default:
			if err := s.Source.Reattach(ctx, ended); err != nil {
				return err
			}
		}
	}
	return ctx.Err()
}

// attachOnce returns why the attachment ended, or else the error of a handler.
func (s Session) attachOnce(ctx context.Context, wants func(projections.ViewEvent) bool, onView viewHandler, onEvent eventHandler) (ended, err error) {
	queue := newQueue(s.Backlog, wants)
	defer queue.close()
	view, detach, ended := s.Source.Attach(ctx, queue)
	if ended != nil {
		return ended, nil
	}
	defer detach()
	for err = onView(ctx, view); err == nil; {
		e, ended := queue.next(ctx)
		if ended != nil {
			return ended, nil
		}
		err = onEvent(ctx, e)
	}
	return nil, err
}

// subscription is one caller's pass over a session's view.
type subscription struct {
	yield    func(projections.ViewEvent) bool
	progress projections.Progress
	ready    []projections.ViewEvent // reused by deliver

	// created is when the session was made, once it has been seen. It tells the session from a later one under its id.
	created *event.Time
}

// catchUp delivers all that the caller lacks of a view: the logged events, and the text of the open messages.
func (sub *subscription) catchUp(ctx context.Context, view *stored.View) error {
	cursor := &sub.progress.Cursor
	if sub.created != nil && (*sub.created != view.Created || cursor.Seq > view.Seq) {
		return &eventlog.NotFoundError{Session: view.Session}
	}
	sub.created = new(view.Created)
	if *cursor == (projections.Cursor{}) {
		cursor.Session = view.Session
	}
	// A delta that was handed to a Follower has a cursor without text offsets.
	// If that delta is the session's newest, the view has the right offsets.
	if cursor.Delta > 0 && *cursor == view.Cursor.Position() {
		cursor.Text = view.Cursor.Text
	}
	for e, err := range view.After(ctx, *cursor) {
		if err == nil {
			err = sub.deliver(ctx, e)
		}
		if err != nil {
			return err
		}
	}
	for _, draft := range view.Drafts() {
		sub.progress.Open(draft.Item, draft.Type)
		if err := sub.deliver(ctx, projections.ViewEvent{Cursor: view.Cursor, Time: view.Updated, Delta: &draft}); err != nil {
			return err
		}
	}
	return nil
}

// deliver gives the caller what is new to it in e.
func (sub *subscription) deliver(ctx context.Context, e projections.ViewEvent) error {
	sub.ready = sub.progress.Advance(sub.ready[:0], e)
	defer clear(sub.ready)
	for _, next := range sub.ready {
		if err := ctx.Err(); err != nil {
			return err
		}
		if !sub.yield(next) {
			return errStopped
		}
	}
	return nil
}
