// Package adapter holds what every protocol adapter needs and no protocol
// decides: limits on what a client sends, the classes of the host's errors, the
// order of a client's requests, and draining.
//
// Attaching to a session and replaying it is [host.Host.Subscribe]. An adapter
// that queues events itself counts them in the host's budget: see package backlog.
package adapter

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
)

const (
	// MaxFrameBytes bounds one message or request body.
	MaxFrameBytes = 10 << 20
	// MaxDepth bounds the nesting of a client's JSON.
	MaxDepth = 128
)

// ErrFrameTooLarge reports a message above [MaxFrameBytes].
var ErrFrameTooLarge = fmt.Errorf("a frame may have at most %d bytes: send less at once", MaxFrameBytes)

// FrameReader splits a stream into one frame for each line. It passes over blank lines, a CR and a byte order mark.
type FrameReader struct {
	in       *bufio.Reader
	skipping bool // the rest of a frame that was too large is still to be read and dropped
}

// NewFrameReader returns a reader of r's frames.
func NewFrameReader(r io.Reader) *FrameReader {
	return &FrameReader{in: bufio.NewReaderSize(r, 64<<10)}
}

// Next returns the next frame, valid until the next call. Of a frame above the limit it returns
// the start, with [ErrFrameTooLarge], without waiting for its end. The next call skips the rest.
func (r *FrameReader) Next() ([]byte, error) {
	var long []byte // the line so far, once it has outgrown the buffer
	for {
		line, err := r.in.ReadSlice('\n')
		unfinished := errors.Is(err, bufio.ErrBufferFull)
		if unfinished || long != nil {
			long = append(long, line...)
			line = long
		}
		frame := bytes.TrimRight(line, "\r\n")
		switch {
		case r.skipping:
			r.skipping = unfinished
			long = nil
		case len(frame) > MaxFrameBytes || len(line) > MaxFrameBytes+len("\r\n"):
			r.skipping = unfinished
			return frame, ErrFrameTooLarge
		case !unfinished:
			frame = bytes.TrimSpace(bytes.TrimPrefix(frame, []byte("\uFEFF")))
			if len(frame) > 0 {
				return frame, nil
			}
			long = nil
		}
		if err != nil && !unfinished {
			return nil, err
		}
	}
}

// TooDeep reports whether JSON text nests deeper than [MaxDepth]. The text need not be valid.
func TooDeep(text []byte) bool {
	if bytes.Count(text, []byte("{"))+bytes.Count(text, []byte("[")) <= MaxDepth {
		return false
	}
	depth, quoted := 0, false
	for i := 0; i < len(text) && depth <= MaxDepth; i++ {
		switch c := text[i]; {
		case quoted && c == '\\':
			i++
		case c == '"':
			quoted = !quoted
		case !quoted && (c == '{' || c == '['):
			depth++
		case !quoted && (c == '}' || c == ']'):
			depth--
		}
	}
	return depth > MaxDepth
}

// LeadingMembers yields the members at the start of a JSON object that cannot be decoded whole,
// because it is cut short or too deep. It ends at the first member that may be incomplete.
func LeadingMembers(frame []byte) iter.Seq2[string, json.RawMessage] {
	return func(yield func(string, json.RawMessage) bool) {
		decoder := json.NewDecoder(bytes.NewReader(frame))
		if opening, _ := decoder.Token(); opening != json.Delim('{') {
			return
		}
		for {
			token, _ := decoder.Token()
			name, isName := token.(string)
			if !isName {
				return
			}
			var value json.RawMessage
			if err := decoder.Decode(&value); err != nil {
				return
			}
			// A number at the very end may have lost digits.
			if decoder.InputOffset() == int64(len(frame)) {
				return
			}
			if !yield(name, value) {
				return
			}
		}
	}
}
