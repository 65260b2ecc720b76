package agent

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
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
	value, _ := json.Marshal(nestSchema(t.Schema, "#/properties/value")) // it was decoded from JSON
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
		return "", fmt.Errorf("the value does not fit the schema, so call finish again with one that does: %w", err)
	}
	return value.String(), nil
}

// nestSchema returns schema as it must read at the place that pointer names in another
// schema. It only guides the model: a value is checked against the original.
func nestSchema(schema json.RawMessage, pointer string) map[string]any {
	decoder := json.NewDecoder(bytes.NewReader(schema))
	decoder.UseNumber()
	var root map[string]any
	if err := decoder.Decode(&root); err != nil || root == nil {
		return map[string]any{} // the schema is absent or a boolean, which few servers take
	}
	// Servers resolve a reference from the top of the parameters, whatever $id says.
	id, _ := root["$id"].(string)
	delete(root, "$id")
	delete(root, "$schema")
	rebaseReferences(root, strings.TrimSuffix(id, "#"), pointer)
	return root
}

// rebaseReferences makes the references to the document called id start at pointer.
func rebaseReferences(schema any, id, pointer string) {
	if list, ok := schema.([]any); ok {
		for _, member := range list {
			rebaseReferences(member, id, pointer)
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
				rebaseReferences(member, id, pointer)
			}
		default:
			rebaseReferences(value, id, pointer)
		}
	}
}
