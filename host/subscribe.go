package host

import (
	"context"
	"errors"
	"iter"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/projections"
)

// Subscribe yields a session's view events after a cursor, first from the log and
// then live. The zero cursor is the beginning. It goes on while the session unloads,
// loads again or moves to another host, and ends with an error when ctx ends, the
// session is deleted (a [*NotFoundError]) or the host closes ([ErrClosed]).
//
// The deltas of a message add up to its text: whatever the subscriber has missed comes
// as one delta, at the latest just before the message's end. Only a message that a crash
// cut short ends with less than was streamed. The cursor of any event resumes exactly
// after it, on any host. A slow subscriber holds nobody up and loses nothing.
//
// Subscribing writes nothing and keeps no session loaded, with one exception: if a turn
// has lost its host, and is not left to another pool, this host loads the session.
func (h *Host) Subscribe(ctx context.Context, session ID, after Cursor) iter.Seq2[ViewEvent, error] {
	return func(yield func(ViewEvent, error) bool) {
		sub := h.newSubscription(session, after, yield)
		sub.finish(sub.followByID(ctx))
	}
}

// Subscribe is [Host.Subscribe] for as long as the session stays loaded. It keeps
// the session from unloading for idleness, and ends with an error when the session closes.
func (s *Session) Subscribe(ctx context.Context, after Cursor) iter.Seq2[ViewEvent, error] {
	return func(yield func(ViewEvent, error) bool) {
		sub := s.host.newSubscription(s.id, after, yield)
		sub.finish(sub.followSession(ctx, s))
	}
}

// errStopped ends a subscription whose caller has left its loop.
var errStopped = errors.New("the subscriber stopped")

// subscription is one caller's pass over a session's view.
type subscription struct {
	host     *Host
	session  ID
	yield    func(ViewEvent, error) bool
	progress projections.Progress
	ready    []ViewEvent // reused by deliver

	// awaiting says that the caller wants a turn's end: it needs few of the events, and any unfinished work is a reason to load.
	awaiting bool
	// keepsLoaded says that the session must not unload for idleness.
	keepsLoaded bool
	// created is when the session was made, once it has been seen. It tells the session from a later one under its id.
	created *event.Time
}

func (h *Host) newSubscription(session ID, after Cursor, yield func(ViewEvent, error) bool) *subscription {
	if after == (Cursor{}) {
		after.Session = session
	}
	return &subscription{host: h, session: session, yield: yield, progress: projections.Progress{Cursor: after}}
}

// finish tells the caller why the subscription ended, unless the caller ended it.
func (sub *subscription) finish(err error) {
	if !errors.Is(err, errStopped) {
		sub.yield(ViewEvent{}, err)
	}
}

// followByID follows the session wherever it is.
func (sub *subscription) followByID(ctx context.Context) error {
	for {
		if s := sub.host.loaded(sub.session); s != nil {
			err := sub.followLoaded(ctx, s)
			if err == nil {
				continue
			}
			if sessionClosed := leftThisHost(err) || is[*AppendError](err); !sessionClosed {
				return err
			}
		}
		if err := sub.followStored(ctx); err != nil {
			return err
		}
	}
}

// followSession follows one load of the session.
func (sub *subscription) followSession(ctx context.Context, s *Session) error {
	sub.keepsLoaded = true
	for {
		if err := sub.followLoaded(ctx, s); err != nil {
			return err
		}
	}
}

// followLoaded delivers what the caller lacks, and then the session's events as they
// happen. It returns nil if the caller has fallen behind, and must catch up from the log.
func (sub *subscription) followLoaded(ctx context.Context, s *Session) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	queue := sub.newQueue()
	defer queue.close()
	// The loop may be in the middle of a slow commit, and the caller must not have to wait for that.
	defer func() { go s.Unfollow(queue) }()
	at, err := s.capture(ctx, queue)
	if err != nil {
		return err
	}
	if err := sub.catchUp(ctx, at); err != nil {
		return err
	}
	for {
		e, err := queue.next(ctx)
		if errors.Is(err, errFellBehind) {
			return nil
		}
		if err != nil {
			return err
		}
		if err := sub.deliver(ctx, e); err != nil {
			return err
		}
	}
}

// catchUp delivers all that the caller lacks of a moment: the logged events, and the text of the open messages.
func (sub *subscription) catchUp(ctx context.Context, at moment) error {
	view, cursor := at.view, &sub.progress.Cursor
	if sub.created != nil && (*sub.created != view.Created || cursor.Seq > view.Seq) {
		return &NotFoundError{Session: sub.session}
	}
	sub.created = new(view.Created)
	// A delta that was handed to a Follower has a cursor without text offsets.
	// If that delta is the session's newest, the view has the right offsets.
	if cursor.Delta > 0 && *cursor == view.Cursor.Position() {
		cursor.Text = view.Cursor.Text
	}
	if err := sub.deliverAll(ctx, at.after(ctx, *cursor)); err != nil {
		return err
	}
	if view.state.Turn == nil {
		return nil
	}
	for _, message := range view.state.Turn.Messages {
		sub.progress.Open(message.ID, message.Type)
		textSoFar := &projections.Delta{Item: message.ID, Type: message.Type, Text: view.drafts[message.ID]}
		if err := sub.deliver(ctx, ViewEvent{Cursor: view.Cursor, Time: view.Updated, Delta: textSoFar}); err != nil {
			return err
		}
	}
	return nil
}

func (sub *subscription) deliverAll(ctx context.Context, events iter.Seq2[ViewEvent, error]) error {
	for e, err := range events {
		if err != nil {
			return err
		}
		if err := sub.deliver(ctx, e); err != nil {
			return err
		}
	}
	return nil
}

// deliver gives the caller what is new to it in e.
func (sub *subscription) deliver(ctx context.Context, e ViewEvent) error {
	sub.ready = sub.progress.Advance(sub.ready[:0], e)
	defer clear(sub.ready)
	for _, next := range sub.ready {
		if err := ctx.Err(); err != nil {
			return err
		}
		if !sub.yield(next, nil) {
			return errStopped
		}
	}
	return nil
}

// textOffsets returns how much has been streamed into the session's open messages.
func (s *Session) textOffsets() (offsets projections.TextOffsets) {
	if s.state.Turn == nil {
		return offsets
	}
	for _, message := range s.state.Turn.Messages {
		if draft := s.drafts[message.ID]; draft != nil {
			*offsets.Of(message.Type) = uint32(draft.Len())
		}
	}
	return offsets
}
