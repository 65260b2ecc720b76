//go:build unix

package pgsoak

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/refold/refold/bench/internal/shop"
	"github.com/refold/refold/eventlog/event"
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

// runTurn starts a turn, answers what it waits for, and waits for its end. In half of the turns it also sends notes all along.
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
		if err := errors.Join(c.answer(ctx, h, state), c.resolveSome(ctx, h, state.UnknownCalls)); err != nil {
			return err
		}
	}
}

// answer approves each call but one that may be a repeat, and plays the jobs. Some ids it ignores, so that their waits run out.
//
// A replica that has not yet learned that it lost the session may show a wait again. The same command id makes its answer a replay.
func (c *client) answer(ctx context.Context, h *history, state Reply) error {
	request := Request{Operation: decide, Subject: state.Approval, Affirms: !state.MayRepeat}
	if state.Approval == (host.ID{}) {
		request = Request{Operation: complete, Subject: state.Deferred}
	}
	const ignoredOneIn = 8
	isIgnored := request.Subject[len(request.Subject)-1]%ignoredOneIn == 0 && !state.MayRepeat
	if request.Subject == (host.ID{}) || isIgnored {
		return nil
	}
	request.Command = host.CommandID(request.Subject.String())
	return c.submit(ctx, h, request)
}

// resolveSome plays an operator, who now and then looks an unknown call up in the till, and tells the truth.
func (c *client) resolveSome(ctx context.Context, h *history, unknown []event.PastCall) error {
	if len(unknown) == 0 || rand.N(10) > 0 {
		return nil
	}
	call := unknown[rand.N(len(unknown))]
	var args shop.Args
	if err := json.Unmarshal([]byte(call.Args), &args); err != nil {
		return err
	}
	happened, err := c.soak.till.Settle(shop.Run{Order: args.Order, Key: call.Item.String(), Attempt: shop.AnyAttempt})
	if err != nil {
		return err
	}
	return c.submit(ctx, h, Request{Operation: resolve, Command: host.NewID(), Subject: call.Item, Affirms: happened})
}

func (c *client) submit(ctx context.Context, h *history, request Request) error {
	request.Session = h.session
	reply, err := c.callUntilAnswered(ctx, request)
	if err != nil || reply.TooLate {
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
