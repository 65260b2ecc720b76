package msp

import (
	"context"
	"encoding/json"
	"errors"
	"strconv"
	"time"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
	"github.com/refold/refold/host/internal/adapter"
)

// subscription follows one session for one connection.
type subscription struct {
	conn    *conn
	id      host.ID
	stream  stream
	session *host.Session // guarded by conn.mu
}

// attachment is a request that is making its connection follow a session.
type attachment struct {
	request *request
	sub     *subscription
	replay  *host.Cursor // from where, if the client asked for a replay
	reissue bool         // the pending request is sent again
	// fromBirth says that the answer shows the session as it was made, so that a retry must be sent what has happened since.
	fromBirth bool
	view      *host.View
}

func (r *request) attachment(session host.ID) *attachment {
	c := r.conn
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.subscriptions[session] == nil {
		c.subscriptions[session] = &subscription{conn: c, id: session}
	}
	return &attachment{request: r, sub: c.subscriptions[session]}
}

// attached runs on the session's loop. It queues, ahead of any live event, the
// answer, the replay and the pending request; the writer reads the log for them.
func (a *attachment) attached(view *host.View) {
	c := a.request.conn
	c.mu.Lock()
	following := a.sub.session != nil
	c.mu.Unlock()
	if a.fromBirth && !following {
		a.replay = new(view.AtBirth().Cursor)
	}
	c.out.restart(&a.sub.stream, view.Cursor.Position())
	a.view = view
	a.request.slot = c.out.reserve()
	if after := a.replay; after != nil {
		c.out.add(entry{replyClass, entryOverhead, func(w *frameWriter) { c.replay(w, view, *after) }})
	}
	if waiting := view.Pending(); waiting != nil && a.reissue {
		c.ask(waiting.Event())
	}
}

// done records how the attachment ended.
func (a *attachment) done(session *host.Session, err error) error {
	c := a.request.conn
	c.mu.Lock()
	defer c.mu.Unlock()
	if err == nil {
		a.sub.session, c.subscriptions[a.sub.id] = session, a.sub
	} else if a.sub.session == nil {
		delete(c.subscriptions, a.sub.id)
	}
	return err
}

func (c *conn) replay(w *frameWriter, view *host.View, after host.Cursor) {
	for e, err := range view.After(context.Background(), after) {
		if err != nil {
			// The cursor was good when it was checked. Paging the gap tells the client what has happened since.
			w.frame(gapFrame(after, view.Cursor.Position(), int64(view.Updated)).encode())
			c.opts.OnGap()
			return
		}
		n, sent := c.notificationOf(e)
		if !sent {
			continue
		}
		if !w.frame(n.frame()) {
			return
		}
		after = e.Cursor
	}
}

// notificationOf returns a view event as this client is sent it, if it is.
func (c *conn) notificationOf(e host.ViewEvent) (notification, bool) {
	n := notificationOf(e)
	return n, n.Method != "" && (n.protected() || !c.profile.optedOut[n.Method])
}

// Observe implements [host.Follower].
func (s *subscription) Observe(e host.ViewEvent) {
	if n, ok := s.conn.notificationOf(e); ok {
		queued := entry{viewClass, n.size + entryOverhead, func(w *frameWriter) { w.frame(n.frame()) }}
		if n.protected() {
			queued.class = protectedClass
		}
		s.conn.out.offer(&s.stream, viewEntry{queued, n.cursor, n.at})
	}
	s.conn.ask(e)
}

// ask sends the request that goes with a view event, if there is one.
func (c *conn) ask(e host.ViewEvent) {
	var method string
	switch e.Fact.(type) {
	case *event.ApprovalRequested:
		method = "approval/request"
	case *event.PromptRequested:
		if !c.profile.noDialogs {
			method = "userInput/request"
		}
	}
	if method != "" {
		n := notificationOf(e)
		c.out.add(entry{protectedClass, n.size + entryOverhead, func(w *frameWriter) {
			id := json.RawMessage(strconv.AppendInt(nil, c.requestID.Add(1), 10))
			w.frame(n.fit(outgoing{ID: id, Method: method, Params: n.Params}))
		}})
	}
}

// Closed implements [host.Follower].
func (s *subscription) Closed(cause error) {
	c := s.conn
	last := c.out.restart(&s.stream, host.Cursor{})
	c.mu.Lock()
	s.session = nil
	delete(c.subscriptions, s.id)
	c.mu.Unlock()

	_, unloaded := errors.AsType[*host.NotLoadedError](cause)
	_, leaseLost := errors.AsType[*eventlog.LeaseLostError](cause)
	switch {
	case unloaded && !leaseLost: // The host announces that to every client.
	case adapter.Classify(cause).Class == adapter.Internal:
		// The store has failed. Ending the connection tells that to clients of every version.
		c.end(cause)
	default:
		c.notify("session/closed", statusParams{Session: s.id, Reason: "journalError", Cursor: last.String()}, event.At(time.Now()), 0)
	}
}

type subscribeParams struct {
	aboutSession
	After *string `json:"after"`
}

type cursorResult struct {
	Cursor string `json:"viewCursor"`
}

func (p *subscribeParams) run(ctx context.Context, r *request) (any, error) {
	session, err := r.conn.host.Session(ctx, r.session)
	if err != nil {
		return nil, err
	}
	after, err := parseCursor(p.After)
	if err == nil && after != nil {
		err = r.checkCursor(ctx, *after)
	}
	if err != nil {
		return nil, err
	}
	a := r.attachment(r.session)
	a.replay = after
	if err := a.done(session, session.Follow(a.sub, a.attached)); err != nil {
		return nil, err
	}
	return cursorResult{headOf(a.view)}, nil
}

// checkCursor refuses a cursor from which nothing can be replayed.
func (r *request) checkCursor(ctx context.Context, after host.Cursor) error {
	view, err := r.view(ctx)
	if err != nil {
		return err
	}
	for _, err := range view.After(ctx, after) {
		return err
	}
	return nil
}

type unsubscribeParams struct{ aboutSession }

func (*unsubscribeParams) run(ctx context.Context, r *request) (any, error) {
	c := r.conn
	if _, err := c.host.Session(ctx, r.session); errors.As(err, new(*host.NotFoundError)) {
		return nil, err
	}
	c.mu.Lock()
	sub := c.subscriptions[r.session]
	delete(c.subscriptions, r.session)
	c.mu.Unlock()
	if sub != nil {
		sub.leave()
	}
	return struct{}{}, nil
}

func (s *subscription) leave() {
	s.conn.mu.Lock()
	session := s.session
	s.conn.mu.Unlock()
	if session != nil {
		session.Unfollow(s)
	}
	s.conn.out.restart(&s.stream, host.Cursor{})
}

type statusParams struct {
	Session   host.ID  `json:"sessionId"`
	Status    string   `json:"status,omitzero"`
	Attention []string `json:"attention,omitzero"`
	Reason    string   `json:"reason,omitzero"`
	Cursor    string   `json:"viewCursor"`
}

// broadcast tells the client of a change in any session's life, whether it follows it or not.
func (c *conn) broadcast(n host.Notice) {
	s := n.Session
	if n.Kind == host.Created {
		params := encode(startResult{Session: sessionOf(s)})
		c.notify("session/started", json.RawMessage(params), n.Time, len(params))
		return
	}
	cursor := s.Head().String()
	c.notify("session/statusChanged", statusParams{Session: s.Session, Status: string(s.Status), Attention: attentionOf(s), Cursor: cursor}, n.Time, 0)
	closed := statusParams{Session: s.Session, Cursor: cursor}
	switch {
	case n.Kind == host.ClosedIdle:
		closed.Reason = "idle"
	case n.Kind == host.ClosedByHost && c.leaves.underWay(s.Session):
		closed.Reason = "leave"
	case n.Kind == host.ClosedByHost:
		closed.Reason = "hostShutdown"
	default:
		return
	}
	c.notify("session/closed", closed, n.Time, 0)
}

// notify sends a notification that is no view event, unless the client has opted out of it.
func (c *conn) notify(method string, params any, at event.Time, size int) {
	if !c.profile.optedOut[method] {
		c.out.notify(outgoing{Method: method, Params: params, EmittedAt: int64(at)}, size)
	}
}
