package agui

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"os"
	"slices"
	"sync"
	"unicode/utf8"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
)

// Limits on a request. What counts toward maxBodyBytes alone is read and not kept.
const (
	maxBodyBytes   = 1 << 30
	maxResumeBytes = windowBytes
)

// runInput is what is read of AG-UI's RunAgentInput.
type runInput struct {
	threadID, runID string
	resume          []resumeEntry
	page            event.Page
	regenerates     bool

	// messages are the last of the client's. hasEarlier says that it has more.
	messages   []*clientMessage
	hasEarlier bool
}

// readRunInput reads a request. Its messages are kept in a window.
func readRunInput(w http.ResponseWriter, r *http.Request, messages *window) (*runInput, error) {
	tooLarge := refuse(http.StatusRequestEntityTooLarge, "a request may have at most %d GiB: leave out old messages, since the server has the history", maxBodyBytes>>30)
	if r.ContentLength > maxBodyBytes {
		return nil, tooLarge
	}
	body := &timedReader{body: http.MaxBytesReader(w, r.Body, maxBodyBytes), w: w}
	buffer, release := bufferFor(r.ContentLength)
	defer release()
	input, err := parseRunInput(newScanner(body, buffer), messages)
	switch {
	case err == nil:
		clearBodyDeadline(w)
		return input, nil
	case is[*refusal](err):
		return nil, err
	case is[*http.MaxBytesError](err):
		return nil, tooLarge
	case errors.Is(err, os.ErrDeadlineExceeded):
		return nil, refuse(http.StatusRequestTimeout, "the request's body came too slowly: less than %d MiB in %v", bodyStepBytes>>20, bodyTimeout)
	case errors.Is(err, io.EOF):
		return nil, notJSON("it ends too early")
	}
	return nil, badRequest("the request's body cannot be read: %v", err)
}

// A long history is read in large pieces, and those are shared, since one takes longer to clear than to read.
// Most bodies are short, and a thousand requests that arrive together must not take a large piece each.
const (
	shortBodyBytes = 16 << 10
	longPieceBytes = 632 << 10
)

var longPieces = sync.Pool{New: func() any { return new([longPieceBytes]byte) }}

// bufferFor returns the memory in which to scan a body of that length, which is negative if it is not known.
func bufferFor(length int64) (buffer []byte, release func()) {
	if length >= 0 && length <= shortBodyBytes {
		return make([]byte, length+bytes.MinRead), func() {}
	}
	piece := longPieces.Get().(*[longPieceBytes]byte)
	return piece[:], func() { longPieces.Put(piece) }
}

func parseRunInput(s *scanner, messages *window) (*runInput, error) {
	if err := s.start(); err != nil {
		return nil, err
	}
	var (
		input runInput
		page  pageInput
	)
	err := s.each(jsonObject, "the request's body", func() error {
		name, err := s.readName()
		if err != nil {
			return err
		}
		switch string(name) {
		case "threadId":
			return decodeValue(s, "threadId", fold.MaxNoteBytes, &input.threadID)
		case "runId":
			return decodeValue(s, "runId", fold.MaxNoteBytes, &input.runID)
		case "resume":
			return decodeValue(s, "resume", maxResumeBytes, &input.resume)
		case "messages":
			return s.each(jsonArray, "messages", func() error { return messages.read(s) })
		case "tools":
			return decodeValue(s, "tools", fold.MaxPageToolBytes, &page.tools)
		case "context":
			return decodeValue(s, "context", fold.MaxPageContextBytes, &page.context)
		case "state":
			return decodeValue(s, "state", fold.MaxPageContextBytes, &page.state)
		case "forwardedProps":
			return input.readForwardedProps(s)
		}
		return s.copyValue(io.Discard)
	})
	if err != nil {
		return nil, err
	}
	input.page = page.page()
	input.messages, input.hasEarlier = messages.kept(), messages.count > windowMessages
	if err := cmp.Or(s.end(), input.validate()); err != nil {
		return nil, err
	}
	return &input, input.nameLastPrompt()
}

// readForwardedProps reads the members that mean something here. The value may be of any type.
func (in *runInput) readForwardedProps(s *scanner) error {
	if first, err := s.peek(); err != nil || first != jsonObject.open {
		return cmp.Or(err, s.copyValue(io.Discard))
	}
	toolChoice, regenerate := limitedBuffer{limit: maxNameBytes}, limitedBuffer{limit: maxNameBytes}
	err := s.copyMembers("forwardedProps", func(name []byte) io.Writer {
		switch string(name) {
		case "toolChoice":
			return &toolChoice
		case "regenerate":
			return &regenerate
		}
		return io.Discard
	})
	in.regenerates = isSet(regenerate.data)
	if isSet(toolChoice.data) {
		return badRequest("forwardedProps.toolChoice is not supported: ask an agent that has no tools for suggestions")
	}
	return err
}

// isSet reports whether a member is there, and is neither null nor false.
func isSet(spelled []byte) bool {
	return len(spelled) > 0 && string(spelled) != "null" && string(spelled) != "false"
}

// decodeValue decodes the next value, which errors call what.
func decodeValue[T any](s *scanner, what string, limit int, into *T) error {
	spelled := limitedBuffer{limit: limit}
	if err := s.copyValue(&spelled); err != nil {
		return err
	}
	switch {
	case spelled.overflowed:
		return refuse(http.StatusRequestEntityTooLarge, "%s may have at most %d KiB", what, limit>>10)
	case !utf8.Valid(spelled.data):
		return badRequest("%s is not UTF-8 text", what)
	}
	err := json.Unmarshal(spelled.data, into)
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return badRequest("%s has a JSON %s where it cannot be, at %s", what, mismatch.Value, cmp.Or(mismatch.Field, "the top"))
	}
	if err != nil {
		return notJSON(err.Error())
	}
	return nil
}

func (in *runInput) validate() error {
	switch {
	case in.threadID == "":
		return badRequest("threadId is required")
	case in.runID == "":
		return badRequest("runId is required")
	case len(in.resume) > 1:
		return badRequest("resume has %d entries, and a thread has one interrupt at a time", len(in.resume))
	}
	return nil
}

// nameLastPrompt gives the last message its run's id, if it is a prompt that has none of its own.
func (in *runInput) nameLastPrompt() error {
	prompts := in.prompts()
	if len(prompts) == 0 {
		return nil
	}
	last := prompts[len(prompts)-1]
	if len(last.id.data) == 0 {
		last.decodedID = "prompt of " + in.runID
	}
	if last.ID() == "" {
		return badRequest("a message's id must be a string of 1 to %d bytes", maxIDBytes-len(`""`))
	}
	return nil
}

// prompts returns the user's messages after the last assistant or tool message. Only these can be new.
func (in *runInput) prompts() (prompts []*clientMessage) {
	for _, m := range slices.Backward(in.messages) {
		if m.role == roleAssistant || m.role == roleTool {
			break
		}
		if m.role == roleUser {
			prompts = append(prompts, m)
		}
	}
	slices.Reverse(prompts)
	return prompts
}

// indexOfLast returns the place of the last message in a role, or -1.
func (in *runInput) indexOfLast(wanted role) int {
	for i, m := range slices.Backward(in.messages) {
		if m.role == wanted {
			return i
		}
	}
	return -1
}
