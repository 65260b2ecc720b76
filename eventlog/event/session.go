package event

import "cmp"

// SessionCreated is the first event of a session.
type SessionCreated struct {
	Session   ID     `json:"session"`
	Parent    ID     `json:"parent,omitzero"`
	Workspace string `json:"workspace,omitzero"`
	Client    Client `json:"client,omitzero"`
	Mode      Mode   `json:"mode"`
	Model     Model  `json:"model,omitzero"`

	Depth int    `json:"depth,omitzero"` // how many ancestors it has
	Pool  string `json:"pool,omitzero"`  // its parent's
	// Call is the parent's tool call that this session carries out, if a call made it.
	Call ID `json:"call,omitzero"`
	// Roles are the [Call.Child] of each call from the root session down to this one.
	Roles []string `json:"roles,omitzero"`
}

// WorkspaceChanged moves the session to another directory.
type WorkspaceChanged struct {
	Workspace string `json:"workspace"`
}

// Custom is an event of an embedder's own. The model never sees it.
type Custom struct {
	Type  string `json:"type"`
	Value JSON   `json:"value"`
}

// SessionResumed marks each load after the first.
type SessionResumed struct {
	Command ID `json:"command,omitzero"`
}

// SessionForked follows the events copied from Source, and makes the log Session's own.
type SessionForked struct {
	Session  ID     `json:"session"`
	Source   ID     `json:"source"`
	Command  ID     `json:"command"`
	Cut      Seq    `json:"cut"`
	Explicit bool   `json:"explicit,omitzero"`
	Client   Client `json:"client,omitzero"`
}

// SessionRenamed sets the session's name.
type SessionRenamed struct {
	Name string `json:"name"`
}

// Client names the program that asked. It is only recorded, and grants nothing.
type Client struct {
	Name    string `json:"name,omitzero"`
	Version string `json:"version,omitzero"`
}

// Checkpoint records a prune: the events before Floor are no longer served.
type Checkpoint struct {
	Floor Seq `json:"floor"`

	// State is the fold's snapshot just before Kept, and lets the events before Kept
	// be freed. A prune that can free nothing has neither. Kept is zero in format 1.
	Kept  Seq    `json:"kept,omitzero"`
	State []byte `json:"state,omitzero"`

	// Context is the model's context just before Kept. Only format 1 prunes made one.
	Context []Message `json:"context,omitzero"`
}

// IsBase reports whether a log can be folded from the checkpoint.
func (c *Checkpoint) IsBase() bool { return len(c.State) > 0 }

// KeptFrom returns the position of the first event after State.
func (c *Checkpoint) KeptFrom() Seq { return cmp.Or(c.Kept, c.Floor) }

// PluginID names the owner of a set of pinned facts.
type PluginID string

// JSON is the text of one JSON value. Keeping text keeps numbers exact.
type JSON string

// Pin is a fact that holds for the rest of a session's life.
type Pin struct {
	Plugin PluginID `json:"plugin"`
	Fact   string   `json:"fact"`
	Value  JSON     `json:"value"`
}

// FactPinned records a pin.
type FactPinned Pin

// Model is a session's model selection. Provider is recorded as given and routes nothing.
type Model struct {
	ID       string `json:"id,omitzero"`
	Provider string `json:"provider,omitzero"`
	Chosen   bool   `json:"chosen,omitzero"` // by a client; a host's default does not replace it
}

// ModelChanged selects the model for later calls.
type ModelChanged Model

// Effort is a reasoning-effort tier. The zero value leaves it to the model.
type Effort string

// Valid reports whether e is one of the protocol's tiers.
func (e Effort) Valid() bool {
	switch e {
	case "none", "minimal", "low", "medium", "high", "xhigh", "max", "ultra":
		return true
	}
	return false
}

// EffortChanged sets the effort of turns that state none.
type EffortChanged struct {
	Effort Effort `json:"effort"`
}

// Settings are the configuration that can change: a field stated at an open replaces the
// recorded one, and a zero field keeps it.
type Settings struct {
	TurnBudget int         `json:"turnBudget,omitzero"` // model calls in one turn
	Prompt     *string     `json:"prompt,omitzero"`     // the host's layer of the system prompt
	Generation *Generation `json:"generation,omitzero"`
}

// Generation holds sampling options. A zero field leaves the choice to the model.
type Generation struct {
	Temperature *float64 `json:"temperature,omitzero"`
	TopP        *float64 `json:"topP,omitzero"`
	MaxTokens   int      `json:"maxTokens,omitzero"`
}

// Clone returns settings that share no memory with s.
func (s Settings) Clone() Settings {
	s.Prompt, s.Generation = clonePointer(s.Prompt), clonePointer(s.Generation)
	if g := s.Generation; g != nil {
		g.Temperature, g.TopP = clonePointer(g.Temperature), clonePointer(g.TopP)
	}
	return s
}

func clonePointer[T any](p *T) *T {
	if p == nil {
		return nil
	}
	return new(*p)
}

// SettingsChanged holds all settings as they are from here on.
type SettingsChanged Settings
