package fold

import (
	"cmp"
	"encoding/json"
	"fmt"

	"github.com/refold/refold/eventlog/event"
)

// maxCustomBytes is the largest value of a custom event.
const maxCustomBytes = 1 << 20

// EventType declares a custom event of an embedder's own, whose value is a T as JSON.
// Name tells it from the session's other custom events.
type EventType[T any] struct{ Name string }

// With returns the command that appends the event. A value that has no JSON form is refused when it is submitted.
func (e EventType[T]) With(value T) AppendEvent {
	return AppendEvent{Type: e.Name, Value: marshalJSON(value)}
}

// In reads the event from a fact. It returns nil if the fact is another event, and an error if its value is no T.
func (e EventType[T]) In(fact event.Event) (*T, error) {
	custom, ok := fact.(*event.Custom)
	if !ok || custom.Type != e.Name {
		return nil, nil
	}
	value := new(T)
	if err := json.Unmarshal([]byte(custom.Value), value); err != nil {
		return nil, &InvalidError{fmt.Sprintf("the custom event %q", e.Name), "does not fit its Go type: " + err.Error()}
	}
	return value, nil
}

// AppendEvent appends a custom event. [EventType.With] makes one.
type AppendEvent struct {
	Type  string     `json:"type"`
	Value event.JSON `json:"value"`
}

// Method implements [Command].
func (AppendEvent) Method() event.Method { return "session/appendEvent" }
func (c AppendEvent) validate() error    { return checkCustom(event.Custom(c)) }

func (c AppendEvent) payload() []byte {
	c.Value = canonicalJSON(c.Value)
	return encode(c)
}

func (c AppendEvent) decide(t *tx, _ event.ID) event.CommandSettled {
	t.emit(&event.Custom{Type: c.Type, Value: compactJSON(c.Value)})
	return event.CommandSettled{Outcome: event.Accepted}
}

func checkCustom(e event.Custom) error {
	if err := cmp.Or(checkText("a custom event's type", e.Type, MaxNameBytes), checkText("a custom event's value", string(e.Value), maxCustomBytes)); err != nil {
		return err
	}
	if e.Type == "" || !json.Valid([]byte(e.Value)) {
		return &InvalidError{"a custom event", "needs a type and a value that has a JSON form"}
	}
	return nil
}
