package msp

import (
	"fmt"
	"strconv"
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
	Turn     *host.ID       `json:"turnId"`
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

	Tool        string      `json:"tool,omitzero"`
	CallID      string      `json:"callId,omitzero"`
	Args        *string     `json:"args,omitzero"`
	Output      string      `json:"visibleOutput,omitzero"`
	Approval    host.ID     `json:"approvalId,omitzero"`
	FailureKind string      `json:"failureKind,omitzero"`
	Images      []wireImage `json:"modelVisibleContent,omitzero"`

	wireNotice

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

// wireImage is an image in a call's result.
type wireImage struct {
	Type      string         `json:"type"`
	MediaType string         `json:"mediaType"`
	Tool      string         `json:"sourceToolName"`
	Path      string         `json:"path"`
	Ref       *wireOutputRef `json:"outputRef"`
}

type wireOutputRef struct {
	ID           string    `json:"id"`
	URI          string    `json:"uri"`
	Kind         itemField `json:"kind"`
	Size         int       `json:"byteLen"`
	MediaType    string    `json:"mediaType"`
	Availability string    `json:"availability"`
}

// itemField names a part of an item that can be too long for the wire.
type itemField string

const (
	textField    itemField = "text"
	argsField    itemField = "args"
	displayField itemField = "display"
	// imageField is followed by the image's number, from 1.
	imageField itemField = "image"
)

func (f itemField) of(item *event.Item) (string, bool) {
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

// imageOf returns the image that f names, or nil.
func (f itemField) imageOf(item *event.Item) *event.Image {
	digits, isImage := strings.CutPrefix(string(f), string(imageField))
	number, err := strconv.Atoi(digits)
	if !isImage || err != nil || number < 1 || number > len(item.Images) {
		return nil
	}
	return &item.Images[number-1]
}

// cutFields says what is sent of a field that is too long and has an outputRef.
type cutFields uint8

const (
	keepCutFields cutFields = iota // its start
	omitCutFields                  // nothing
)

// itemOf returns an item as it is sent, and about how large it is.
func itemOf(session host.ID, e projections.Entry, long cutFields) (*wireItem, int) {
	w := &wireItem{
		ID: e.ID, Type: e.Type, Turn: new(e.Turn), Revision: e.Revision, Status: e.Status, Recorded: e.Time.String(), Failure: e.Failure,
		Command: e.Command, Steered: e.Steered, Retracted: e.Retracted, Approval: e.Approval,
	}
	size := len(e.Failure)
	// cut returns what is sent of a field, and points the item's one outputRef at it if it is too long.
	// The text is cut last, so it gets the reference when two fields are too long.
	cut := func(f itemField) string {
		whole, _ := f.of(&e.Item)
		kept := event.Cut(whole, fieldLimit(f, whole, e.Text))
		isCut := len(kept) < len(whole)
		isLogged := e.Seq > 0 && (f != textField || e.Status != event.InProgress)
		w.Truncated = w.Truncated || isCut
		if isCut && isLogged {
			w.Ref = outputRefTo(session, e.Seq, f, len(whole))
			if long == omitCutFields {
				kept = ""
			}
		}
		size += len(kept)
		return kept
	}
	switch e.Type {
	case event.ToolCall:
		if e.Call != nil {
			w.Tool = e.Call.Tool
			w.CallID = e.Call.ID
			w.Args = new(cut(argsField))
		}
		w.Output = cut(textField)
		w.describeResult(session, e)
	case event.Reasoning:
		w.Summary = []string{cut(textField)}
	default:
		w.Display = cut(displayField)
		w.Text = new(cut(textField))
		for i, image := range e.Images {
			w.Attachments = append(w.Attachments, wireAttachment{fmt.Sprintf("%s/%d", e.ID, i+1), "image", image.MediaType, image.Width, image.Height})
		}
	}
	if e.Type == event.Compaction {
		w.describeCompaction(session, e)
	}
	return w, size
}

func outputRefTo(session host.ID, seq event.Seq, f itemField, size int) *wireOutputRef {
	id := fmt.Sprintf("%d.%s", seq, f)
	return &wireOutputRef{ID: id, URI: fmt.Sprintf("refold://%s/%s", session, id), Kind: f, Size: size, MediaType: "text/plain", Availability: "available"}
}

// fieldLimit returns where a field with the given value is cut. Control characters grow sixfold in JSON, so
// two long fields that have them could overfill a frame. The field beside the item's text then gets half the limit.
func fieldLimit(f itemField, value, text string) int {
	mayGrowSixfold := func(s string) bool {
		return len(s) > maxFieldBytes/2 && strings.ContainsFunc(s, func(r rune) bool { return escapedLen(r) == 6 && r < ' ' })
	}
	if f != textField && mayGrowSixfold(value) && mayGrowSixfold(text) {
		return maxFieldBytes / 2
	}
	return maxFieldBytes
}

func (w *wireItem) describeResult(session host.ID, e projections.Entry) {
	if e.OutcomeUnknown {
		w.FailureKind = "outcome_unknown"
	}
	for i, image := range e.Images {
		ref := outputRefTo(session, e.Seq, imageField+itemField(strconv.Itoa(i+1)), len(image.Data))
		ref.Kind, ref.MediaType = "tool_image", image.MediaType
		w.Images = append(w.Images, wireImage{Type: "image", MediaType: image.MediaType, Tool: w.Tool, Path: ref.URI, Ref: ref})
	}
}

func (w *wireItem) describeCompaction(session host.ID, e projections.Entry) {
	w.Trigger = "manual"
	if e.Command == (host.ID{}) {
		w.Trigger = "auto"
	}
	switch e.Status {
	case event.InProgress:
	case event.Completed:
		w.Outcome = "compacted"
		w.Through = cursorAt(session, e.Through)
	default:
		w.Outcome = string(e.Status)
		w.Reason = e.Failure
	}
}
