package msp

import (
	"bytes"
	"encoding/json"
	"errors"
	"strconv"
	"unicode/utf8"

	"github.com/refold/refold/host/internal/adapter"
)

const (
	maxFrameBytes = adapter.MaxFrameBytes
	maxIDBytes    = 1 << 10 // a request's id is echoed, and must leave its answer room
)

// message is a request or a notification from the client, or its receipt for one of our requests.
type message struct {
	Version string          `json:"jsonrpc"`
	ID      json.RawMessage `json:"id"`
	Method  string          `json:"method"`
	Params  json.RawMessage `json:"params"`
	Result  json.RawMessage `json:"result"`
	Error   json.RawMessage `json:"error"`
}

// parseFrame returns the message, and an id that can be echoed even if there is an error.
func parseFrame(frame []byte) (m message, failure *rpcError) {
	if !utf8.Valid(frame) {
		return message{}, newError(kindParseError, "the frame is not UTF-8")
	}
	if adapter.TooDeep(frame) {
		id, kind := leadingID(frame), kindInvalidParams
		if id == nil {
			kind = kindParseError
		}
		return message{ID: id}, newError(kind, "the frame nests deeper than %d levels", adapter.MaxDepth)
	}
	err := json.Unmarshal(frame, &m)
	if _, malformed := errors.AsType[*json.SyntaxError](err); malformed {
		return message{}, newError(kindParseError, "the frame is not JSON: %v", err)
	}
	receipt := m.Method == "" && (m.Result != nil || m.Error != nil)
	if m.ID != nil && !validID(m.ID) && !receipt {
		return message{}, newError(kindInvalidRequest, "an id must be an integer, or a string of at most %d bytes", maxIDBytes)
	}
	if err != nil || m.Version != "2.0" || m.Method == "" && !receipt {
		return m, newError(kindInvalidRequest, `a frame must be one JSON object, with "jsonrpc":"2.0" and a method`)
	}
	return m, nil
}

func validID(id json.RawMessage) bool {
	_, err := strconv.ParseInt(string(id), 10, 64)
	return len(id) <= maxIDBytes && (id[0] == '"' || err == nil || errors.Is(err, strconv.ErrRange) && !bytes.ContainsAny(id, ".eE"))
}

// leadingID returns the id of a frame that is not parsed whole, if the members before it can be read.
func leadingID(start []byte) json.RawMessage {
	decoder := json.NewDecoder(bytes.NewReader(start))
	if open, _ := decoder.Token(); open != json.Delim('{') {
		return nil
	}
	for {
		key, err := decoder.Token()
		var value json.RawMessage
		if err != nil || decoder.Decode(&value) != nil {
			return nil
		}
		if key == "id" {
			// A number at the very end may have lost digits.
			if !validID(value) || !utf8.Valid(value) || decoder.InputOffset() == int64(len(start)) {
				return nil
			}
			return value
		}
	}
}

// outgoing is any frame that the server writes.
type outgoing struct {
	Version   string          `json:"jsonrpc"`
	ID        json.RawMessage `json:"id,omitempty"`
	Method    string          `json:"method,omitzero"`
	Params    any             `json:"params,omitzero"`
	Result    any             `json:"result,omitzero"`
	Error     *rpcError       `json:"error,omitzero"`
	EmittedAt int64           `json:"emittedAtMs,omitzero"`
}

func (o outgoing) encode() []byte {
	o.Version = "2.0"
	return encode(o)
}

// encode returns one of this package's wire values as one line of JSON, without its end.
func encode(value any) []byte {
	var buffer bytes.Buffer
	encoder := json.NewEncoder(&buffer)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		panic(err) // Wire values hold only strings, integers and JSON that has been checked.
	}
	line := buffer.Bytes()[:buffer.Len()-1]
	// encoding/json escapes these two in strings, and not in JSON that is passed through.
	if bytes.Contains(line, []byte("\xe2\x80")) {
		line = bytes.ReplaceAll(line, []byte("\u2028"), []byte(`\u2028`))
		line = bytes.ReplaceAll(line, []byte("\u2029"), []byte(`\u2029`))
	}
	return line
}
