package agent

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/host/runner/agent/internal/jsontype"
)

const finishTool = "finish"

// outputFor returns the form of a session's answers, or nil if they are prose.
// Its error is a [*fold.RlmSessionConfigConflict], if the agent and the session's pins disagree.
func (a Agent) outputFor(rlm fold.RlmSessionConfig) (Output, error) {
	pinned := rlm.Termination
	switch {
	case pinned == nil:
		return a.Output, nil
	case a.Output == nil && pinned.Kind == fold.FinishRequired:
		return pinnedOutput{pinned}, nil
	case a.Output == nil:
		return nil, nil
	}
	own := &fold.Termination{Kind: fold.FinishRequired, Schema: a.Output.schema()}
	if !pinned.Allows(*own) {
		return nil, &fold.RlmSessionConfigConflict{
			Fact: fold.TerminationFact, Recorded: fold.RlmSessionConfig{Termination: pinned}, Requested: fold.RlmSessionConfig{Termination: own},
		}
	}
	return a.Output, nil
}

// pinnedOutput is the form that a session's own termination demands.
type pinnedOutput struct{ *fold.Termination }

func (o pinnedOutput) schema() json.RawMessage { return o.Schema }

func (o pinnedOutput) accept(value []byte) ([]byte, error) {
	validate, err := o.Validator()
	if err != nil {
		return nil, err
	}
	return value, jsontype.Explain(validate(event.JSON(value)))
}

func finishSpec(output Output) ToolSpec {
	value := jsontype.Nest(output.schema(), "#/properties/value") // it only guides the model: a value is checked against the original
	return ToolSpec{
		Name:        finishTool,
		Description: "End the turn with your final answer. Call it by itself, once all other work is done.",
		Schema:      fmt.Appendf(nil, `{"type":"object","properties":{"value":%s},"required":["value"]}`, value),
	}
}

// finishValue returns the value of a finish call as JSON, if output accepts it.
func finishValue(output Output, args event.JSON) (string, error) {
	var members map[string]json.RawMessage
	if err := json.Unmarshal([]byte(args), &members); err != nil {
		return "", err
	}
	var value bytes.Buffer
	if err := json.Compact(&value, members["value"]); err != nil {
		return "", errors.New(`finish needs a "value": call it again with one`)
	}
	answer, err := output.accept(value.Bytes())
	if err != nil {
		return "", fmt.Errorf("call finish again with a value that fits: %w", err)
	}
	return string(answer), nil
}
