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
	stream  viewStream
	session *host.Session // guarded by conn.mu
}

// attachment is a request that is making its connection follow a session.
type attachment struct {
	request        *request
	sub            *subscription
	replayAfter    *host.Cursor // the cursor after which logged events are sent again, or nil
	resendsRequest bool         // an approval or a question that is waiting is sent again
	// answersAsCreated says that the answer shows the session as it was made, so that a retry must be sent what has happened since.
	answersAsCreated bool
	view             *host.View // the session at the moment that following began
}

func (r *request) newAttachment(session host.ID) *attachment {
	c := r.conn
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.subscriptions[session] == nil {
		c.subscriptions[session] = &subscription{conn: c, id: session}
	}
	return &attachment{request: r, sub: c.subscriptions[session]}
}

// onAttached queues a place for the answer, then the replay and the waiting request, ahead of any
// live event. It runs on the session's loop, so it leaves reading the log to the connection's writer.
func (a *attachment) onAttached(view *host.View) {
	c := a.request.conn
	c.mu.Lock()
	following := a.sub.session != nil
	c.mu.Unlock()
	if a.answersAsCreated && !following {
		a.replayAfter = new(view.AsCreated().Cursor)
	}
	c.outbox.restart(&a.sub.stream, view.Cursor.Position())
	a.view = view
	a.request.slot = c.outbox.reserve()
	if after := a.replayAfter; after != nil {
		c.outbox.add(outboxEntry{replyClass, entryOverhead, func(w *frameWriter) { c.replay(w, view, *after) }})
	}
	if waiting := view.Pending(); waiting != nil && a.resendsRequest {
		c.requestDecision(waiting.Event())
	}
}

// finish records the session that the connection now follows. If the request has failed, it drops a subscription that was made for it.
func (a *attachment) finish(session *host.Session, err error) {
	c := a.request.conn
	c.mu.Lock()
	defer c.mu.Unlock()
	if err == nil {
		a.sub.session = session
		c.subscriptions[a.sub.id] = a.sub
	} else if a.sub.session == nil {
		delete(c.subscriptions, a.sub.id)
	}
}

// replay writes the logged view events after a cursor.
func (c *conn) replay(w *frameWriter, view *host.View, after host.Cursor) {
	for e, err := range view.After(context.Background(), after) {
		if err != nil {
			// The events became unreadable after the cursor was checked. The client learns why when it pages the gap.
			w.writeFrame(gapFrame(after, view.Cursor.Position(), int64(view.Updated)).encode())
			c.opts.OnGap()
			return
		}
		n, sent := c.notificationOf(e)
		if !sent {
			continue
		}
		w.writeFrame(n.frame())
		if w.failed() {
			return
		}
		after = e.Cursor
	}
}

// notificationOf returns the notification for a view event, and whether this client is sent it.
func (c *conn) notificationOf(e host.ViewEvent) (notification, bool) {
	n := notificationOf(e)
	return n, n.Method != "" && (n.isProtected() || !c.profile.optedOut[n.Method])
}

// Observe implements [host.Follower].
func (s *subscription) Observe(e host.ViewEvent) {
	if n, ok := s.conn.notificationOf(e); ok {
		queued := outboxEntry{viewClass, n.size + entryOverhead, func(w *frameWriter) { w.writeFrame(n.frame()) }}
		if n.isProtected() {
			queued.class = protectedClass
		}
		s.conn.outbox.offer(&s.stream, viewEntry{queued, n.cursor, n.at})
	}
	s.conn.requestDecision(e)
}

// requestDecision sends the client a request if the event opens an approval or a question.
func (c *conn) requestDecision(e host.ViewEvent) {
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
		c.outbox.add(outboxEntry{protectedClass, n.size + entryOverhead, func(w *frameWriter) {
			id := json.RawMessage(strconv.AppendInt(nil, c.requestID.Add(1), 10))
			w.writeFrame(n.encodeOrGap(outgoingFrame{ID: id, Method: method, Params: n.Params}))
		}})
	}
}

// Closed implements [host.Follower].
func (s *subscription) Closed(cause error) {
	c := s.conn
	last := c.outbox.restart(&s.stream, host.Cursor{})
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
	queryTarget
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
	attachment := r.newAttachment(r.session)
	attachment.replayAfter = after
	err = session.Follow(attachment.sub, attachment.onAttached)
	attachment.finish(session, err)
	if err != nil {
		return nil, err
	}
	return cursorResult{headOf(attachment.view)}, nil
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

type unsubscribeParams struct{ queryTarget }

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
	s.conn.outbox.restart(&s.stream, host.Cursor{})
}
