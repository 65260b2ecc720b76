package fold

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/refold/refold/eventlog/event"
)

// Start asks for a new session.
type Start struct {
	Open
	Session   event.ID
	Parent    event.ID
	Workspace string
	Mode      event.Mode // default: the host's starting mode

	// Call and Role are set if a tool call of Parent makes the session: its item, and its [event.Call.Child].
	Call event.ID
	Role string
}

// SessionFor returns the id of the session that a start or a fork makes when it
// names none. Deriving it lets a retry find its session without an index.
func SessionFor(command event.ID) event.ID { return event.Derive(command, "session") }

func (r Start) signature() event.Signature {
	return r.sign(methodStart, openIdentity{Session: r.Parent, Workspace: r.Workspace, Mode: r.Mode})
}

// Validate refuses a start that no host would take.
func (r Start) Validate() error {
	return cmp.Or(r.validate(), checkText("workspaceRoot", r.Workspace, MaxNoteBytes), checkMode("approvalMode", cmp.Or(r.Mode, event.AllowAll)))
}

// CheckRetry returns nil if this is a retry of the start that made s, and a [*Rejection] if not.
func (r Start) CheckRetry(s *State) error { return s.checkMadeBy(r.Command, r.signature()) }

// CheckKey is CheckRetry for a caller whose command id is the key of a session that outlives its
// deploys. The model, settings, workspace and mode may differ from those that made s. The
// parent and the pins must agree, and newPins says whether r states any that s lacks.
func (r Start) CheckKey(s *State) (newPins bool, err error) {
	if s.Creation.Command != r.Command || s.Header.Fork != nil || s.Header.Parent != r.Parent {
		return false, r.CheckRetry(s)
	}
	pins, conflict := comparePinsOfOpenSession(s.Header.Pins, r.Plugins.statements())
	if conflict != nil {
		return false, rejection(r.Command, conflictReason(conflict), conflict)
	}
	return len(pins) > 0, nil
}

const (
	// MaxDepth is how many ancestors a session can have.
	MaxDepth = 8

	// newSessionRoom is the room that a new session needs beside its payload.
	newSessionRoom = 8 << 10
)

// Create returns a new session's state and its first commit. If r names a Parent, parent is its header.
func Create(r Start, parent *Header, env Env) (*State, []event.Event, error) {
	if err := r.Validate(); err != nil {
		return nil, nil, err
	}
	created := &event.SessionCreated{
		Session: r.Session, Parent: r.Parent, Workspace: r.Workspace, Client: r.client(),
		Mode: cmp.Or(r.Mode, env.Policy.Mode), Model: r.model(event.Model{}), Pool: env.Pool,
	}
	if parent != nil {
		if parent.Depth >= MaxDepth {
			return nil, nil, &InvalidError{"a child session", fmt.Sprintf("can have at most %d ancestors", MaxDepth)}
		}
		r.inherit(parent, created, env)
	}
	if ceiling, exceeded := env.exceededBy(created.Mode); exceeded && r.Mode != "" {
		return nil, nil, rejection(r.Command, event.AboveCeiling, aboveCeiling(ceiling, r.Mode))
	}
	pins, err := r.pinsToAdd(nil, parent != nil)
	if err != nil {
		return nil, nil, err
	}
	t := &tx{State: &State{}, env: env}
	t.emit(created)
	t.emit(&event.CommandReceived{Command: r.Command, Method: methodStart, Signature: r.signature()})
	t.pin(pins)
	t.configure(r.settings())
	t.enrolSinks()
	t.emit(&event.CommandSettled{Command: r.Command, Outcome: event.Accepted})
	if err := env.checkRoom(t.Size() + newSessionRoom); err != nil {
		return nil, nil, err
	}
	return t.State, t.events, nil
}

// inherit gives a child its parent's dialect, labels and pool, and a mode that is not above its ancestors'.
func (r *Start) inherit(parent *Header, created *event.SessionCreated, env Env) {
	dialect := RlmSessionConfig{Dialect: parent.Pins.Rlm().Dialect}
	r.HostPlugins = append(slices.Clip(r.HostPlugins), dialect.Options(), parent.Pins.Labels().Options())
	created.Depth, created.Pool = parent.Depth+1, parent.Pool
	if r.Call != (event.ID{}) {
		created.Call, created.Roles = r.Call, append(slices.Clip(parent.Roles), r.Role)
		created.Workspace = parent.Workspace
		r.DefaultPrompt = nil // The host's instructions are for the root agent only.
	}
	if r.Mode != "" {
		return
	}
	_, exceeded := env.exceededBy(created.Mode)
	if (exceeded || r.Call != event.ID{}) && Allows(env.Policy.Ceiling, parent.Mode.Mode) {
		created.Mode = parent.Mode.Mode
	}
	created.Mode = env.Ancestors.narrow(created.Mode)
}
