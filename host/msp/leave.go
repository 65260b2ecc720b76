package msp

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
)

// maxRememberedLeaves bounds how many finished leaves a server can answer again.
const maxRememberedLeaves = 4096

type leaveParams struct {
	commandTarget
	Stop bool `json:"stop"`
}

type leaveCompletedParams struct {
	Session host.ID `json:"sessionId"`
	Command string  `json:"commandId"`
	Outcome string  `json:"outcome"`
	Reason  string  `json:"reason,omitzero"`
	Cursor  string  `json:"viewCursor,omitzero"`
}

// serve answers once the leave is admitted, and then releases the session and says how that went.
// It runs in the session's lane, so the client's next request finds the session released.
func (p *leaveParams) serve(r *request) {
	c, ctx := r.conn, context.Background()
	key := leaveKey{session: r.session, command: p.Command.ID}
	admitted := c.leaves.find(key)
	var session *host.Session
	var err error
	switch {
	case admitted == nil:
		session, err = p.admit(ctx, r)
	case admitted.stop != p.Stop:
		err = &host.Rejection{Command: key.command, Reason: event.CommandIDConflict}
	}
	if err != nil {
		r.answer(nil, err)
		return
	}

	c.leavesUnderWay.Add(1)
	defer c.leavesUnderWay.Done()
	r.answer(commandResult{r.command, event.Accepted}, nil)
	if admitted == nil {
		admitted = c.leaves.begin(key, p.Stop)
		c.leaves.end(key, admitted, p.release(ctx, c, session))
	}
	<-admitted.done
	c.outbox.notify(outgoingFrame{Method: "session/leaveCompleted", Params: admitted.result, EmittedAt: time.Now().UnixMilli()}, 0)
}

// admit returns the session, unless leaving it would cancel work that the client has not asked to stop.
func (p *leaveParams) admit(ctx context.Context, r *request) (*host.Session, error) {
	session, err := r.conn.host.Session(ctx, r.session)
	if err != nil {
		return nil, err
	}
	view, err := session.View(ctx)
	if err != nil {
		return nil, err
	}
	turn := view.Running()
	continues := turn != nil && turn.Continues
	if view.Busy() && !continues && !p.Stop {
		return nil, r.rejection(event.RunActive, "the session has work that would not outlive the leave: wait for its end, or leave with stop")
	}
	return session, nil
}

func (p *leaveParams) release(ctx context.Context, c *conn, session *host.Session) leaveCompletedParams {
	result := leaveCompletedParams{Session: session.ID(), Command: p.Command.text}
	var err error
	if p.Stop {
		err = stopAndClose(ctx, session)
	} else {
		err = session.Release(ctx)
	}
	if err != nil {
		c.opts.Logger.Warn("a session that a client left did not close cleanly", "session", session.ID(), "error", err)
		result.Outcome = "failed"
		result.Reason = "runtimeFailed"
		if _, unstored := errors.AsType[*host.AppendError](err); unstored {
			result.Reason = "persistenceFailed"
		}
		return result
	}
	// The cursors of a session's notifications must rise, so this one lies just after the last logged event, as a delta's does.
	released := session.Summary().Head()
	released.Delta = 1
	result.Outcome = "released"
	result.Cursor = released.String()
	return result
}

// stopAndClose withdraws the queued turns, which a close would keep, and closes the session.
func stopAndClose(ctx context.Context, session *host.Session) error {
	view, err := session.View(ctx)
	if err != nil {
		return err
	}
	for _, queued := range view.Queue() {
		_, err := session.Submit(ctx, host.NewID(), host.Withdraw{Turn: queued.ID})
		if _, ended := errors.AsType[*host.Rejection](err); err != nil && !ended {
			return err
		}
	}
	return session.Close(ctx)
}

type leaveKey struct{ session, command host.ID }

// leave is one admitted session/leave. It is remembered in memory only, because a leave closes the session's log.
type leave struct {
	stop   bool
	done   chan struct{} // closed once result is set
	result leaveCompletedParams
}

// leaveRegistry is a server's latest leaves. The zero value is ready to use.
type leaveRegistry struct {
	mu       sync.Mutex
	byKey    map[leaveKey]*leave
	finished []leaveKey      // oldest first
	running  map[host.ID]int // by session
}

func (ls *leaveRegistry) find(key leaveKey) *leave {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	return ls.byKey[key]
}

func (ls *leaveRegistry) underWay(session host.ID) bool {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	return ls.running[session] > 0
}

func (ls *leaveRegistry) begin(key leaveKey, stop bool) *leave {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	if ls.byKey == nil {
		ls.byKey = map[leaveKey]*leave{}
		ls.running = map[host.ID]int{}
	}
	l := &leave{stop: stop, done: make(chan struct{})}
	ls.byKey[key] = l
	ls.running[key.session]++
	return l
}

func (ls *leaveRegistry) end(key leaveKey, l *leave, result leaveCompletedParams) {
	l.result = result
	close(l.done)

	ls.mu.Lock()
	defer ls.mu.Unlock()
	ls.running[key.session]--
	if ls.running[key.session] == 0 {
		delete(ls.running, key.session)
	}
	ls.finished = append(ls.finished, key)
	if len(ls.finished) > maxRememberedLeaves {
		delete(ls.byKey, ls.finished[0])
		ls.finished = ls.finished[1:]
	}
}
