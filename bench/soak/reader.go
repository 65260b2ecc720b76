package soak

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/refold/refold/host/msp/client"
)

// viewEvent is what the soak reads of a logged view event.
type viewEvent struct {
	method string
	digest [sha256.Size]byte // of its parameters

	Session     string          `json:"sessionId"`
	Cursor      string          `json:"viewCursor"`
	Logged      json.RawMessage `json:"sourceRange"`
	Turn        string          `json:"turnId"`
	Terminal    string          `json:"terminal"`
	Reason      string          `json:"reason"`
	Approval    string          `json:"approvalId"`
	Requirement json.RawMessage `json:"currentRequirementId"`
	Decision    string          `json:"decision"`
	Warning     json.RawMessage `json:"warning"`
	ItemID      string          `json:"itemId"`
	Error       struct {
		Kind    string `json:"kind"`
		Message string `json:"message"`
	} `json:"error"`
	Item struct {
		ID      string `json:"itemId"`
		Kind    string `json:"kind"`
		Command string `json:"commandId"`
		Text    string `json:"text"`
		Status  string `json:"status"`
		Args    string `json:"args"`
	} `json:"item"`
}

// parseEvent returns nil for a message that is not in the log, such as a delta.
func parseEvent(method string, params json.RawMessage) *viewEvent {
	e := &viewEvent{method: method, digest: sha256.Sum256(params)}
	if json.Unmarshal(params, e) != nil || e.Logged == nil {
		return nil
	}
	return e
}

// handleNotification takes a notification from any host.
func (r *round) handleNotification(method string, params json.RawMessage) {
	e := parseEvent(method, params)
	// A request for an approval repeats the event that asked, cursor included.
	if e == nil || method == "approval/request" {
		return
	}
	for _, s := range r.sessions {
		if s.id == e.Session {
			s.noteShown(e)
		}
	}
}

// noteShown notes that a client was shown an event. A cursor must always show the same one.
func (s *session) noteShown(e *viewEvent) {
	s.mu.Lock()
	defer s.mu.Unlock()
	before := s.shown[e.Cursor]
	if before == nil {
		s.progress.add(e)
	} else if before.digest != e.digest && s.inconsistency == nil {
		s.inconsistency = fmt.Errorf("cursor %s showed a %s, and then a different %s", e.Cursor, before.method, e.method)
	}
	s.shown[e.Cursor] = e
}

// page returns the session's events after a cursor, which may be empty.
func (s *session) page(ctx context.Context, c *client.Client, after string) (events []*viewEvent, _ error) {
	request := params{"sessionId": s.id, "limit": 1000}
	for next := &after; next != nil; {
		if *next != "" {
			request["cursor"] = *next
		}
		var page struct {
			Events []struct {
				Method string          `json:"method"`
				Params json.RawMessage `json:"params"`
			} `json:"events"`
			Next *string `json:"nextCursor"`
		}
		if err := c.Call(ctx, "view/page", request, &page); err != nil {
			return nil, fmt.Errorf("page session %s: %w", s.id, err)
		}
		for _, paged := range page.Events {
			e := parseEvent(paged.Method, paged.Params)
			if e == nil || e.Cursor <= after {
				return nil, fmt.Errorf("cursor %s is followed by %.300s", after, paged.Params)
			}
			s.noteShown(e)
			events, after = append(events, e), e.Cursor
		}
		next = page.Next
	}
	return events, nil
}

// readPause keeps the reader from taking the time of the writers.
const readPause = 10 * time.Millisecond

// read follows every session with no lease, for as long as the writers work. No read may fail.
func (r *round) read(ctx context.Context, writing <-chan struct{}) error {
	return r.serve(ctx, nil, func(h *hostProcess) error {
		c := h.Client
		cursors := map[*session]string{}
		for i := 0; ; i++ {
			select {
			case <-writing:
				return nil
			case <-time.After(readPause):
			}
			s := r.sessions[i%len(r.sessions)]
			started := s.started.Load()
			events, err := s.page(ctx, c, cursors[s])
			if !started && refusedAs(err, "sessionNotFound") {
				continue
			}
			if err = errors.Join(err, c.Call(ctx, "session/read", params{"sessionId": s.id}, nil)); err != nil {
				return fmt.Errorf("a lease-free read: %w", err)
			}
			if len(events) > 0 {
				cursors[s] = events[len(events)-1].Cursor
			}
			r.stats.Reads.Add(1)
		}
	})
}

// verifyAfterKills checks logs as the kills leave them, while other hosts mend and extend them.
func (r *round) verifyAfterKills(ctx context.Context, writing <-chan struct{}) error {
	for i := 0; ; i++ {
		select {
		case <-writing:
			return nil
		case <-r.killed:
		}
		if s := r.sessions[i%len(r.sessions)]; s.started.Load() {
			if err := r.verify(ctx, s); err != nil {
				return err
			}
		}
	}
}

func (r *round) verify(ctx context.Context, s *session) error {
	if output, err := r.refold(ctx, "verify", s.id).CombinedOutput(); err != nil {
		return fmt.Errorf("refold verify: %w\n%s", err, output)
	}
	return nil
}
