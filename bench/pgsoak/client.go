//go:build unix

package pgsoak

import (
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/refold/refold/host"
)

const (
	turnsPerSession = 8
	attemptTimeout  = 2 * leaseTimeout
)

// client sends each request to a random one of its replicas until one answers.
type client struct {
	soak     *soak
	replicas []*replica
	sessions []*history
}

// history is what a client was told about one session.
type history struct {
	session host.ID
	acked   []host.ID // commands, turns included
	turns   []host.ID
}

func isClosed(channel <-chan struct{}) bool {
	select {
	case <-channel:
		return true
	default:
		return false
	}
}

// contend keeps adding notes to a session that clients of the other replicas write to as well.
// A replica that has lost the session without knowing it is therefore soon asked to write to it.
func (c *client) contend(ctx context.Context, session host.ID, stop <-chan struct{}) error {
	c.sessions = []*history{{session: session}}
	for !isClosed(stop) {
		if err := c.submit(ctx, c.sessions[0], Request{Operation: addNote, Command: host.NewID()}); err != nil {
			return err
		}
		if err := sleepBetween(ctx, 0, 50*time.Millisecond); err != nil {
			return err
		}
	}
	return nil
}

// runTurns runs one turn after another, in sessions of its own.
func (c *client) runTurns(ctx context.Context, stop <-chan struct{}) error {
	for turn := 0; !isClosed(stop); turn++ {
		if turn%turnsPerSession == 0 {
			if err := c.startSession(ctx); err != nil {
				return err
			}
		}
		if err := c.runTurn(ctx, c.sessions[len(c.sessions)-1]); err != nil {
			return err
		}
	}
	return nil
}

func (c *client) startSession(ctx context.Context) error {
	command := host.NewID()
	session := host.SessionFor(command)
	_, err := c.callUntilAnswered(ctx, Request{Operation: startSession, Session: session, Command: command})
	c.sessions = append(c.sessions, &history{session: session})
	return err
}

// runTurn starts a turn, approves what it asks, and waits for its end. In half of the turns it also sends notes all along.
func (c *client) runTurn(ctx context.Context, h *history) error {
	turn, sendsNotes := host.NewID(), rand.N(2) == 0
	if err := c.submit(ctx, h, Request{Operation: startTurn, Command: turn}); err != nil {
		return err
	}
	h.turns = append(h.turns, turn)
	for {
		if sendsNotes {
			if err := c.submit(ctx, h, Request{Operation: addNote, Command: host.NewID()}); err != nil {
				return err
			}
		}
		if err := sleepBetween(ctx, 10*time.Millisecond, 100*time.Millisecond); err != nil {
			return fmt.Errorf("turn %s of session %s has not ended: %w", turn, h.session, err)
		}
		state, err := c.callUntilAnswered(ctx, Request{Operation: inspect, Session: h.session, Subject: turn})
		if err != nil || !state.Unfinished {
			return err
		}
		if state.Approval == (host.ID{}) {
			continue
		}
		// A replica that has not yet learned that it lost the session may show an approval again. The same id makes that a replay.
		if err := c.submit(ctx, h, Request{Operation: approve, Command: host.CommandID(state.Approval.String()), Subject: state.Approval}); err != nil {
			return err
		}
	}
}

func (c *client) submit(ctx context.Context, h *history, request Request) error {
	request.Session = h.session
	reply, err := c.callUntilAnswered(ctx, request)
	if err != nil {
		return err
	}
	h.acked = append(h.acked, request.Command)
	c.soak.stats.add(Acks, 1)
	if reply.Replayed {
		c.soak.stats.add(Replays, 1)
	}
	return nil
}

func (c *client) callUntilAnswered(ctx context.Context, request Request) (Reply, error) {
	for {
		// A short wait leaves many attempts under way, to race with their retries.
		attempt, cancel := context.WithTimeout(ctx, attemptTimeout/8+rand.N(attemptTimeout/2))
		reply, err := c.replicas[rand.N(len(c.replicas))].call(attempt, request)
		cancel()
		if err == nil && reply.Refusal != "" {
			return reply, fmt.Errorf("%+v was refused: %s", request, reply.Refusal)
		}
		if err == nil {
			return reply, nil
		}
		if stopped := sleepBetween(ctx, 0, 40*time.Millisecond); stopped != nil {
			return reply, fmt.Errorf("%+v has no answer (%w): %w", request, err, stopped)
		}
	}
}
