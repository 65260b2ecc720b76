package msp

import (
	"strings"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
	"github.com/refold/refold/projections"
)

type wireSession struct {
	ID         host.ID            `json:"sessionId"`
	Status     projections.Status `json:"status"`
	ActiveTurn *host.ID           `json:"activeTurnId"`
	Attention  []string           `json:"attention,omitzero"`
	Turns      int                `json:"turnCount"`
	Path       string             `json:"path"`

	Created string `json:"createdAt"`
	Updated string `json:"updatedAt"`
	Active  string `json:"lastActivityAt,omitzero"`

	Name      string  `json:"name,omitzero"`
	Title     string  `json:"title,omitzero"`
	Preview   string  `json:"firstUserPrompt,omitzero"`
	Workspace *string `json:"workspaceRoot"`

	Provider *string               `json:"providerId"`
	Model    *string               `json:"modelId"`
	Mode     wireMode              `json:"approvalMode"`
	Rlm      host.RlmSessionConfig `json:"rlmConfig"`

	Kind   string      `json:"kind"`
	Parent host.ID     `json:"parentSessionId,omitzero"`
	Fork   *wireFork   `json:"forkedFrom"`
	Client *wireClient `json:"createdByClient,omitzero"`
}

type wireClient struct {
	Name    string `json:"name"`
	Version string `json:"version"`
}

type wireMode struct {
	Mode    event.Mode       `json:"mode"`
	Source  event.ModeSource `json:"source"`
	Command *host.ID         `json:"lastCommandId"`
}

type wireFork struct {
	Source   host.ID `json:"sessionId"`
	Command  host.ID `json:"commandId"`
	Cut      string  `json:"cutCursor"`
	Explicit bool    `json:"cutExplicit"`
}

type wireLastTurn struct {
	Turn     host.ID          `json:"turnId"`
	Terminal event.Status     `json:"terminal"`
	Reason   string           `json:"reason,omitzero"`
	Error    *event.TurnError `json:"error,omitzero"`
}

// orNull returns nil for a zero value. It is for members that are sent as null when they have no value.
func orNull[T comparable](value T) *T {
	var zero T
	if value == zero {
		return nil
	}
	return &value
}

func cursorAt(session host.ID, seq event.Seq) string {
	return host.Cursor{Session: session, Seq: seq}.String()
}

// headOf returns the cursor of a view's end. It has no text offsets, because this protocol does not replay deltas.
func headOf(view *host.View) string { return view.Cursor.Position().String() }

func parseCursor(text *string) (*host.Cursor, error) {
	if text == nil {
		return nil, nil
	}
	cursor, err := projections.ParseCursor(*text)
	if err == nil && cursor == (host.Cursor{}) {
		err = &projections.CursorError{Text: *text}
	}
	return &cursor, err
}

func sessionOf(s host.Summary) wireSession {
	w := wireSession{
		ID: s.Session, Status: s.Status, ActiveTurn: orNull(s.Turn), Attention: attentionOf(s), Turns: s.Turns, Path: s.Location,
		Created: s.Created.String(), Updated: s.Updated.String(),
		Name: s.Name, Title: titleOf(s), Preview: s.Preview, Workspace: orNull(s.Workspace),
		Provider: orNull(s.Model.Provider), Model: orNull(s.Model.ID), Mode: modeOf(s.Mode), Rlm: s.RlmSessionConfig(),
		Kind: "root", Parent: s.Parent, Client: orNull(wireClient(s.Client)),
	}
	if s.Active != 0 {
		w.Active = s.Active.String()
	}
	if s.Parent != (host.ID{}) {
		w.Kind = "subagent"
	}
	if f := s.Fork; f != nil {
		w.Fork = &wireFork{f.Source, f.Command, cursorAt(f.Source, f.Cut), f.Explicit}
	}
	return w
}

func titleOf(s host.Summary) string { return strings.Join(strings.Fields(s.Preview), " ") }

func modeOf(m event.ModeState) wireMode { return wireMode{m.Mode, m.Source, orNull(m.Command)} }

func attentionOf(s host.Summary) []string {
	switch {
	case s.ApprovalPending:
		return []string{"approvalPending"}
	case s.InputPending:
		return []string{"inputPending"}
	}
	return nil
}

func lastTurnOf(s host.Summary) *wireLastTurn {
	if t := s.LastTurn; t != nil {
		return &wireLastTurn{t.Turn, t.Terminal, t.Reason, t.Error}
	}
	return nil
}
