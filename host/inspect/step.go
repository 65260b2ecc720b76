package inspect

import (
	"encoding/json"
	"slices"
	"strconv"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
)

// stepPage is what the model was sent at one step.
type stepPage struct {
	sessionPage
	Sent host.ModelRequest
	// Messages are the last of the request's, as many as fit a page. Skipped counts the others.
	Messages []event.Message
	Skipped  int64
}

// FirstTokenMs returns how long the model took to begin its reply.
func (p stepPage) FirstTokenMs() int64 { return int64(p.Sent.FirstToken - p.Sent.Began) }

func showStep(v *visit, view *host.View) error {
	turn, err := host.ParseID(v.PathValue("turn"))
	step, stepErr := strconv.ParseUint(v.PathValue("step"), 10, 31)
	if err != nil || stepErr != nil {
		return errNoPage
	}
	sent, err := view.Request(v.Context(), turn, int(step))
	if err != nil {
		return err
	}
	for i := range sent.Messages {
		sent.Messages[i].State = nil // It is for the model's server alone.
	}
	if v.FormValue("format") == "json" {
		return v.sendRequest(sent)
	}
	first, bytes := len(sent.Messages), 0
	for _, message := range slices.Backward(sent.Messages) {
		if bytes >= windowBytes {
			break
		}
		first, bytes = first-1, bytes+shownSize(message)
	}
	content := stepPage{sessionPage: v.sessionPage(view, "step"), Sent: sent, Messages: sent.Messages[first:], Skipped: int64(first)}
	return v.show(page{template: "step", Title: "Step " + strconv.Itoa(sent.Step), Section: "sessions", Content: content})
}

// shownSize estimates the bytes of a page that a message fills.
func shownSize(message event.Message) int {
	const markup = 1 << 10
	bytes := markup + min(len(message.Text), maxExcerptBytes)
	for _, result := range message.Results {
		bytes += markup + min(len(result.Call.Args), maxExcerptBytes) + min(len(result.Output), maxExcerptBytes)
	}
	return bytes
}

func (v *visit) sendRequest(sent host.ModelRequest) error {
	text, err := json.MarshalIndent(struct {
		Model    string           `json:"model"`
		System   string           `json:"system"`
		Tools    []event.ToolSpec `json:"tools"`
		Messages []event.Message  `json:"messages"`
	}{sent.Rendering.Model, sent.System, sent.Tools, sent.Messages}, "", "  ")
	if err == nil {
		v.sendFile("request.json", "application/json", text)
	}
	return err
}
