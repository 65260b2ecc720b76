package fold

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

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

// pins returns the statements in a fixed order.
func (o PluginOptions) pins() (pins Pins) {
	for _, plugin := range slices.Sorted(maps.Keys(o)) {
		for _, fact := range slices.Sorted(maps.Keys(o[plugin])) {
			pins = append(pins, event.Pin{Plugin: plugin, Fact: fact, Value: compactJSON(o[plugin][fact])})
		}
	}
	return pins
}

func (o PluginOptions) canonical() Pins {
	pins := o.pins()
	for i := range pins {
		pins[i].Value = canonicalJSON(pins[i].Value)
	}
	return pins
}

func (o PluginOptions) validate() error {
	for _, pin := range o.pins() {
		if err := checkPin(pin); err != nil {
			return err
		}
		// Only when stated, so that a log never stops opening because the schema library changed.
		if termination := (Pins{pin}).Rlm().Termination; termination != nil {
			if _, err := termination.Validator(); err != nil {
				return err
			}
		}
	}
	return nil
}

func checkPin(pin event.Pin) error {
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

// guard is the set-if-unset engine. It returns the stated facts that are not yet
// recorded, or the first conflict and nothing else. Unstated facts play no part.
func guard(recorded, stated Pins) (fresh Pins, conflict *event.Detail) {
	for _, pin := range stated {
		prior, pinned := recorded.find(pin.Plugin, pin.Fact)
		if !pinned {
			prior, pinned = fresh.find(pin.Plugin, pin.Fact)
		}
		if !pinned {
			fresh = append(fresh, pin)
		} else if prior.Value != pin.Value && canonicalJSON(prior.Value) != canonicalJSON(pin.Value) {
			return nil, &event.Detail{Recorded: prior, Requested: pin.Value}
		}
	}
	return fresh, nil
}

// guardOpenSession is guard for a session whose runner is built. That runner
// speaks a dialect even if none is recorded, so the dialect is compared with it and never written.
func guardOpenSession(recorded, stated Pins) (Pins, *event.Detail) {
	running := RlmSessionConfig{Dialect: new(recorded.Rlm().RunningDialect())}
	return guard(slices.Concat(recorded, running.Options().pins()), stated)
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

// Is states the fact. A value that has no JSON form is refused where the statement is used.
func (f Fact[T]) Is(value T) Facts {
	text, _ := json.Marshal(value)
	return Facts{f.Name: event.JSON(text)}
}

// In reads the fact as recorded. It returns nil if the session has pinned no such T.
func (f Fact[T]) In(pins Pins) *T {
	var value *T
	if pin, ok := pins.find(f.Plugin, f.Name); !ok || json.Unmarshal([]byte(pin.Value), &value) != nil {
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
