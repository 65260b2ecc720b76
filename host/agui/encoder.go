package agui

import (
	"bytes"
	"encoding/json"

	"github.com/tidwall/gjson"

	"github.com/refold/refold/host"
)

// keptFrameBytes is the most memory that a stream keeps from one event for the next.
const keptFrameBytes = 4 << 10

// eventEncoder makes the server-sent events of one stream. Nearly all of them add
// text to the same message as the one before, so it encodes only that text anew.
type eventEncoder struct {
	buffer []byte

	// head is the JSON of an event with this type and message, up to the value of its delta.
	head        []byte
	headType    string
	headMessage host.ID
}

// frame returns an event, with its id unless that is noID. It is valid until the next call.
func (c *eventEncoder) frame(id eventID, e *wireEvent) ([]byte, error) {
	frame := c.buffer[:0]
	if id != noID {
		frame = append(id.append(append(frame, "id: "...)), '\n')
	}
	frame, err := c.appendJSON(append(frame, "data: "...), e)
	frame = append(frame, "\n\n"...)
	if cap(frame) <= keptFrameBytes {
		c.buffer = frame
	}
	return frame, err
}

// appendJSON escapes every line break.
func (c *eventEncoder) appendJSON(frame []byte, e *wireEvent) ([]byte, error) {
	if e.Type != textContentEvent && e.Type != reasoningContentEvent {
		data, err := json.Marshal(e)
		return append(frame, data...), err
	}
	if e.Type != c.headType || e.MessageID != c.headMessage {
		head, err := json.Marshal(wireEvent{Type: e.Type, MessageID: e.MessageID})
		if err != nil {
			return nil, err
		}
		c.head = append(bytes.TrimSuffix(head, []byte("}")), `,"delta":`...)
		c.headType, c.headMessage = e.Type, e.MessageID
	}
	return append(gjson.AppendJSONString(append(frame, c.head...), e.Delta), '}'), nil
}
