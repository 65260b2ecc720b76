package soak

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/google/uuid"

	"github.com/refold/refold/host/msp/client"
)

// maxBacklog is how far clients run ahead of a session's turns.
const maxBacklog = 4

// params are a request's.
type params map[string]any

// session is all that clients know of one session.
type session struct {
	id      string
	start   *command
	started atomic.Bool // its start was acknowledged
	stats   *Stats

	mu            sync.Mutex
	commands      []*command
	retries       []*command            // that have no answer, and are not in flight
	shown         map[string]*viewEvent // by cursor
	progress      progress
	inconsistency error // the first event that was shown in two ways
}

// command is one that has been sent at least once.
type command struct {
	id, method, text string
	params           params
	first            json.RawMessage // its first answer; guarded by the session's mutex
}

// turn returns the turn that the command's answer names, or "" if it has had none.
func (c *command) turn() string {
	var ack struct {
		Turn string `json:"turnId"`
	}
	_ = json.Unmarshal(c.first, &ack)
	return ack.Turn
}

func newID() string { return uuid.Must(uuid.NewV7()).String() }

func newSession(stats *Stats) *session {
	s := &session{id: newID(), stats: stats, shown: map[string]*viewEvent{}, progress: newProgress()}
	s.start = s.newCommand("session/start", params{})
	return s
}

func (s *session) newCommand(method string, p params) *command {
	c := &command{id: newID(), method: method, params: p}
	p["sessionId"], p["commandId"] = s.id, c.id
	return c
}

// newTurn adds a turn whose text is its own, and now and then spans many pages. The caller holds the mutex.
func (s *session) newTurn(ifBusy string) *command {
	c := s.newCommand("turn/start", params{"ifBusy": ifBusy})
	c.text = c.id + strings.Repeat(".", rand.N(1<<rand.N(16)))
	c.params["input"] = []params{{"type": "text", "text": c.text}}
	s.commands = append(s.commands, c)
	return c
}

// nextCommand returns one that a kill left unanswered, one that was already sent, or a new one.
func (s *session) nextCommand() (c *command) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch n := len(s.retries); {
	case n > 0:
		c, s.retries = s.retries[n-1], s.retries[:n-1]
		return c
	case len(s.commands)-len(s.progress.inputs) >= maxBacklog, len(s.commands) > 0 && rand.N(5) == 0:
		return s.commands[rand.N(len(s.commands))]
	}
	return s.newTurn([]string{"queue", "queue", "queue", "queue", "queue", "queue", "queue", "steer", "steer", "replace"}[rand.N(10)])
}

// send sends a command, and requires that a repeat gets the same answer as the first time.
func (s *session) send(ctx context.Context, to *client.Client, c *command) error {
	var answer json.RawMessage
	err := to.Call(ctx, c.method, c.params, &answer)
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case err != nil:
		if c.first == nil && c != s.start && !slices.Contains(s.retries, c) {
			s.retries = append(s.retries, c)
		}
		if c.first == nil && hostIsGone(err) {
			s.stats.Unanswered.Add(1)
		}
		return fmt.Errorf("%s %s in session %s: %w", c.method, c.id, s.id, err)
	case c.first == nil:
		s.stats.Acks.Add(1)
		c.first = answer
	case bytes.Equal(c.first, answer):
		s.stats.Replays.Add(1)
	default:
		return fmt.Errorf("%s %s was answered %s, and now %s", c.method, c.id, c.first, answer)
	}
	return nil
}

// approve decides what the session was last seen to ask, if anything. It allows each call but one that may be a repeat.
func (s *session) approve(ctx context.Context, c *client.Client) error {
	s.mu.Lock()
	request := s.progress.pendingApproval()
	s.mu.Unlock()
	if request == nil {
		return nil
	}
	decision := params{"approvalId": request.Approval, "requirementId": request.Requirement, "choiceId": "allow_once"}
	if request.Warning != nil {
		decision["choiceId"] = "abort"
	}
	err := c.Call(ctx, "approval/decide", s.newCommand("approval/decide", decision).params, nil)
	if refusedAs(err, "approvalAlreadyResolved") {
		return nil
	}
	return err
}

// open loads the session, by a resume or by sending its start again.
func (s *session) open(ctx context.Context, c *client.Client) error {
	if s.started.Load() && rand.N(4) > 0 {
		return c.Call(ctx, "session/resume", params{"sessionId": s.id, "commandId": newID(), "excludeItems": true}, nil)
	}
	err := s.send(ctx, c, s.start)
	if err == nil {
		s.started.Store(true)
	}
	return err
}

func refusedAs(err error, kinds ...string) bool {
	refusal, ok := errors.AsType[*client.Error](err)
	return ok && slices.Contains(kinds, refusal.Data.Kind)
}
