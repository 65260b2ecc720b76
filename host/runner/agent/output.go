package agent

import (
	"encoding/json"
	"fmt"

	"github.com/refold/refold/host"
	"github.com/refold/refold/host/runner/agent/internal/jsontype"
)

// Output is the form of an agent's answers. [Typed] makes one.
type Output interface {
	schema() json.RawMessage
	// accept returns a value as the turn's answer, or what to tell the model if it does not fit.
	accept(value []byte) ([]byte, error)
}

// TypedOutput is the [Output] of an agent whose answers are values of T.
type TypedOutput[T any] struct{ form *jsontype.Type[T] }

// Typed has each turn end with a value of T, which the model gives to a built-in
// finish tool. The turn's Answer is that value as JSON. T's schema follows the rules
// of [Func], and a model whose value does not fit is told why and tries again.
//
// Typed panics if JSON cannot fill T, as that is a mistake in the program.
func Typed[T any]() TypedOutput[T] {
	form, err := jsontype.For[T]()
	if err != nil {
		panic(fmt.Sprintf("agent.Typed: %v", err))
	}
	return TypedOutput[T]{form}
}

// Read returns the value that a turn ended with. It fails for a turn that did
// not complete, and for an answer of an earlier deploy that does not fit T.
func (o TypedOutput[T]) Read(result host.TurnResult) (T, error) {
	var none T
	switch {
	case result.Error != nil:
		return none, fmt.Errorf("the turn failed: %w", result.Error)
	case result.Terminal != host.Completed:
		return none, fmt.Errorf("the turn ended %s, with no answer", result.Terminal)
	}
	value, err := o.form.Read([]byte(result.Answer))
	if err != nil {
		return none, fmt.Errorf("the turn's answer is no %T: %w", none, err)
	}
	return value, nil
}

func (o TypedOutput[T]) schema() json.RawMessage             { return o.form.Schema() }
func (o TypedOutput[T]) accept(value []byte) ([]byte, error) { return o.form.Respell(value) }
