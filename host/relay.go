package host

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/codec"
	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/host/internal/relay"
	"github.com/refold/refold/projections"
)

// On a store that is an [eventlog.Relay], a host that does not have a session asks the host that
// does. Every request is safe to repeat, so neither host remembers anything about the other.
// This file has the asking side, and relay_answer.go the answering side.

const (
	// relayRetryDelay is the pause when a session is leased and nobody answers for it, as during a load or a prune.
	relayRetryDelay = 25 * time.Millisecond
	// relayTextTimeout is how long a subscriber waits for streamed text before it looks at the log again.
	relayTextTimeout = time.Second
)

// relayRequest is what one host asks of another. One field is set.
type relayRequest struct {
	Command *relay.Command `json:"command"`
	// Text asks for what has been streamed into open messages, past each offset.
	Text []messageText `json:"text"`
	// Close asks for a [Session.Close].
	Close bool `json:"close"`
}

type relayAnswer struct {
	Result relay.Result  `json:"result"`
	Text   []messageText `json:"text"`
}

// messageText is the text of an open message from a byte offset on.
type messageText struct {
	Item   ID             `json:"item"`
	Type   event.ItemType `json:"type"`
	Offset int            `json:"offset"`
	Text   string         `json:"text"`
}

// canRelay reports whether the store carries requests to other hosts.
func (h *Host) canRelay() bool {
	return h.cfg.Store.Abilities().Relay != nil
}

// ask returns the answer of the host that has a session, or [eventlog.ErrNotAnswered].
func (h *Host) ask(ctx context.Context, session ID, request relayRequest) (answer relayAnswer, err error) {
	relay := h.cfg.Store.Abilities().Relay
	if relay == nil {
		return answer, eventlog.ErrNotAnswered
	}
	data, err := relay.Ask(ctx, session, codec.Marshal(&request))
	if err != nil {
		return answer, err
	}
	if err := codec.Unmarshal(data, &answer); err != nil {
		return answer, fmt.Errorf("the answer of the host that has session %s is unreadable: %w", session, err)
	}
	return answer, nil
}

// submitAnywhere gives a command to the host that has the session, and loads the session if none does.
func (h *Host) submitAnywhere(ctx context.Context, session, id ID, command Command) (Ack, error) {
	for {
		if h.canRelay() && !h.holdsOrClaims(session) && !h.Closing() {
			in, _ := fold.NewIntake(id, command)
			encoded := relay.EncodeCommand(in)
			encoded.Ceiling = h.cfg.Approval.Ceiling
			answer, err := h.ask(ctx, session, relayRequest{Command: encoded})
			if err == nil {
				return answer.Result.Decode()
			}
			if !errors.Is(err, eventlog.ErrNotAnswered) {
				return Ack{}, err
			}
		}
		ack, err := h.loadAndSubmit(ctx, session, id, command)
		if !is[*InUseError](err) || !h.canRelay() {
			return ack, err
		}
		if err := h.sleep(ctx, relayRetryDelay); err != nil {
			return Ack{}, err
		}
	}
}

// closeElsewhere has another host close a session, if one has it and the store can ask it to.
func (h *Host) closeElsewhere(ctx context.Context, session ID) error {
	if h.holdsOrClaims(session) {
		return nil
	}
	answer, err := h.ask(ctx, session, relayRequest{Close: true})
	if errors.Is(err, eventlog.ErrNotAnswered) {
		return nil
	}
	if err != nil {
		return err
	}
	_, err = answer.Result.Decode()
	return err
}

// deliverRelayedText delivers what another host has streamed into the open messages since
// the subscriber's cursor, and reports whether there was any.
func (sub *subscription) deliverRelayedText(ctx context.Context) (bool, error) {
	var wanted []messageText
	for _, next := range sub.progress.NextDeltas() {
		wanted = append(wanted, messageText(next))
	}
	if len(wanted) == 0 || !sub.host.canRelay() {
		return false, nil
	}
	askCtx, cancel := context.WithTimeout(ctx, relayTextTimeout)
	defer cancel()
	// A failure only delays the text, all of which is logged with the message's end.
	answer, _ := sub.host.ask(askCtx, sub.session, relayRequest{Text: wanted})
	now := event.At(sub.host.cfg.Clock.Now())
	for _, text := range answer.Text {
		if err := sub.deliver(ctx, ViewEvent{Time: now, Delta: new(projections.Delta(text))}); err != nil {
			return false, err
		}
	}
	return len(answer.Text) > 0, nil
}
