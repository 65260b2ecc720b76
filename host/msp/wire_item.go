package msp

import (
	"fmt"
	"strings"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
	"github.com/refold/refold/projections"
)

// maxFieldBytes is where a view item's field is cut. The log keeps all of it.
const maxFieldBytes = 1 << 20

type wireItem struct {
	ID       host.ID        `json:"itemId"`
	Type     event.ItemType `json:"kind"`
	Turn     host.ID        `json:"turnId"`
	Revision int            `json:"revision"`
	Status   event.Status   `json:"status"`
	Recorded string         `json:"recordedAt"`
	Failure  string         `json:"failureReason,omitzero"`

	Text    *string  `json:"text,omitzero"`
	Summary []string `json:"summary,omitzero"`

	Command     host.ID          `json:"commandId,omitzero"`
	Display     string           `json:"displayText,omitzero"`
	Attachments []wireAttachment `json:"attachments,omitzero"`
	Steered     bool             `json:"steered,omitzero"`
	Retracted   bool             `json:"retracted,omitzero"`

	Tool     string  `json:"tool,omitzero"`
	CallID   string  `json:"callId,omitzero"`
	Args     *string `json:"args,omitzero"`
	Output   string  `json:"visibleOutput,omitzero"`
	Approval host.ID `json:"approvalId,omitzero"`

	Trigger string `json:"trigger,omitzero"`
	Outcome string `json:"outcome,omitzero"`
	Reason  string `json:"reason,omitzero"`
	Through string `json:"summarizedThrough,omitzero"`

	Truncated bool           `json:"truncated,omitzero"`
	Ref       *wireOutputRef `json:"outputRef,omitzero"`
}

type wireAttachment struct {
	ID        string `json:"attachmentId"`
	Type      string `json:"type"`
	MediaType string `json:"mediaType"`
	Width     int    `json:"width,omitzero"`
	Height    int    `json:"height,omitzero"`
}

type wireOutputRef struct {
	ID           string `json:"id"`
	URI          string `json:"uri"`
	Kind         field  `json:"kind"`
	Size         int    `json:"byteLen"`
	MediaType    string `json:"mediaType"`
	Availability string `json:"availability"`
}

// field names a part of an item that can be too long for the wire.
type field string

const (
	textField    field = "text"
	argsField    field = "args"
	displayField field = "display"
)

func (f field) of(item *event.Item) (string, bool) {
	switch {
	case f == textField:
		return item.Text, true
	case f == displayField:
		return item.Display, true
	case f == argsField && item.Call != nil:
		return string(item.Call.Args), true
	}
	return "", false
}

// itemOf returns an item as it is sent, and about how large it is. With elide, a field that is cut is left empty.
func itemOf(session host.ID, e projections.Entry, elide bool) (*wireItem, int) {
	w := &wireItem{
		ID: e.ID, Type: e.Type, Turn: e.Turn, Revision: e.Revision, Status: e.Status, Recorded: e.Time.String(), Failure: e.Failure,
		Command: e.Command, Steered: e.Steered, Retracted: e.Retracted, Approval: e.Approval,
	}
	size := len(e.Failure)
	// An item has one reference. Text is cut last, so it is the one named if two are cut.
	cut := func(f field) string {
		whole, _ := f.of(&e.Item)
		kept := event.Cut(whole, fieldLimit(f, whole, e.Text))
		if len(kept) < len(whole) {
			w.Truncated = true
			if e.Seq > 0 && (f != textField || e.Status != event.InProgress) {
				id := fmt.Sprintf("%d.%s", e.Seq, f)
				w.Ref = &wireOutputRef{id, fmt.Sprintf("refold://%s/%s", session, id), f, len(whole), "text/plain", "available"}
				if elide {
					kept = ""
				}
			}
		}
		size += len(kept)
		return kept
	}
	switch e.Type {
	case event.ToolCall:
		if e.Call != nil {
			w.Tool, w.CallID, w.Args = e.Call.Tool, e.Call.ID, new(cut(argsField))
		}
		w.Output = cut(textField)
	case event.Reasoning:
		w.Summary = []string{cut(textField)}
	default:
		w.Display = cut(displayField)
		w.Text = new(cut(textField))
	}
	for i, image := range e.Images {
		w.Attachments = append(w.Attachments, wireAttachment{fmt.Sprintf("%s/%d", e.ID, i+1), "image", image.MediaType, image.Width, image.Height})
	}
	if e.Type == event.Compaction {
		w.describeCompaction(session, e)
	}
	return w, size
}

// fieldLimit halves the limit of an item's second field when it and the text
// both have control characters, which grow sixfold in JSON and would overfill a frame.
func fieldLimit(f field, value, text string) int {
	sixfold := func(s string) bool {
		return len(s) > maxFieldBytes/2 && strings.ContainsFunc(s, func(r rune) bool { return escapedLen(r) == 6 && r < ' ' })
	}
	if f != textField && sixfold(value) && sixfold(text) {
		return maxFieldBytes / 2
	}
	return maxFieldBytes
}

func (w *wireItem) describeCompaction(session host.ID, e projections.Entry) {
	w.Trigger = "manual"
	if e.Command == (host.ID{}) {
		w.Trigger = "auto"
	}
	switch e.Status {
	case event.InProgress:
	case event.Completed:
		w.Outcome, w.Through = "compacted", cursorAt(session, e.Through)
	default:
		w.Outcome, w.Reason = string(e.Status), e.Failure
	}
}
