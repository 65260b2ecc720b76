package fold

import (
	"cmp"
	"slices"
	"strings"

	"github.com/refold/refold/eventlog/event"
)

const previewBytes = 200

// Header is the small part of the state that describes a session in a list.
// It is a fold of its own, so a list needs no more than this and the log's tail.
type Header struct {
	Session   event.ID             `json:"session"`
	Parent    event.ID             `json:"parent"`
	Depth     int                  `json:"depth"` // how many ancestors it has
	Call      event.ID             `json:"call"`  // the parent's call that it carries out, if one made it
	Roles     []string             `json:"roles"` // see [event.SessionCreated]
	Pool      string               `json:"pool"`  // of the latest turn
	Fork      *event.SessionForked `json:"fork"`
	Workspace string               `json:"workspace"`
	Client    event.Client         `json:"client"`

	Seq     event.Seq  `json:"seq"`    // of the last event
	Viewed  event.Seq  `json:"viewed"` // of the last visible event
	Created event.Time `json:"created"`
	Updated event.Time `json:"updated"` // never goes back, though the clock may
	Active  event.Time `json:"active"`  // when an item last ended

	Name       string           `json:"name"`
	Preview    string           `json:"preview"` // the start of the first prompt, or of the first since a prune
	PreviewCut bool             `json:"previewCut"`
	PreviewAt  event.Seq        `json:"previewAt"`
	Turns      int              `json:"turns"` // that have ended
	LastTurn   *event.TurnEnded `json:"lastTurn"`

	Mode  event.ModeState `json:"mode"`
	Model event.Model     `json:"model"`
	Pins  Pins            `json:"pins"`
}

// Apply folds the next record.
func (h *Header) Apply(r event.Record) {
	h.Seq = r.Seq
	if r.Event.Kind().Visible() {
		h.Viewed = r.Seq
	}
	if isActivity(r.Event) {
		h.Updated = max(h.Updated, r.Time)
	}
	switch e := r.Event.(type) {
	case *event.SessionCreated:
		h.Session, h.Parent, h.Workspace, h.Client, h.Model = e.Session, e.Parent, e.Workspace, e.Client, e.Model
		h.Depth, h.Call, h.Roles, h.Pool = e.Depth, e.Call, e.Roles, e.Pool
		h.Created, h.Mode = r.Time, event.ModeState{Mode: e.Mode, Source: event.FromStartup}
	case *event.SessionResumed:
		h.Mode.Source = event.FromReplay
	case *event.SessionForked:
		h.Session, h.Fork, h.Client, h.Name = e.Session, e, e.Client, ""
		h.Call = event.ID{}
		h.Created, h.Updated, h.Active, h.Mode.Source = r.Time, r.Time, 0, event.FromReplay
	case *event.Checkpoint:
		h.forgetPreview()
	case *event.TurnsReplaced:
		if e.From <= h.PreviewAt {
			h.forgetPreview()
		}
	case *event.WorkspaceChanged:
		h.Workspace = e.Workspace
	case *event.TurnStarted:
		h.Pool = e.Pool
	case *event.SessionRenamed:
		h.Name = e.Name
	case *event.ModeChanged:
		h.Mode = event.ModeState{Mode: e.Mode, Source: event.FromReconfigure, Command: e.Command}
	case *event.ModelChanged:
		h.Model = event.Model(*e)
	case *event.FactPinned:
		h.Pins = append(slices.Clip(h.Pins), event.Pin(*e))
	case *event.TurnEnded:
		h.Turns, h.LastTurn = h.Turns+1, e
	case *event.ItemEnded:
		h.Active = h.Updated
		if h.Preview == "" && e.Type == event.UserMessage {
			prompt := strings.TrimSpace(cmp.Or(e.Display, e.Text))
			h.Preview, h.PreviewCut = strings.Clone(event.Cut(prompt, previewBytes)), len(prompt) > previewBytes
			h.PreviewAt = r.Seq
		}
	}
}

// isActivity reports whether an event makes its session newer. What an open, a prune or a delivery logs
// does not. If a command logs the same, its intake pair counts.
func isActivity(e event.Event) bool {
	switch e.(type) {
	case *event.Checkpoint, *event.SessionResumed, *event.TurnSuspended,
		*event.FactPinned, *event.ModeChanged, *event.ModelChanged, *event.SettingsChanged,
		*event.SinksChanged, *event.SinkAdvanced, *event.SinkPostponed:
		return false
	}
	return true
}

func (h *Header) size() int {
	size := len(h.Workspace) + len(h.Preview) + len(h.Client.Name) + len(h.Client.Version)
	for _, pin := range h.Pins {
		size += len(pin.Value)
	}
	if h.LastTurn != nil && h.LastTurn.Error != nil {
		size += len(h.LastTurn.Error.Message)
	}
	return size
}
