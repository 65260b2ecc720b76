package msp

import (
	"bytes"
	"encoding/json"
	"errors"
	"unicode/utf8"

	fastjson "github.com/go-json-experiment/json/v1"

	"github.com/refold/refold/host/internal/adapter"
)

const (
	maxFrameBytes = adapter.MaxFrameBytes
	maxIDBytes    = 1 << 10 // a request's id is echoed, and must leave its answer room
)

// incomingFrame is a request or a notification from the client, or its receipt for one of our requests.
type incomingFrame struct {
	Version string          `json:"jsonrpc"`
	ID      json.RawMessage `json:"id"`
	Method  string          `json:"method"`
	Params  json.RawMessage `json:"params"`
	Result  json.RawMessage `json:"result"`
	Error   json.RawMessage `json:"error"`
}

// parseFrame decodes one frame. If it fails, the message still has the frame's id, if that can be echoed.
func parseFrame(frame []byte) (m incomingFrame, failure *rpcError) {
	if !utf8.Valid(frame) {
		return incomingFrame{}, newError(kindParseError, "the frame is not UTF-8")
	}
	if adapter.TooDeep(frame) {
		id, kind := leadingID(frame), kindInvalidParams
		if id == nil {
			kind = kindParseError
		}
		return incomingFrame{ID: id}, newError(kind, "the frame nests deeper than %d levels", adapter.MaxDepth)
	}
	err := fastjson.Unmarshal(frame, &m)
	if _, malformed := errors.AsType[*fastjson.SyntaxError](err); malformed {
		return incomingFrame{}, newError(kindParseError, "the frame is not JSON: %v", err)
	}
	isReceipt := m.Method == "" && (m.Result != nil || m.Error != nil)
	if m.ID != nil && !validID(m.ID) && !isReceipt {
		return incomingFrame{}, newError(kindInvalidRequest, "an id must be an integer, or a string of at most %d bytes", maxIDBytes)
	}
	lacksMethod := m.Method == "" && !isReceipt
	if err != nil || m.Version != "2.0" || lacksMethod {
		return m, newError(kindInvalidRequest, `a frame must be one JSON object, with "jsonrpc":"2.0" and a method`)
	}
	return m, nil
}

// validID reports whether a JSON value is a string or an integer that is short enough to echo.
func validID(id json.RawMessage) bool {
	isString := id[0] == '"'
	isInteger := len(bytes.TrimLeft(id, "-0123456789")) == 0
	return len(id) <= maxIDBytes && (isString || isInteger)
}

// leadingID returns the id of a frame that is not parsed whole, if the members before it can be read.
func leadingID(start []byte) json.RawMessage {
	for name, value := range adapter.LeadingMembers(start) {
		if name != "id" {
			continue
		}
		if !validID(value) || !utf8.Valid(value) {
			return nil
		}
		return value
	}
	return nil
}

// outgoingFrame is any frame that the server writes.
type outgoingFrame struct {
	Version   string          `json:"jsonrpc"`
	ID        json.RawMessage `json:"id,omitempty"`
	Method    string          `json:"method,omitzero"`
	Params    any             `json:"params,omitzero"`
	Result    any             `json:"result,omitzero"`
	Error     *rpcError       `json:"error,omitzero"`
	EmittedAt int64           `json:"emittedAtMs,omitzero"`
}

func (o outgoingFrame) encode() []byte {
	o.Version = "2.0"
	return encode(o)
}

// encode returns one of this package's wire values as one line of JSON, without a newline.
func encode(value any) []byte {
	var buffer bytes.Buffer
	encoder := json.NewEncoder(&buffer)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		panic(err) // Wire values hold only strings, integers and JSON that has been checked.
	}
	line := buffer.Bytes()[:buffer.Len()-1]
	// Some clients take U+2028 and U+2029 for line ends. encoding/json escapes
	// them in strings, but not in JSON that is passed through.
	if bytes.Contains(line, []byte("\xe2\x80")) {
		line = bytes.ReplaceAll(line, []byte("\u2028"), []byte(`\u2028`))
		line = bytes.ReplaceAll(line, []byte("\u2029"), []byte(`\u2029`))
	}
	return line
}
