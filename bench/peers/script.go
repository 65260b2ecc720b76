package main

import (
	"strings"
	"sync/atomic"

	"github.com/refold/refold/host"
)

// agentRuntime runs the turns of an agent, and stores them durably.
type agentRuntime interface {
	// newSession stores a session under that id.
	newSession(session host.ID) error
	// runTurn sends the prompt as that turn, and returns its answer once that is stored.
	runTurn(session, turn host.ID) (string, error)
	// answerOf returns the answer of a turn that was sent before, or "" if it has
	// none. It waits for a turn that the runtime is carrying on, and sends nothing.
	answerOf(session, turn host.ID) (string, error)
	Close() error
}

// runtimeContender is an agent runtime under a name.
type runtimeContender struct {
	name string
	open func(dir string, s *script) (agentRuntime, error)
}

const (
	toolName    = "refund"
	toolPurpose = "Refunds an order."
	orderNumber = "A-1042"
	prompt      = "Please refund order " + orderNumber + ", and tell me when the money will arrive."
)

// These are 1 KiB each.
var (
	toolResult = strings.Repeat("The refund was sent to the card.", 32)
	answerText = strings.Repeat("It should arrive in three days. ", 32)
)

// toolArgs are the arguments of the one tool.
type toolArgs struct {
	Order string `json:"order"`
}

// script is the model and the tool that every runtime is given. The model
// answers a prompt by calling the tool, and the tool's result with answerText.
type script struct {
	// lastMessageOnly spares the model its walk through the context, so that only the runtime's work is timed.
	lastMessageOnly bool
	onEffect        func() error // optional
	onAnswer        func()       // optional

	effects   atomic.Int64
	bytesRead atomic.Int64 // by the model
}

func (s *script) runTool() (string, error) {
	s.effects.Add(1)
	if s.onEffect == nil {
		return toolResult, nil
	}
	return toolResult, s.onEffect()
}

func (s *script) answer() string {
	if s.onAnswer != nil {
		s.onAnswer()
	}
	return answerText
}
