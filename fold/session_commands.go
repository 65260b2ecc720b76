package fold

import (
	"strings"
	"unicode"

	"github.com/refold/refold/eventlog/event"
)

// SetApprovalMode selects the mode for later actions, within the host's
// ceiling and not above the mode of a child's parent. It leaves a pending approval alone.
type SetApprovalMode struct {
	Mode   event.Mode `json:"mode"`
	Client string     `json:"-"` // for the audit fact; a retry may come from another
}

// Method implements [Command].
func (SetApprovalMode) Method() event.Method { return "session/setApprovalMode" }
func (c SetApprovalMode) payload() []byte    { return encode(c) }
func (c SetApprovalMode) validate() error    { return checkMode("mode", c.Mode) }

func (c SetApprovalMode) decide(t *tx, id event.ID) event.CommandSettled {
	ceiling, exceeded := t.sender.exceededBy(t.Header.Mode.Mode, c.Mode)
	if !exceeded {
		ceiling, exceeded = t.env.exceededBy(c.Mode)
	}
	if exceeded {
		return event.CommandSettled{Outcome: event.AboveCeiling, Detail: aboveCeiling(ceiling, c.Mode)}
	}
	outcome := event.Noop
	if c.Mode != t.Header.Mode.Mode {
		outcome = event.Accepted
	}
	t.changeMode(c.Mode, id, c.Client)
	return event.CommandSettled{Outcome: outcome, Detail: &event.Detail{Mode: t.Header.Mode}}
}

func (t *tx) changeMode(mode event.Mode, command event.ID, client string) {
	previous := t.Header.Mode.Mode
	if mode != previous {
		t.emit(&event.ModeChanged{Mode: mode, Previous: previous, Command: command, Client: Clean(client, MaxNameBytes)})
	}
}

// SetModel selects the model for later calls. A host's default no longer replaces it.
type SetModel struct {
	Model    string `json:"model"`
	Provider string `json:"provider"`
}

// Method implements [Command].
func (SetModel) Method() event.Method { return "session/setModel" }
func (c SetModel) payload() []byte    { return encode(c) }

func (c SetModel) validate() error {
	if c.Model == "" {
		return &InvalidError{"modelId", "is required"}
	}
	return checkModel(event.Model{ID: c.Model, Provider: c.Provider})
}

func (c SetModel) decide(t *tx, _ event.ID) event.CommandSettled {
	t.changeModel(event.Model{ID: c.Model, Provider: c.Provider, Chosen: true})
	return event.CommandSettled{Outcome: event.Accepted}
}

func (t *tx) changeModel(model event.Model) {
	if model.Provider == "" {
		model.Provider = t.Header.Model.Provider
	}
	if model != t.Header.Model {
		t.emit((*event.ModelChanged)(&model))
	}
}

// SetEffort sets the reasoning effort of turns that state none. The zero Effort leaves it to the model again.
type SetEffort struct {
	Effort event.Effort `json:"effort"`
}

// Method implements [Command].
func (SetEffort) Method() event.Method { return "session/setReasoningEffort" }
func (c SetEffort) payload() []byte    { return encode(c) }

func (c SetEffort) validate() error { return checkEffort(c.Effort) }

func (c SetEffort) decide(t *tx, _ event.ID) event.CommandSettled {
	if c.Effort != t.Effort {
		t.emit(&event.EffortChanged{Effort: c.Effort})
	}
	return event.CommandSettled{Outcome: event.Accepted}
}

// Rename names the session. The name is trimmed, and need not be unique.
type Rename struct {
	Name string `json:"name"`
}

// Method implements [Command].
func (Rename) Method() event.Method { return "session/rename" }
func (c Rename) payload() []byte    { return encode(c) }

func (c Rename) validate() error {
	name := strings.TrimSpace(c.Name)
	if name == "" || strings.ContainsFunc(name, unicode.IsControl) {
		return &InvalidError{"name", "must be one line of text, not blank"}
	}
	return checkText("name", name, MaxNameBytes)
}

func (c Rename) decide(t *tx, _ event.ID) event.CommandSettled {
	name := strings.Clone(strings.TrimSpace(c.Name))
	if name != t.Header.Name {
		t.emit(&event.SessionRenamed{Name: name})
	}
	return event.CommandSettled{Outcome: event.Accepted, Detail: &event.Detail{Name: name}}
}

// SetFactsIfUnset pins each stated fact that the session has not pinned. If any
// differs from its pin, nothing is written. The RLM dialect is only compared:
// the runner was built with it.
type SetFactsIfUnset struct{ Plugins PluginOptions }

// Method implements [Command].
func (SetFactsIfUnset) Method() event.Method { return "session/setFactsIfUnset" }
func (c SetFactsIfUnset) payload() []byte    { return encode(c.Plugins.canonical()) }
func (c SetFactsIfUnset) validate() error    { return c.Plugins.validate() }

func (c SetFactsIfUnset) clone() Command { return SetFactsIfUnset{c.Plugins.With(nil)} }

func (c SetFactsIfUnset) admit(s *State) error {
	newPins, _ := comparePinsOfOpenSession(s.Header.Pins, c.Plugins.statements())
	return checkLabelCount(s.Header.Pins, newPins)
}

func (c SetFactsIfUnset) decide(t *tx, _ event.ID) event.CommandSettled {
	newPins, conflict := comparePinsOfOpenSession(t.Header.Pins, c.Plugins.statements())
	if conflict != nil {
		return event.CommandSettled{Outcome: conflictReason(conflict), Detail: conflict}
	}
	t.pin(newPins)
	return event.CommandSettled{Outcome: event.Accepted, Detail: &event.Detail{Pins: len(t.Header.Pins)}}
}
