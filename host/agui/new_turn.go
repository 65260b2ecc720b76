package agui

import (
	"context"
	"crypto/sha256"
	"errors"
	"slices"

	"github.com/refold/refold/eventlog/codec"
	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/host"
)

// newTurn is a turn that a request asks for. Its id derives from what makes it new, so a request that is repeated starts it once.
type newTurn struct {
	id       host.ID
	command  host.StartTurn
	messages []*clientMessage // the new ones
}

// newTurn returns the turn that the request asks for and the thread does not have, or nil.
// It checks the command, so that a bad request changes nothing.
func (a *admission) newTurn(ctx context.Context) (turn *newTurn, err error) {
	last := a.input.indexOfLast(roleUser)
	if last < 0 || a.isSpent || a.input.messages[last] == a.gone {
		return nil, nil
	}
	message := a.input.messages[last]
	known, endsInput := a.found.prompts[message], len(a.input.prompts()) > 0
	switch {
	case known == nil && endsInput:
		turn, err = a.turnOfNewMessages()
	case known == nil, known.turn == (host.ID{}):
		return nil, nil
	case a.input.regenerates && !a.found.regenerated, !a.input.regenerates && endsInput && !known.isCopy:
		turn, err = a.turnInPlaceOf(ctx, message, known)
	default:
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	_, err = fold.NewIntake(turn.id, turn.command)
	return turn, err
}

// turnOfNewMessages takes the messages after the last one that the thread has.
func (a *admission) turnOfNewMessages() (*newTurn, error) {
	turn := &newTurn{}
	var inputs []host.Input
	for _, m := range slices.Backward(a.input.prompts()) {
		if a.found.prompts[m] != nil || m == a.gone {
			break
		}
		if isLast := len(inputs) == 0; isLast {
			if _, err := m.body(); err != nil {
				return nil, err
			}
		}
		input, err := a.inputOf(m)
		// A client keeps a message that was refused. It must not have the later ones refused too.
		if isUsable := err == nil && input.Size() > 0 && m.ID() != ""; isUsable || len(inputs) == 0 {
			inputs, turn.messages = append(inputs, input), append(turn.messages, m)
		}
	}
	slices.Reverse(inputs)
	slices.Reverse(turn.messages)
	// The first message names the turn, so a request that has one more cannot start it again beside this one.
	turn.id = a.thread.commandID("agui message", turn.messages[0].ID())
	if a.input.regenerates {
		turn.id = a.regenerationID() // The same request again must not replace this turn.
	}
	turn.command = a.startTurn(inputs)
	return turn, nil
}

// turnInPlaceOf returns the turn of an edit or a regeneration. All of its prompts come from the log, but for an edited one.
func (a *admission) turnInPlaceOf(ctx context.Context, m *clientMessage, known *knownPrompt) (*newTurn, error) {
	turn := &newTurn{id: a.regenerationID()}
	inputs := slices.Clone(known.inputs)
	last := &inputs[len(inputs)-1]
	if !known.isCopy {
		edited, err := m.body()
		if err != nil {
			return nil, err
		}
		*last = edited
	}
	if !a.input.regenerates {
		digest := sha256.Sum256(codec.Marshal(last))
		turn.id = a.thread.commandID("agui edit", m.ID(), string(digest[:]))
	}
	last.Origin = event.Origin{Message: m.ID(), Request: a.request}
	turn.command = a.startTurn(inputs)

	var err error
	turn.command.Replaces, err = a.view.Replacement(ctx, known.turn)
	return turn, err
}

func (a *admission) regenerationID() host.ID { return event.Derive(a.request, "regeneration") }

func (a *admission) startTurn(inputs []host.Input) host.StartTurn {
	last := len(inputs) - 1
	return host.StartTurn{Earlier: inputs[:last], Input: inputs[last], Page: a.input.page}
}

// inputOf returns a message that the client has brought. One that was too large to keep is named.
func (a *admission) inputOf(m *clientMessage) (host.Input, error) {
	input, err := m.body()
	if errors.Is(err, errMessageTooLarge) {
		input, err = host.Input{Text: "[This message was left out, because it was too large.]"}, nil
	}
	input.Origin = event.Origin{Message: m.ID(), Request: a.request}
	return input, err
}
