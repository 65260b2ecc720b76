package msp

import (
	"encoding/json"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
)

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
		c.outbox.notify(outgoingFrame{Method: method, Params: params, EmittedAt: int64(at)}, size)
	}
}
