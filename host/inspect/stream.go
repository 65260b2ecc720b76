package inspect

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"time"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
)

// streamLife is how long a stream lasts. The script then opens another, so a viewer who has lost their access soon loses the stream.
const streamLife = 30 * time.Second

// streamSession sends server-sent events: "text" with more of a message that is being written, and "changed" when the page is out of date.
func streamSession(v *visit, view *host.View) error {
	ctx, cancel := context.WithTimeout(v.Context(), streamLife)
	defer cancel()
	response := http.NewResponseController(v.w)
	_ = response.SetWriteDeadline(time.Now().Add(2 * streamLife)) // A writer that has no deadlines does without.
	v.w.Header().Set("Content-Type", "text/event-stream")
	v.w.Header().Set("X-Accel-Buffering", "no")
	send := func(name string, data []byte) (sent bool) {
		fmt.Fprintf(v.w, "event: %s\ndata: %s\n\n", name, data)
		return response.Flush() == nil
	}
	changed := func() bool { return send("changed", []byte("{}")) }

	// The page was read before this view was, and whatever ends the stream is for the page to explain.
	defer changed()
	if !changed() {
		return nil
	}
	for e, err := range v.host.Spectate(ctx, view.Session, view.Head()) {
		switch {
		case err != nil, e.Delta == nil && !changed():
			return nil
		case e.Delta == nil, e.Delta.Offset >= maxExcerptBytes:
			continue
		}
		text, err := json.Marshal(struct {
			Item    host.ID `json:"item"`
			IsFirst bool    `json:"isFirst"`
			Text    string  `json:"text"`
		}{e.Delta.Item, e.Delta.Offset == 0, event.Cut(e.Delta.Text, maxExcerptBytes-e.Delta.Offset)})
		if err != nil || !send("text", text) {
			return nil
		}
	}
	return nil
}
