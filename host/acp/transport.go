package acp

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"sync"

	sdk "github.com/coder/acp-go-sdk"
	fastjson "github.com/go-json-experiment/json/v1"

	"github.com/refold/refold/host/internal/adapter"
)

// batchBytes is how much of the buffered frames is enough for a write.
const batchBytes = 64 << 10

// transport stands between a client and the SDK, for three things that the SDK does not do. It answers
// frames that are malformed or too large. It counts unanswered requests, so that a drain can wait for them.
// And it hides the end of the input until the drain is over, since the SDK would cancel every request at once.
type transport struct {
	// The frames that pass the checks reach the SDK through this pipe.
	sdkInput       *io.PipeReader
	sdkInputWriter *io.PipeWriter
	heldPrompts    heldPrompts

	ended context.Context // ends when the client can no longer be read or written
	end   context.CancelCauseFunc

	// Prompts are counted apart, because closing the host is what ends them.
	requests, prompts adapter.Requests
	mu                sync.Mutex
	unanswered        map[string][]func() // by request id: what to call when it is answered

	writing  sync.Mutex
	out      io.Writer
	buffered bytes.Buffer // frames that wait to share one write
}

// envelope has the members by which the SDK tells requests, responses and notifications apart.
type envelope struct {
	JSONRPC string            `json:"jsonrpc"`
	ID      *json.RawMessage  `json:"id"`
	Method  string            `json:"method,omitempty"`
	Error   *sdk.RequestError `json:"error,omitempty"`
}

// key returns the id as the SDK will write it back.
func (e envelope) key() string {
	key, _ := json.Marshal(e.ID) // it was decoded from JSON
	return string(key)
}

func newTransport(out io.Writer) *transport {
	t := &transport{out: out, unanswered: map[string][]func(){}}
	t.sdkInput, t.sdkInputWriter = io.Pipe()
	t.ended, t.end = context.WithCancelCause(context.Background())
	return t
}

// receive passes the client's frames to the SDK until they end.
func (t *transport) receive(in io.Reader) {
	frames := adapter.NewFrameReader(in)
	for {
		frame, err := frames.Next()
		// The SDK has the same limit, but counts the newline too.
		if errors.Is(err, adapter.ErrFrameTooLarge) || len(frame) == adapter.MaxFrameBytes {
			t.refuse(requestIDAtStart(frame), newError(codeInvalidRequest, "%v", adapter.ErrFrameTooLarge))
			continue
		}
		if err == nil {
			err = t.pass(frame)
		}
		if err != nil {
			t.end(err)
			return
		}
	}
}

// pass gives a frame to the SDK, or refuses it.
func (t *transport) pass(frame []byte) error {
	if adapter.TooDeep(frame) {
		t.refuse(requestIDAtStart(frame), newError(codeInvalidRequest, "a frame may nest at most %d levels deep", adapter.MaxDepth))
		return nil
	}
	var message envelope
	err := fastjson.Unmarshal(frame, &message)
	if _, ok := errors.AsType[*fastjson.SyntaxError](err); ok {
		t.refuse(nil, newError(codeParseError, "a frame must be one JSON value on one line"))
		return nil
	}
	if err != nil || (message.ID == nil && message.Method == "") {
		t.refuse(requestIDAtStart(frame), newError(codeInvalidRequest, "a frame must be a JSON-RPC request, response or notification"))
		return nil
	}
	if message.ID != nil && message.Method != "" {
		if err := t.admit(message, len(frame)); err != nil {
			t.refuse(message.ID, newError(codeOf(err), "%v", err))
			return nil
		}
	}
	line, refusal := t.lineForSDK(message, frame)
	if refusal != nil {
		return t.answerWith(message, refusal)
	}
	_, err = t.sdkInputWriter.Write(line)
	return err
}

func (t *transport) lineForSDK(message envelope, frame []byte) ([]byte, *sdk.RequestError) {
	if message.Method == sdk.AgentMethodSessionPrompt {
		return t.heldPrompts.hold(message, frame)
	}
	return append(frame[:len(frame):len(frame)], '\n'), nil
}

// answerWith refuses a request that has been admitted, as the SDK would. A notification gets no answer.
func (t *transport) answerWith(request envelope, refusal *sdk.RequestError) (err error) {
	if request.ID != nil {
		_, err = t.Write(lineOf(envelope{JSONRPC: "2.0", ID: request.ID, Error: refusal}))
	}
	return err
}

func (t *transport) admit(request envelope, size int) error {
	counter := &t.requests
	if request.Method == sdk.AgentMethodSessionPrompt {
		counter = &t.prompts
	}
	if err := counter.Admit(size); err != nil {
		return err
	}
	key := request.key()
	t.mu.Lock()
	defer t.mu.Unlock()
	t.unanswered[key] = append(t.unanswered[key], func() { counter.Answered(size) })
	return nil
}

// requestIDAtStart returns the id of a request that cannot be decoded whole, if its id and method come early enough.
func requestIDAtStart(frame []byte) *json.RawMessage {
	var id *json.RawMessage
	hasMethod := false
	for name, value := range adapter.LeadingMembers(frame) {
		switch name {
		case "id":
			id = &value
		case "method":
			hasMethod = true
		}
		if id != nil && hasMethod {
			return id
		}
	}
	return nil
}

func (t *transport) refuse(id *json.RawMessage, cause *sdk.RequestError) {
	t.sendJSON(envelope{JSONRPC: "2.0", ID: id, Error: cause})
}

// sendJSON sends a frame that does not come from the SDK. A failed write ends the transport, so nobody needs its error.
func (t *transport) sendJSON(message any) { _, _ = t.send(lineOf(message)) }

// bufferJSON is sendJSON for a frame that may wait until another one is sent.
func (t *transport) bufferJSON(message any) {
	line := lineOf(message)
	t.writing.Lock()
	defer t.writing.Unlock()
	t.buffered.Write(line)
	if t.buffered.Len() >= batchBytes {
		t.writeBuffered()
	}
}

func lineOf(message any) []byte {
	frame, _ := json.Marshal(message) // this package's frames always encode
	return append(frame, '\n')
}

// Write sends one whole frame of the SDK's.
func (t *transport) Write(frame []byte) (int, error) {
	var message envelope
	_ = json.Unmarshal(frame, &message) // the SDK has just encoded it
	if message.ID != nil && message.Method == "" {
		defer t.noteAnswered(message.key())
	}
	return t.send(frame)
}

// send writes the buffered frames, and then this one.
func (t *transport) send(frame []byte) (int, error) {
	t.writing.Lock()
	defer t.writing.Unlock()
	t.writeBuffered()
	return t.writeLocked(frame)
}

// writeBuffered empties the buffer and frees its memory. The caller holds t.writing.
func (t *transport) writeBuffered() {
	if t.buffered.Len() > 0 {
		_, _ = t.writeLocked(t.buffered.Bytes())
		t.buffered = bytes.Buffer{}
	}
}

func (t *transport) writeLocked(frames []byte) (int, error) {
	n, err := t.out.Write(frames)
	if err != nil {
		t.end(io.EOF) // the client has left
	}
	return n, err
}

func (t *transport) noteAnswered(key string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	waiting := t.unanswered[key]
	if len(waiting) == 0 {
		return
	}
	waiting[0]()
	t.unanswered[key] = waiting[1:]
	if len(waiting) == 1 {
		delete(t.unanswered, key)
	}
}

// readFailure returns why the client could not be read, unless its input simply ended.
func (t *transport) readFailure() error {
	if err := context.Cause(t.ended); !errors.Is(err, io.EOF) {
		return err
	}
	return nil
}

// close lets the SDK see the end of its input.
func (t *transport) close() { _ = t.sdkInputWriter.Close() }
