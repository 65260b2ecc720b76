package host

import (
	"context"
	"errors"
	"iter"

	"github.com/refold/refold/fold"
	"github.com/refold/refold/host/internal/backlog"
	"github.com/refold/refold/host/internal/clock"
	"github.com/refold/refold/host/internal/follow"
	"github.com/refold/refold/host/internal/loop"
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
// has lost its host, and is of this host's pool or of none, this host loads the session.
func (h *Host) Subscribe(ctx context.Context, session ID, after Cursor) iter.Seq2[ViewEvent, error] {
	return h.following(routedSource{h, session, fold.Watching, OpenOptions{user: loop.CallerByID}}).Subscribe(ctx, after)
}

// Spectate is [Host.Subscribe] for an onlooker. It never loads the session, so it writes nothing and starts no work.
func (h *Host) Spectate(ctx context.Context, session ID, after Cursor) iter.Seq2[ViewEvent, error] {
	return h.following(routedSource{h, session, fold.Watching, OpenOptions{onlyVisits: true}}).Subscribe(ctx, after)
}

// Subscribe is [Host.Subscribe] for as long as the session stays loaded. It keeps
// the session from unloading for idleness, and ends with an error when the session closes.
func (s *Session) Subscribe(ctx context.Context, after Cursor) iter.Seq2[ViewEvent, error] {
	return s.host.following(loadedSource{s}).Subscribe(ctx, after)
}

// Await waits for a turn to end, or finds its end in the log. The turn is an
// [Ack]'s Subject; if that ack was [Compact]'s, Await waits for the compaction, and
// its summary is the answer. A turn that is unknown or was unqueued is a [*TurnNotFoundError].
//
// The session may be loaded here, elsewhere or nowhere, and may move. If the turn can go on and has no
// host, this host loads the session, unless that is another named pool's. A waiting session may still unload.
func (h *Host) Await(ctx context.Context, session, turn ID) (TurnResult, error) {
	return h.following(routedSource{h, session, fold.Awaiting, OpenOptions{user: loop.CallerByID}}).Await(ctx, turn)
}

// Await is [Host.Await] for as long as the session stays loaded. It keeps the session from unloading for idleness.
func (s *Session) Await(ctx context.Context, turn ID) (TurnResult, error) {
	return s.host.following(loadedSource{s}).Await(ctx, turn)
}

func (h *Host) following(source follow.Source) follow.Session {
	return follow.Session{Source: source, Backlog: backlog.Of(h)}
}

// loadedSource is the [follow.Source] of one load of a session.
type loadedSource struct{ session *Session }

func (l loadedSource) Attach(ctx context.Context, f loop.Follower) (*View, func(), error) {
	return l.session.loop.Watch(ctx, f, false)
}

func (loadedSource) Reattach(_ context.Context, cause error) error { return cause }

// routedSource is the [follow.Source] of a session wherever it is.
type routedSource struct {
	host *Host
	id   ID
	why  fold.Interest
	open OpenOptions // with which the session is loaded, if it needs this host
}

func (r routedSource) Attach(ctx context.Context, f loop.Follower) (*View, func(), error) {
	h := r.host
	if s := h.sessions.get(r.id); s != nil {
		return s.loop.Watch(ctx, f, !r.open.forParent)
	}
	if h.Closing() && !h.Durable() {
		return nil, nil, ErrClosed
	}
	view, detach, err := h.watcher.Attach(ctx, r.id, f, follow.Wants{Text: r.why == fold.Watching, Host: r.needsThisHost})
	if err == nil && !h.Closing() && h.sessions.get(r.id) != nil {
		detach()
		return nil, nil, &NotLoadedError{Session: r.id} // It was loaded meanwhile, so the next try finds it here.
	}
	return view, detach, err
}

func (r routedSource) needsThisHost(state *fold.State) bool {
	o := r.host.withOwnRunner(r.id, r.open)
	return !o.onlyVisits && r.host.canRun(o) && state.NeedsHost(r.why, r.host.env(o.NewRunner))
}

func (r routedSource) Reattach(ctx context.Context, cause error) error {
	h := r.host
	if hasClosed(cause) {
		return nil
	}
	if !errors.Is(cause, follow.ErrNeedsHost) {
		return cause
	}
	loaded, err := detached(ctx, func() (bool, error) { return h.revive(ctx, r.id, r.why, r.open) }, nil)
	switch {
	case loaded, is[*InUseError](err):
		return nil
	case err == nil, isUnreachable(err):
		return clock.Sleep(ctx, h.cfg.Clock, unreachableDelay)
	}
	return err
}
