package fold

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"

	"github.com/refold/refold/eventlog/event"
)

const (
	methodStart event.Method = "session/start"
	methodFork  event.Method = "session/fork"
)

// Open is what any open states: a start, a resume or a fork. A refused open records nothing.
type Open struct {
	Command event.ID
	Client  event.Client
	// Unasked says that no caller wants the session, and that the host loads it for work that is due.
	Unasked bool

	// Each of these that is stated replaces what the session has recorded.
	Model         event.Model
	DefaultModel  string // if Model is not stated, and no client has chosen one
	Settings      event.Settings
	DefaultPrompt *string // if Settings states none; it does not identify a retry

	// Plugins are the caller's statements, and HostPlugins those that the host
	// adds. All are held to the session's pins, but only the caller's identify a retry.
	Plugins     PluginOptions
	HostPlugins []PluginOptions
}

func (o Open) validate() error {
	err := cmp.Or(checkID("commandId", o.Command), checkModel(o.Model), checkModel(event.Model{ID: o.DefaultModel}), o.Plugins.validate())
	for _, plugins := range o.HostPlugins {
		err = cmp.Or(err, plugins.validate())
	}
	if o.Settings.TurnBudget < 0 {
		err = cmp.Or(err, error(&InvalidError{"the turn budget", "must not be negative"}))
	}
	if _, marshalErr := json.Marshal(o.Settings.Generation); marshalErr != nil {
		err = cmp.Or(err, error(&InvalidError{"the generation options", "must be finite numbers"}))
	}
	if prompt := o.settings().Prompt; prompt != nil {
		err = cmp.Or(err, checkText("the prompt layer", *prompt, MaxTextBytes))
	}
	return err
}

func (o Open) statements() (pins []statement) {
	for _, plugins := range o.HostPlugins {
		pins = append(pins, plugins.statements()...)
	}
	return append(pins, o.Plugins.statements()...)
}

// settings returns the settings that this open states, with the default prompt if it states no other.
func (o Open) settings() event.Settings {
	settings := o.Settings
	settings.Prompt = cmp.Or(settings.Prompt, o.DefaultPrompt)
	return settings
}

func (o Open) client() event.Client {
	return event.Client{Name: Clean(o.Client.Name, MaxNameBytes), Version: Clean(o.Client.Version, MaxNameBytes)}
}

// model returns the session's model after this open, given the one that its log has.
func (o Open) model(recorded event.Model) event.Model {
	model := event.Model{ID: recorded.ID, Provider: cmp.Or(o.Model.Provider, recorded.Provider), Chosen: recorded.Chosen}
	switch {
	case o.Model.ID != "":
		model.ID, model.Chosen = o.Model.ID, true
	case o.DefaultModel != "" && !recorded.Chosen:
		model.ID = o.DefaultModel
	}
	return model
}

// pinsToAdd returns the pins that this open adds to a session that is not yet open.
func (o Open) pinsToAdd(recorded Pins, child bool) (Pins, error) {
	if err := o.validate(); err != nil {
		return nil, err
	}
	newPins, conflict := comparePins(recorded, o.statements())
	if conflict != nil {
		return nil, rejection(o.Command, conflictReason(conflict), conflict)
	}
	if err := checkLabelCount(recorded, newPins); err != nil {
		return nil, err
	}
	return append(newPins, rlmDefaults(recorded, newPins, child)...), nil
}

// configure logs the stated settings over the recorded ones, if that changes any.
func (t *tx) configure(settings event.Settings) {
	settings = settings.Clone()
	merged := event.Settings{
		TurnBudget: cmp.Or(settings.TurnBudget, t.Settings.TurnBudget),
		Prompt:     cmp.Or(settings.Prompt, t.Settings.Prompt),
		Generation: cmp.Or(settings.Generation, t.Settings.Generation),
	}
	if !bytes.Equal(encode(merged), encode(t.Settings)) {
		t.emit((*event.SettingsChanged)(&merged))
	}
}

// setModeUnderCeiling puts the session in mode, or in the host's starting mode if its ceiling does not allow that.
func (t *tx) setModeUnderCeiling(mode event.Mode, o Open) {
	if !Allows(t.env.Policy.Ceiling, mode) {
		mode = t.env.Policy.Mode
	}
	t.changeMode(mode, o.Command, o.Client.Name)
}

// openIdentity is the payload of a start or a fork: what a retry must repeat to be the same command.
type openIdentity struct {
	Session   event.ID       `json:"session"`
	Turn      event.ID       `json:"turn"`
	Workspace string         `json:"workspace"`
	Mode      event.Mode     `json:"mode"`
	Model     event.Model    `json:"model"`
	Settings  event.Settings `json:"settings"`
	Pins      Pins           `json:"pins"`
}

func (o Open) sign(method event.Method, id openIdentity) event.Signature {
	id.Model, id.Settings, id.Pins = o.Model, o.Settings, o.Plugins.canonical()
	return sign(method, encode(id))
}

// checkMadeBy returns nil if the session was made by this command with this payload.
func (s *State) checkMadeBy(command event.ID, signature event.Signature) error {
	switch {
	case s.Creation.Command != command:
		return &Rejection{Command: command, Reason: event.SessionIDConflict}
	case s.Creation.Signature != signature:
		cause := fmt.Errorf("this command id has made session %s with other options: repeat those, or open that session by its id", s.Header.Session)
		return &Rejection{Command: command, Reason: event.CommandIDConflict, Cause: cause}
	}
	return nil
}

// Attach returns the events of a resume that finds its session already open: usually none.
func Attach(s *State, o Open, env Env) ([]event.Event, error) {
	if err := o.validate(); err != nil {
		return nil, err
	}
	pins, conflict := comparePinsOfOpenSession(s.Header.Pins, o.statements())
	if conflict != nil {
		return nil, rejection(o.Command, conflictReason(conflict), conflict)
	}
	if err := checkLabelCount(s.Header.Pins, pins); err != nil {
		return nil, err
	}
	t := &tx{State: s, env: env}
	t.pin(pins)
	t.changeModel(o.model(s.Header.Model))
	t.configure(o.Settings)
	t.advance() // A lower budget may end the running turn, and the next one then starts.
	return t.events, nil
}
