package main

import (
	"strings"
	"sync/atomic"
	"time"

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

// maxCalls is how often the model asks for the tool in one turn.
const maxCalls = 2

// toolArgs are the arguments of the one tool.
type toolArgs struct {
	Order string `json:"order"`
}

// script is the model and the tool that every runtime is given. The model
// answers a prompt by calling the tool, and the tool's result with answerText.
// If the call fails, it asks once more, as real models do.
type script struct {
	// lastMessageOnly spares the model its walk through the context, so that only the runtime's work is timed.
	lastMessageOnly bool
	onEffect        func() error // optional
	onAnswer        func()       // optional

	// wakeAt, if set, is until when the tool sleeps. It then has no effect.
	wakeAt time.Time

	sleeps    atomic.Int64
	effects   atomic.Int64
	bytesRead atomic.Int64 // by the model
}

// callsTool reports whether the model asks for the tool, given the turn's calls so far.
func callsTool(calls int, lastFailed bool) bool { return calls == 0 || lastFailed && calls < maxCalls }

func (s *script) runTool() (string, error) {
	s.effects.Add(1)
	if s.onEffect == nil {
		return toolResult, nil
	}
	return toolResult, s.onEffect()
}

func (s *script) sleep() time.Duration {
	s.sleeps.Add(1)
	return time.Until(s.wakeAt)
}

func (s *script) answer() string {
	if s.onAnswer != nil {
		s.onAnswer()
	}
	return answerText
}
