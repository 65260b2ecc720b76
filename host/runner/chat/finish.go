package chat

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	openai "github.com/sashabaranov/go-openai"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/host"
)

const finishTool = "finish"

// requiredFinish returns the session's termination if its turns must end through finish, or else nil.
func requiredFinish(step *host.Step) *fold.Termination {
	if t := step.Pins.Rlm().Termination; t != nil && t.Kind == fold.FinishRequired {
		return t
	}
	return nil
}

func finishDefinition(t *fold.Termination) openai.FunctionDefinition {
	return openai.FunctionDefinition{
		Name:        finishTool,
		Description: "End the turn with your final answer. Call it by itself, once all other work is done.",
		Parameters: map[string]any{
			"type":       "object",
			"properties": map[string]any{"value": nest(t.Schema, "#/properties/value")},
			"required":   []string{"value"},
		},
	}
}

// finishValue returns the value of a finish call as JSON, if the schema accepts it.
func finishValue(t *fold.Termination, args event.JSON) (string, error) {
	var members map[string]json.RawMessage
	var value bytes.Buffer
	if json.Unmarshal([]byte(args), &members) != nil || json.Compact(&value, members["value"]) != nil {
		return "", errors.New(`finish needs a "value": call it again with one`)
	}
	validate, err := t.Validator()
	if err != nil {
		return "", err
	}
	if err := validate(event.JSON(value.String())); err != nil {
		return "", fmt.Errorf("the value does not fit the schema, so call finish again with one that does: %w", err)
	}
	return value.String(), nil
}

// nest returns schema as it must read at the place that pointer names in another
// schema. It only guides the model: a value is checked against the original.
func nest(schema json.RawMessage, pointer string) any {
	decoder := json.NewDecoder(bytes.NewReader(schema))
	decoder.UseNumber()
	var root map[string]any
	if decoder.Decode(&root) != nil || root == nil {
		return struct{}{} // absent or boolean, which few servers take
	}
	// Servers resolve a reference from the top of the parameters, whatever $id says.
	id, _ := root["$id"].(string)
	delete(root, "$id")
	delete(root, "$schema")
	rebase(root, strings.TrimSuffix(id, "#"), pointer)
	return root
}

// rebase makes the references to the document called id start at pointer.
func rebase(schema any, id, pointer string) {
	if list, ok := schema.([]any); ok {
		for _, member := range list {
			rebase(member, id, pointer)
		}
	}
	object, _ := schema.(map[string]any)
	if own, _ := object["$id"].(string); own != "" && own[0] != '#' {
		return // a document of its own
	}
	for keyword, value := range object {
		switch keyword {
		case "const", "default", "enum", "examples": // data, not schemas
		case "$ref":
			ref, _ := value.(string)
			document, path, _ := strings.Cut(ref, "#")
			if (document == "" || document == id) && (path == "" || path[0] == '/') {
				object[keyword] = pointer + path
			}
		case "$defs", "definitions", "dependencies", "dependentSchemas", "patternProperties", "properties": // keyed by names, not keywords
			named, _ := value.(map[string]any)
			for _, member := range named {
				rebase(member, id, pointer)
			}
		default:
			rebase(value, id, pointer)
		}
	}
}
