package endpoint

import (
	"strings"

	"github.com/refold/refold/fold"
	"github.com/refold/refold/host/runner/agent"
)

const cutMessage = "the model's answer was cut off at its token limit: ask it to continue, or raise the limit (--max-output-tokens)"

// CheckStop returns nil if reason, in any server's words, says that the model stopped of its own accord.
func CheckStop(reason string) error {
	switch strings.ToLower(reason) {
	case "stop", "tool_calls", "function_call", "tool_use", "eos", "eos_token", "end_turn", "stop_sequence":
		return nil
	case "length", "max_tokens", "max_output_tokens":
		return &agent.ModelError{Class: agent.OutputCut, Message: cutMessage}
	case "model_context_window_exceeded", "model_length":
		return &agent.ModelError{Class: agent.Overflow, Message: "the model's answer ran into the end of its context window"}
	case "content_filter", "refusal":
		return &agent.ModelError{Class: agent.Filtered, Message: "the endpoint's content filter cut off the answer"}
	case "malformed_function_call":
		return &agent.ModelError{Class: agent.Garbled, Message: "the model wrote a malformed call"}
	}
	return Transient("the model stopped early, giving the reason %.200q", reason)
}

// CheckCallCount refuses a reply with more calls than a step can record.
func CheckCallCount(calls int) error {
	if calls > fold.MaxCalls {
		return Permanent("the model made more than %d tool calls at once", fold.MaxCalls)
	}
	return nil
}
