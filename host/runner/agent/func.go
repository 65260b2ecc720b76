package agent

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host/runner/agent/internal/jsontype"
)

// Func makes a tool of a Go function.
//
// The schema of its arguments comes from In, which is a struct or a map, by the
// rules of encoding/json. A field is required unless its json tag has omitempty or
// omitzero, and its jsonschema tag describes it to the model. Arguments that do not
// fit fail the call without running it, and the model is told which field is wrong.
//
// A type T, at any depth, can say more of itself with either of these methods:
//
//	Enum() []T                   // the values that it may have
//	JSONSchema() json.RawMessage // its whole schema, which its values are checked against
//
// A type with UnmarshalJSON that is not written as its fields, or as text, should
// state its schema: otherwise the model is told only that it is some JSON value.
// A number in a field of type any is a float64, or a [json.Number] if that would change an integer.
//
// The model is shown a string result as it is, any other result as JSON, and an
// error as its text. [CallFrom] tells the function which call it is serving.
// See [Unknown] and [NoEffect] for what an error means, and [Defer] and [Sleep] for calls that take long.
//
// Func panics if JSON cannot fill In, or In is not an object, as that is a mistake in the program.
func Func[In, Out any](name, description string, run func(context.Context, In) (Out, error), options ...Option) Tool {
	arguments := argumentsOf[In](fmt.Sprintf("agent.Func(%q)", name))
	tool := Tool{
		ToolSpec: ToolSpec{Name: name, Description: description, Schema: arguments.Schema()},
		Validate: func(args json.RawMessage) error {
			_, err := arguments.Read(args)
			return err
		},
		Run: func(ctx context.Context, args json.RawMessage) (string, error) {
			in, err := arguments.Read(args)
			if err != nil {
				return "", NoEffect(err)
			}
			out, err := run(ctx, in)
			if err != nil {
				return "", err
			}
			return resultText(out)
		},
		respell: func(args json.RawMessage, names []string) event.JSON { return respell(arguments, args, names) },
	}
	return tool.With(options...)
}

// argumentsOf returns the form of a tool's arguments. It panics, in the name of caller, if In cannot be that.
func argumentsOf[In any](caller string) *jsontype.Type[In] {
	arguments, err := jsontype.ForObject[In]()
	if err != nil {
		panic(fmt.Sprintf("%s: %v", caller, err))
	}
	return arguments
}

// respell returns the named members of args as encoding/json writes what they are read as, or "" if that changes none.
// A member stays as it is unless both spellings read as the same value, since a type may write less than it holds.
func respell[In any](arguments *jsontype.Type[In], args json.RawMessage, names []string) event.JSON {
	in, err := arguments.Read(args)
	if err != nil {
		return ""
	}
	var stated, written map[string]json.RawMessage
	text, _ := json.Marshal(&in) // Of a type that cannot be written, nothing is respelled.
	if json.Unmarshal(text, &written) != nil || json.Unmarshal(args, &stated) != nil {
		return ""
	}
	changed := false
	for _, name := range names {
		if written[name] == nil || bytes.Equal(written[name], stated[name]) {
			continue
		}
		respelled := maps.Clone(stated)
		respelled[name] = written[name]
		text, _ = json.Marshal(respelled)
		if again, err := arguments.Read(text); err == nil && reflect.DeepEqual(again, in) {
			stated, changed = respelled, true
		}
	}
	if !changed {
		return ""
	}
	maps.DeleteFunc(stated, func(name string, _ json.RawMessage) bool { return !slices.Contains(names, name) })
	text, _ = json.Marshal(stated)
	return event.JSON(text)
}

// resultText returns what the model is shown of a function's result.
func resultText[Out any](out Out) (string, error) {
	if text, isText := any(out).(string); isText {
		return text, nil
	}
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(out); err != nil {
		return "", Unknown(fmt.Errorf("the call ran, but its result cannot be written as JSON: %w", err))
	}
	return strings.TrimSuffix(text.String(), "\n"), nil
}
