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

// requiredFinish returns the session's termination if its turns must end through finish, or else nil.
func requiredFinish(rlm fold.RlmSessionConfig) *fold.Termination {
	if t := rlm.Termination; t != nil && t.Kind == fold.FinishRequired {
		return t
	}
	return nil
}

func finishSpec(t *fold.Termination) ToolSpec {
	value := jsontype.Nest(t.Schema, "#/properties/value") // it only guides the model: a value is checked against the original
	return ToolSpec{
		Name:        finishTool,
		Description: "End the turn with your final answer. Call it by itself, once all other work is done.",
		Schema:      fmt.Appendf(nil, `{"type":"object","properties":{"value":%s},"required":["value"]}`, value),
	}
}

// finishValue returns the value of a finish call as JSON, if the schema accepts it.
func finishValue(t *fold.Termination, args event.JSON) (string, error) {
	var members map[string]json.RawMessage
	if err := json.Unmarshal([]byte(args), &members); err != nil {
		return "", err
	}
	var value bytes.Buffer
	if err := json.Compact(&value, members["value"]); err != nil {
		return "", errors.New(`finish needs a "value": call it again with one`)
	}
	validate, err := t.Validator()
	if err != nil {
		return "", err
	}
	if err := validate(event.JSON(value.String())); err != nil {
		return "", fmt.Errorf("the value does not fit the schema, so call finish again with one that does: %w", jsontype.Explain(err))
	}
	return value.String(), nil
}
