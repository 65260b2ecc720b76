package fold

import (
	"encoding/json"

	"github.com/refold/refold/eventlog/event"
)

// A web thread's id is a pinned fact of its session.
const (
	threadPluginID event.PluginID = "refold.thread"
	threadFact     string         = "id"
)

// ThreadOptions returns plugin options that pin the id by which a web client knows the session.
func ThreadOptions(threadID string) PluginOptions {
	return PluginOptions{threadPluginID: {threadFact: marshalJSON(threadID)}}
}

// ThreadID returns the id by which a web client knows the session, or "". A fork has its source's pins, but is not that thread.
func (h *Header) ThreadID() string {
	pin, found := h.Pins.find(threadPluginID, threadFact)
	if !found || h.Fork != nil {
		return ""
	}
	var threadID string
	_ = json.Unmarshal([]byte(pin.Value), &threadID) // A value that is not text names no thread.
	return threadID
}
