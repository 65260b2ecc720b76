package fold

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/refold/refold/eventlog/event"
)

// Pins are a session's pinned facts, as recorded and in the order of pinning. Do not change them.
type Pins []event.Pin

func (p Pins) find(plugin event.PluginID, fact string) (event.Pin, bool) {
	for _, pin := range p {
		if pin.Plugin == plugin && pin.Fact == fact {
			return pin, true
		}
	}
	return event.Pin{}, false
}

// Facts are values that one plugin states, by the name of the fact.
type Facts map[string]event.JSON

// PluginOptions is the one way to state facts, whichever plugin owns them. A
// stated fact is pinned if it is unset, accepted if it agrees, and refused if it differs.
type PluginOptions map[event.PluginID]Facts

// With returns the statements of o and those of more, which win. It changes neither.
func (o PluginOptions) With(more PluginOptions) PluginOptions {
	merged := PluginOptions{}
	for _, options := range []PluginOptions{o, more} {
		for plugin, facts := range options {
			if merged[plugin] == nil {
				merged[plugin] = Facts{}
			}
			maps.Copy(merged[plugin], facts)
		}
	}
	return merged
}

// statement is a fact as somebody states it.
type statement struct {
	event.Pin
	// declaration is the [Fact] that it was stated with, or zero if it was given as JSON.
	declaration declaration
}

// declaration is what [Fact.Is] records about itself. It travels in [Facts] beside the value.
type declaration struct {
	Plugin event.PluginID `json:"plugin"`
	Struct bool           `json:"struct"` // the value's Go type is a struct
}

// parseDeclaration returns zero for what [Fact.Is] did not write.
func parseDeclaration(text event.JSON) (d declaration) {
	_ = json.Unmarshal([]byte(text), &d)
	return d
}

// declarationPrefix and a fact's name make the key of its declaration. It is not UTF-8, so no fact has such a name.
const declarationPrefix = "\xff"

// statements returns what is stated, in a fixed order.
func (o PluginOptions) statements() (stated []statement) {
	for _, plugin := range slices.Sorted(maps.Keys(o)) {
		facts := o[plugin]
		for _, name := range slices.Sorted(maps.Keys(facts)) {
			if strings.HasPrefix(name, declarationPrefix) {
				continue
			}
			s := statement{Pin: event.Pin{Plugin: plugin, Fact: name, Value: compactJSON(facts[name])}}
			if declared, isTyped := facts[declarationPrefix+name]; isTyped {
				s.declaration = parseDeclaration(declared)
			}
			stated = append(stated, s)
		}
	}
	return stated
}

func (o PluginOptions) pins() (pins Pins) {
	for _, s := range o.statements() {
		pins = append(pins, s.Pin)
	}
	return pins
}

// statements returns the pins as statements.
func (p Pins) statements() (stated []statement) {
	for _, pin := range p {
		stated = append(stated, statement{Pin: pin})
	}
	return stated
}

// agreesWith reports whether the statement means the same as a recorded value.
func (s statement) agreesWith(recorded event.JSON) bool {
	switch {
	case s.Value == recorded:
		return true
	case s.declaration.Struct:
		return sameStruct(s.Value, recorded)
	}
	return canonicalJSON(s.Value) == canonicalJSON(recorded)
}

func (o PluginOptions) canonical() Pins {
	pins := o.pins()
	for i := range pins {
		pins[i].Value = canonicalJSON(pins[i].Value)
	}
	return pins
}

func (o PluginOptions) validate() error {
	if err := o.pins().Labels().Validate(); err != nil {
		return err
	}
	for _, s := range o.statements() {
		if s.Plugin == LabelsPluginID && !strings.HasPrefix(string(s.Value), `"`) {
			return &InvalidError{fmt.Sprintf("the label %.60q", s.Fact), "must have text for its value"}
		}
		if owner := s.declaration.Plugin; owner != "" && owner != s.Plugin {
			return &InvalidError{fmt.Sprintf("the fact %.60q", s.Fact), fmt.Sprintf("belongs to plugin %.60q, and was stated under %.60q", owner, s.Plugin)}
		}
		if err := checkPin(s.Pin); err != nil {
			return err
		}
		// A schema is compiled when it is stated, and not when a log is read. Otherwise a
		// stricter release of the schema library could keep a stored session from opening.
		if termination := (Pins{s.Pin}).Rlm().Termination; termination != nil {
			if _, err := termination.Validator(); err != nil {
				return err
			}
		}
	}
	return nil
}

func checkPin(pin event.Pin) error {
	if slices.Contains(rootRlmDefaults, pin) { // Nearly every session has these, and each load checks them.
		return nil
	}
	field := fmt.Sprintf("the fact %.60q of plugin %.60q", pin.Fact, pin.Plugin)
	err := cmp.Or(checkText(field, string(pin.Plugin)+pin.Fact, MaxNameBytes), checkText(field, string(pin.Value), maxFactBytes))
	switch {
	case err != nil:
		return err
	case pin.Plugin == "" || pin.Fact == "" || pin.Value == "null" || !json.Valid([]byte(pin.Value)):
		return &InvalidError{field, "needs a name and a JSON value other than null; leave a fact out to state nothing"}
	case pin.Plugin == RlmPluginID:
		return checkRlmFact(field, pin)
	}
	return nil
}

// comparePins holds statements to a session's pins. It returns the stated facts that are not
// yet pinned or, if one differs from its pin, only that conflict. Unstated facts play no part.
func comparePins(recorded Pins, stated []statement) (newPins Pins, conflict *event.Detail) {
	for _, pin := range stated {
		prior, pinned := recorded.find(pin.Plugin, pin.Fact)
		if !pinned {
			prior, pinned = newPins.find(pin.Plugin, pin.Fact)
		}
		if !pinned {
			newPins = append(newPins, pin.Pin)
		} else if !pin.agreesWith(prior.Value) {
			return nil, &event.Detail{Recorded: prior, Requested: pin.Value}
		}
	}
	return newPins, nil
}

// comparePinsOfOpenSession is comparePins for a session whose runner is built. That runner
// has a dialect even if none is recorded, so a stated dialect is compared with the runner's and never pinned.
func comparePinsOfOpenSession(recorded Pins, stated []statement) (Pins, *event.Detail) {
	running := RlmSessionConfig{Dialect: new(recorded.Rlm().RunningDialect())}
	return comparePins(slices.Concat(recorded, running.Options().pins()), stated)
}

func conflictReason(conflict *event.Detail) event.Outcome {
	if conflict.Recorded.Plugin == RlmPluginID {
		return event.RlmConfigConflict
	}
	return event.FactConflict
}

func (t *tx) pin(pins Pins) {
	for _, pin := range pins {
		t.emit((*event.FactPinned)(&pin))
	}
}

// Fact declares a pinned fact of an embedder's own, whose value is a T as JSON.
type Fact[T any] struct {
	Plugin event.PluginID
	Name   string
}

// Is states the fact. It is refused where the statement is used if the value has no JSON form,
// or if it is filed under another plugin. A struct that has gained a field agrees with its
// recorded self for as long as that field is zero.
func (f Fact[T]) Is(value T) Facts {
	declared, _ := json.Marshal(declaration{Plugin: f.Plugin, Struct: reflect.Indirect(reflect.ValueOf(value)).Kind() == reflect.Struct})
	return Facts{f.Name: marshalJSON(value), declarationPrefix + f.Name: event.JSON(declared)}
}

// Options returns plugin options that state the fact and nothing else.
func (f Fact[T]) Options(value T) PluginOptions { return PluginOptions{f.Plugin: f.Is(value)} }

// marshalJSON returns "", which no check accepts, for a value that has no JSON form.
func marshalJSON[T any](value T) event.JSON {
	text, _ := json.Marshal(value)
	return event.JSON(text)
}

// In reads the fact as recorded. It returns nil if the session has pinned no such T.
func (f Fact[T]) In(pins Pins) *T {
	pin, pinned := pins.find(f.Plugin, f.Name)
	if !pinned {
		return nil
	}
	var value *T
	if err := json.Unmarshal([]byte(pin.Value), &value); err != nil {
		return nil
	}
	return value
}

// FactConflict reports a statement that differs from an embedder's pinned fact.
type FactConflict struct {
	Plugin              event.PluginID
	Fact                string
	Recorded, Requested event.JSON
}

func (e *FactConflict) Error() string {
	return fmt.Sprintf("the %s fact %s is pinned to %.200s and cannot become %.200s: leave it unstated, or start a new session",
		e.Plugin, e.Fact, e.Recorded, e.Requested)
}
