package acp

import (
	"context"
	"errors"
	"strings"

	sdk "github.com/coder/acp-go-sdk"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/host"
)

const compactCommand = "compact"

// sendCommands offers the slash commands. A client sends one as the text of a prompt.
func (s *session) sendCommands() {
	s.send(sdk.SessionUpdate{AvailableCommandsUpdate: &sdk.SessionAvailableCommandsUpdate{AvailableCommands: []sdk.AvailableCommand{
		{Name: compactCommand, Description: "Summarise the conversation, to make room in the model's context"},
	}}})
}

// asksToCompact reports whether a prompt is the command and nothing else. Anything more is meant for the model.
func asksToCompact(input host.Input) bool {
	return strings.TrimSpace(input.Text) == "/"+compactCommand && len(input.Images) == 0
}

// compact answers its prompt once the summary has been made. No command stops a summary, so a cancel only ends the wait.
func (s *server) compact(ctx context.Context, name sdk.SessionId) (sdk.PromptResponse, error) {
	command := host.NewID()
	var open *session
	var end <-chan *event.TurnEnded
	err := s.withOpenSession(name, func(found *session) error {
		open = found
		end = open.awaitTurn(command)
		return open.startCompaction(command)
	})
	if err != nil {
		return sdk.PromptResponse{}, err
	}
	defer context.AfterFunc(ctx, func() { open.endTurn(&event.TurnEnded{Turn: command, Terminal: event.Cancelled}) })()
	return open.responseAt(end)
}

func (s *session) startCompaction(command host.ID) error {
	ack, err := s.handle.Submit(s.server.lifetime, command, host.Compact{})
	_, hadNoTurn := errors.AsType[*fold.Rejection](err)
	switch {
	case hadNoTurn, err == nil && ack.Outcome == event.Noop:
		s.sendText(command, event.AgentMessage, "There is nothing new to summarise.")
		s.endTurn(&event.TurnEnded{Turn: command, Terminal: event.Completed})
		return nil
	case err != nil:
		s.abandonTurn(command)
	}
	return err
}

// endCompaction answers the prompt that asked for a compaction, as if that had been its turn.
func (s *session) endCompaction(item *event.Item) {
	s.endTurn(&event.TurnEnded{Turn: item.Command, Terminal: item.Status, Error: &event.TurnError{Kind: event.ModelError, Message: item.Failure}})
}
