package agent

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/refold/refold/host"
)

// Func makes a tool of a Go function.
//
// The schema of its arguments comes from In, which is a struct or a map. A field
// is required unless its json tag has omitempty or omitzero, and its jsonschema
// tag describes it to the model. Arguments that do not fit fail the call
// without running it, and the model is told why.
//
// The model is shown a string result as it is, any other result as JSON, and an
// error as its text. [CallFrom] tells the function which call it is serving.
//
// Func panics if In has no JSON Schema or is not an object, as that is a mistake in the program.
func Func[In, Out any](name, description string, run func(context.Context, In) (Out, error), options ...Option) Tool {
	arguments, err := newArguments[In]()
	if err != nil {
		panic(fmt.Sprintf("agent.Func(%q): %v", name, err))
	}
	tool := Tool{
		ToolSpec: ToolSpec{Name: name, Description: description, Schema: arguments.schema},
		Validate: arguments.validate,
		Run: func(ctx context.Context, args json.RawMessage) (string, error) {
			in, err := arguments.decode(args)
			if err != nil {
				return "", err
			}
			out, err := run(ctx, in)
			if err != nil {
				return "", err
			}
			return resultText(out)
		},
	}
	return tool.With(options...)
}

// arguments reads a call's arguments as a value of type In.
type arguments[In any] struct {
	schema   json.RawMessage
	resolved *jsonschema.Resolved
}

func newArguments[In any]() (*arguments[In], error) {
	schema, err := jsonschema.For[In](nil)
	if err != nil {
		return nil, err
	}
	if schema.Type != "object" {
		return nil, fmt.Errorf("a tool's input must be a struct or a map, and %T is neither", *new(In))
	}
	if schema.Properties == nil {
		schema.Properties = map[string]*jsonschema.Schema{} // some endpoints refuse an object without them
	}
	resolved, err := schema.Resolve(nil)
	if err != nil {
		return nil, err
	}
	text, err := json.Marshal(schema)
	if err != nil {
		return nil, err
	}
	return &arguments[In]{schema: text, resolved: resolved}, nil
}

func (a *arguments[In]) validate(args json.RawMessage) error {
	var object map[string]any
	if err := json.Unmarshal(args, &object); err != nil {
		return err
	}
	if err := a.resolved.Validate(object); err != nil {
		return err
	}
	// The schema does not know all that the type refuses, such as a malformed time.
	_, err := a.decode(args)
	return err
}

func (a *arguments[In]) decode(args json.RawMessage) (In, error) {
	var in In
	err := json.Unmarshal(args, &in)
	return in, err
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
		return "", fmt.Errorf("the call ran, but its result cannot be written as JSON: %w", err)
	}
	return strings.TrimSuffix(text.String(), "\n"), nil
}

// Call describes the call that a tool is serving.
type Call struct {
	Session   host.ID
	Turn      host.ID
	Labels    host.Labels // the session's
	Workspace string      // the session's directory, if it has one
	// Key is the same each time that this call is run, and differs from that of
	// every other call. Give it to any service that takes an idempotency key.
	Key host.ID
}

type callContextKey struct{}

// CallFrom returns the call that ctx was made for, or the zero Call outside a tool.
func CallFrom(ctx context.Context) Call {
	call, _ := ctx.Value(callContextKey{}).(Call)
	return call
}

// WithCall returns a context for which [CallFrom] returns call. It lets a test call a tool's function directly.
func WithCall(ctx context.Context, call Call) context.Context {
	return context.WithValue(ctx, callContextKey{}, call)
}
