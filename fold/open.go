package fold

import (
	"bytes"
	"cmp"
	"encoding/json"

	"github.com/refold/refold/eventlog/event"
)

const (
	methodStart event.Method = "session/start"
	methodFork  event.Method = "session/fork"

	// newSessionRoom is the room that a new session needs beside its payload.
	newSessionRoom = 8 << 10
)

// Open is what any open states: a start, a resume or a fork. A refused open records nothing.
type Open struct {
	Command event.ID
	Client  event.Client

	// Host-wins settings, which replace the recorded ones where they are stated.
	Model        event.Model
	DefaultModel string // if Model is not stated, and no client has chosen one
	Settings     event.Settings

	// Plugins are the caller's statements, and HostPlugins those that the host
	// adds. All go through the guard, but only the caller's identify a retry.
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
	if _, unstorable := json.Marshal(o.Settings.Generation); unstorable != nil {
		err = cmp.Or(err, error(&InvalidError{"the generation options", "must be finite numbers"}))
	}
	if o.Settings.Prompt != nil {
		err = cmp.Or(err, checkText("the prompt layer", *o.Settings.Prompt, MaxTextBytes))
	}
	return err
}

func (o Open) stated() (pins Pins) {
	for _, plugins := range o.HostPlugins {
		pins = append(pins, plugins.pins()...)
	}
	return append(pins, o.Plugins.pins()...)
}

func (o Open) client() event.Client {
	return event.Client{Name: Clean(o.Client.Name, MaxNameBytes), Version: Clean(o.Client.Version, MaxNameBytes)}
}

// model returns the model that a session which had recorded runs with after this open.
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

// guard returns the pins that this open adds to a session that is not yet open.
func (o Open) guard(recorded Pins, child bool) (Pins, error) {
	if err := o.validate(); err != nil {
		return nil, err
	}
	fresh, conflict := guard(recorded, o.stated())
	if conflict != nil {
		return nil, rejection(o.Command, conflictReason(conflict), conflict)
	}
	return append(fresh, rlmDefaults(recorded, fresh, child)...), nil
}

func (t *tx) configure(settings event.Settings) {
	merged := event.Settings{
		TurnBudget: cmp.Or(settings.TurnBudget, t.Settings.TurnBudget),
		Prompt:     cmp.Or(settings.Prompt, t.Settings.Prompt),
		Generation: cmp.Or(settings.Generation, t.Settings.Generation),
	}
	if !bytes.Equal(encoded(merged), encoded(t.Settings)) {
		t.emit((*event.SettingsChanged)(&merged))
	}
}

// narrow puts the session in mode, or in the host's starting mode if its ceiling does not allow that.
func (t *tx) narrow(mode event.Mode, o Open) {
	if !Allows(t.env.Policy.Ceiling, mode) {
		mode = t.env.Policy.Mode
	}
	t.changeMode(mode, o.Command, o.Client.Name)
}

// Start asks for a new session.
type Start struct {
	Open
	Session   event.ID
	Parent    event.ID
	Workspace string
	Mode      event.Mode // default: the host's starting mode
}

// SessionFor returns the id of the session that a start or a fork makes when it
// names none. Deriving it lets a retry find its session without an index.
func SessionFor(command event.ID) event.ID { return event.Derive(command, "session") }

// identity is what a retried open must repeat.
type identity struct {
	Session   event.ID       `json:"session"`
	Turn      event.ID       `json:"turn"`
	Workspace string         `json:"workspace"`
	Mode      event.Mode     `json:"mode"`
	Model     event.Model    `json:"model"`
	Settings  event.Settings `json:"settings"`
	Pins      Pins           `json:"pins"`
}

func (o Open) sign(method event.Method, id identity) event.Signature {
	id.Model, id.Settings, id.Pins = o.Model, o.Settings, o.Plugins.canonical()
	return sign(method, encoded(id))
}

func (r Start) signature() event.Signature {
	return r.sign(methodStart, identity{Session: r.Parent, Workspace: r.Workspace, Mode: r.Mode})
}

// Validate refuses a start that no host would take.
func (r Start) Validate() error {
	return cmp.Or(r.validate(), checkText("workspaceRoot", r.Workspace, MaxNoteBytes), checkMode("approvalMode", cmp.Or(r.Mode, event.AllowAll)))
}

// CheckRetry returns nil if this is a retry of the start that made s, and a [*Rejection] if not.
func (r Start) CheckRetry(s *State) error { return s.bornOf(r.Command, r.signature()) }

func (s *State) bornOf(command event.ID, signature event.Signature) error {
	switch {
	case s.Birth.Command != command:
		return &Rejection{Command: command, Reason: event.SessionIDConflict}
	case s.Birth.Signature != signature:
		return &Rejection{Command: command, Reason: event.CommandIDConflict}
	}
	return nil
}

// Create returns a new session's state and its first commit.
func Create(r Start, env Env) (*State, []event.Event, error) {
	if err := r.Validate(); err != nil {
		return nil, nil, err
	}
	mode := cmp.Or(r.Mode, env.Policy.Mode)
	if !Allows(env.Policy.Ceiling, mode) {
		return nil, nil, rejection(r.Command, event.AboveCeiling, aboveCeiling(env.Policy.Ceiling, mode))
	}
	pins, err := r.guard(nil, r.Parent != event.ID{})
	if err != nil {
		return nil, nil, err
	}
	t := &tx{State: &State{}, env: env}
	t.emit(&event.SessionCreated{Session: r.Session, Parent: r.Parent, Workspace: r.Workspace, Client: r.client(), Mode: mode, Model: r.model(event.Model{})})
	t.emit(&event.CommandReceived{Command: r.Command, Method: methodStart, Signature: r.signature()})
	t.pin(pins)
	t.configure(r.Settings)
	t.emit(&event.CommandSettled{Command: r.Command, Outcome: event.Accepted})
	if t.Size()+newSessionRoom > env.Room {
		return nil, nil, &OverloadedError{}
	}
	return t.State, t.events, nil
}

// Recover returns the first commit of a load, already applied to s. It settles
// what a crash left and fits the session to this host. [Launch] must come next.
func Recover(s *State, o Open, env Env) ([]event.Event, error) {
	pins, err := o.guard(s.Header.Pins, s.Header.Parent != event.ID{})
	if err != nil {
		return nil, err
	}
	t := &tx{State: s, env: env}
	t.emit(&event.SessionResumed{Command: o.Command})
	t.pin(pins)
	t.narrow(s.Header.Mode.Mode, o)
	t.changeModel(o.model(s.Header.Model))
	t.configure(o.Settings)
	if s.Working() {
		t.stop(event.Failed, reasonCrash)
	}
	// An answer to the old approval must not carry over, so it closes and the gate decides anew.
	if w := s.Waiting(); w != nil && w.Approval != nil {
		t.closeRequest(reasonCrash)
	}
	t.advanceTurn()
	return t.events, nil
}

// Launch starts what is queued in a recovered session. It is apart from Recover
// so that whoever resumed the session can follow that turn from its start.
func Launch(s *State, env Env) []event.Event {
	t := &tx{State: s, env: env}
	t.advance()
	return t.events
}

// Attach returns the events of a resume that finds its session already open: usually none.
func Attach(s *State, o Open, env Env) ([]event.Event, error) {
	if err := o.validate(); err != nil {
		return nil, err
	}
	pins, conflict := guardOpenSession(s.Header.Pins, o.stated())
	if conflict != nil {
		return nil, rejection(o.Command, conflictReason(conflict), conflict)
	}
	t := &tx{State: s, env: env}
	t.pin(pins)
	t.changeModel(o.model(s.Header.Model))
	t.configure(o.Settings)
	return t.events, nil
}

// Crashed ends a working turn as the next load will, for a reader that must write nothing.
func Crashed(s *State) []event.Event {
	t := &tx{State: s, env: Env{Now: s.Header.Updated}}
	if s.Working() {
		t.stop(event.Failed, reasonCrash)
	}
	return t.events
}

// ForkOf asks for a new session with the history of Source.
type ForkOf struct {
	Open
	Source event.ID
	Turn   event.ID // the last turn to keep; default: all that have ended
}

func (r ForkOf) signature() event.Signature {
	return r.sign(methodFork, identity{Session: r.Source, Turn: r.Turn})
}

// CheckRetry returns nil if this is a retry of the fork that made s, and a [*Rejection] if not.
func (r ForkOf) CheckRetry(s *State) error { return s.bornOf(r.Command, r.signature()) }

// Fork turns cut, the state of the source at a quiet position, into the state
// of its fork, and returns the commit that does so. The fork takes its pins,
// model and mode from source as it is now. If the source is pruned, base is its checkpoint.
func Fork(cut *State, source *Header, base *event.Checkpoint, r ForkOf, env Env) ([]event.Event, error) {
	if _, _, seen := cut.Ledger.find(r.Command); seen {
		return nil, &Rejection{Command: r.Command, Reason: event.CommandIDConflict}
	}
	stated, err := r.guard(source.Pins, source.Parent != event.ID{})
	if err != nil {
		return nil, err
	}
	later, _ := guard(cut.Header.Pins, source.Pins)
	t := &tx{State: cut, env: env}
	t.beginFork(base, r)
	t.pin(append(later, stated...))
	t.narrow(source.Mode.Mode, r.Open)
	t.changeModel(r.model(source.Model))
	t.configure(r.Settings)
	t.emit(&event.CommandSettled{Command: r.Command, Outcome: event.Accepted})
	return t.events, nil
}

// beginFork gives the log its new identity, and receives the fork's command.
func (t *tx) beginFork(base *event.Checkpoint, r ForkOf) {
	forked := &event.SessionForked{
		Session: SessionFor(r.Command), Source: r.Source, Command: r.Command, Cut: t.Header.Seq, Explicit: r.Turn != event.ID{}, Client: r.client(),
	}
	if base != nil {
		t.emit(base)
	}
	t.emit(forked)
	t.emit(&event.CommandReceived{Command: r.Command, Method: methodFork, Signature: r.signature()})
}
