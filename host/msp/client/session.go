package client

import (
	"context"
	"encoding/json"
	"slices"
	"sync"

	"github.com/google/uuid"
)

// Status is where an item or a turn stands. Hosts may send others.
type Status string

// The statuses that this package acts on.
const (
	InProgress Status = "inProgress"
	// TerminalUnknown is never sent. It marks an item that was open when a host that was not durable died.
	TerminalUnknown Status = "terminalUnknown"
)

// Item is one entry of a transcript.
type Item struct {
	ID       string `json:"itemId"`
	Turn     string `json:"turnId"`
	Kind     string `json:"kind"`
	Status   Status `json:"status"`
	Revision int    `json:"revision"`
	Text     string `json:"text"`
}

// Session is one session on a connection, and the items that this client has seen of it.
type Session struct {
	client *Client
	id     string
	path   string

	mu        sync.Mutex
	items     []Item
	index     map[string]int
	terminals map[string]Status
	changed   chan struct{} // closed and replaced when a turn ends, a gap cannot be filled or the session is unloaded
	gapErr    error         // why a gap could not be filled
	unloaded  error         // set from the session's unloading until it is opened again
	discarded bool
}

// NewCommandID returns a fresh command id. Keep it for as long as you may retry the command.
func NewCommandID() string { return uuid.Must(uuid.NewV7()).String() }

// Start starts a session. The same commandID again gives the same session.
func (c *Client) Start(ctx context.Context, commandID string) (*Session, error) {
	return c.open(ctx, "session/start", map[string]string{"commandId": commandID})
}

// Resume loads a stored session, with its transcript if that fits in a frame.
func (c *Client) Resume(ctx context.Context, sessionID string) (*Session, error) {
	return c.open(ctx, "session/resume", map[string]string{"commandId": NewCommandID(), "sessionId": sessionID, "history": "inline"})
}

func (c *Client) open(ctx context.Context, method string, params map[string]string) (*Session, error) {
	var s *Session
	err := c.call(ctx, method, params, func(raw json.RawMessage) error {
		var result struct {
			Session struct {
				ID   string `json:"sessionId"`
				Path string `json:"path"`
			} `json:"session"`
			LastTurn Event `json:"lastTurn"`
			History  struct {
				Items []Item `json:"items"`
			} `json:"history"`
		}
		if err := json.Unmarshal(raw, &result); err != nil {
			return err
		}
		s = c.session(result.Session.ID, result.Session.Path)
		s.mu.Lock()
		s.unloaded = nil
		s.mu.Unlock()
		s.apply(result.LastTurn)
		for _, item := range result.History.Items {
			s.apply(Event{Item: &item})
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return s, nil
}

func (c *Client) session(id, path string) *Session {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.sessions[id] == nil {
		c.sessions[id] = &Session{client: c, id: id, path: path, index: map[string]int{}, terminals: map[string]Status{}, changed: make(chan struct{})}
	}
	return c.sessions[id]
}

// ID returns the session's id.
func (s *Session) ID() string { return s.id }

// WithPath calls use with the path of the session's log, and reports whether
// there is one. An ephemeral session has none, and use is then not called: its
// empty path would name the working directory.
func (s *Session) WithPath(use func(path string)) bool {
	if s.path != "" {
		use(s.path)
	}
	return s.path != ""
}

// Send submits text as a turn, queued if one is running, and returns the turn's id.
func (s *Session) Send(ctx context.Context, commandID, text string) (turn string, err error) {
	var ack Event
	err = s.client.Call(ctx, "turn/start", map[string]any{
		"sessionId": s.id, "commandId": commandID, "input": []map[string]string{{"type": "text", "text": text}},
	}, &ack)
	return ack.Turn, err
}

// Await waits until this client has seen a turn end, and returns how it did.
// If the host unloads the session first, the error is an [*UnloadedError].
func (s *Session) Await(ctx context.Context, turn string) (Status, error) {
	for disconnected := false; ; {
		s.mu.Lock()
		terminal := s.terminals[turn]
		changed := s.changed
		unloaded := s.unloaded
		err := s.gapErr
		s.mu.Unlock()
		switch {
		case terminal != "":
			return terminal, nil
		case disconnected:
			return "", s.client.err
		case unloaded != nil:
			return "", unloaded
		case err != nil:
			// A gap that could not be filled is reported once, since later turns are not in it.
			s.mu.Lock()
			defer s.mu.Unlock()
			s.gapErr = nil
			return "", err
		}
		select {
		case <-changed:
		case <-s.client.done:
			disconnected = true
		case <-ctx.Done():
			return "", ctx.Err()
		}
	}
}

// Items returns the items in the order that this client first saw them, each at its latest revision.
func (s *Session) Items() []Item {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.items)
}

// Discarded reports that the session died with a host that was not durable. Every call on it fails.
func (s *Session) Discarded() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.discarded
}

func (s *Session) discard() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.discarded = true
	for i := range s.items {
		if s.items[i].Status == InProgress {
			s.items[i].Status = TerminalUnknown
		}
	}
}
