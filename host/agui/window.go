package agui

import (
	"io"
	"sync"

	"github.com/refold/refold/host/internal/adapter"
)

// A client sends its whole history with each run. Only this much of its end is kept.
const (
	windowMessages = 512
	windowBytes    = adapter.MaxFrameBytes
	maxIDBytes     = 1 << 10
)

// window holds the last messages of a request, not yet decoded. Each new one takes the place of
// the oldest, so that a history of any length is read in the same memory and with no garbage.
type window struct {
	messages []windowMessage // a ring
	count    int             // of all that were read
	text     byteRing
	role     limitedBuffer
}

// windows lets requests share their memory.
var windows = sync.Pool{New: func() any { return new(window) }}

func newWindow() *window { return windows.Get().(*window) }

// release gives the window to another request. Its messages must no longer be used.
func (w *window) release() {
	w.count, w.text.written = 0, 0
	windows.Put(w)
}

// windowMessage has a message's id and role, and says where in the window's text its other members are.
type windowMessage struct {
	id   limitedBuffer
	role role

	content, toolCalls, toolCallID, failure span
}

// read takes the next message. It passes over those in the roles that no thread has, such as "system".
func (w *window) read(s *scanner) error {
	// The ring has one place more than is kept, so that a message that is passed over pushes none out.
	place := w.count % (windowMessages + 1)
	if place == len(w.messages) {
		w.messages = append(w.messages, windowMessage{})
	}
	m := &w.messages[place]
	*m = windowMessage{id: limitedBuffer{limit: maxIDBytes, data: m.id.data[:0]}}
	w.role = limitedBuffer{limit: maxNameBytes, data: w.role.data[:0]}
	err := s.copyMembers("each of messages", func(name []byte) io.Writer {
		switch string(name) {
		case "id":
			return &m.id
		case "role":
			return &w.role
		case "content":
			return w.text.writerOf(&m.content)
		case "toolCalls":
			return w.text.writerOf(&m.toolCalls)
		case "toolCallId":
			return w.text.writerOf(&m.toolCallID)
		case "error":
			return w.text.writerOf(&m.failure)
		}
		return io.Discard
	})
	spelled, _ := unquote(w.role.data)
	for _, known := range [...]role{roleUser, roleAssistant, roleTool, roleReasoning} {
		if string(spelled) == string(known) {
			m.role = known
			w.count++
		}
	}
	return err
}

// kept returns the messages that the window holds, oldest first.
func (w *window) kept() []*clientMessage {
	first := max(0, w.count-windowMessages)
	messages := make([]clientMessage, w.count-first)
	pointers := make([]*clientMessage, len(messages))
	for i := range messages {
		messages[i] = clientMessage{windowMessage: &w.messages[(first+i)%(windowMessages+1)], text: &w.text}
		pointers[i] = &messages[i]
	}
	return pointers
}

// span is a range of all the bytes that were written to a byteRing.
type span struct{ start, end int }

func (s span) size() int { return s.end - s.start }

// byteRing keeps the last windowBytes that were written to it. It takes its memory a block at a time.
type byteRing struct {
	blocks  [][]byte
	written int
	current *span // grows with each write
}

const ringBlockBytes = 4 << 10

// writerOf returns a writer whose bytes will be found at place.
func (r *byteRing) writerOf(place *span) io.Writer {
	*place = span{r.written, r.written}
	r.current = place
	return r
}

func (r *byteRing) Write(p []byte) (int, error) {
	for rest := p; len(rest) > 0; {
		block, offset := r.locate(r.written)
		if block == len(r.blocks) {
			r.blocks = append(r.blocks, make([]byte, ringBlockBytes))
		}
		n := copy(r.blocks[block][offset:], rest)
		rest = rest[n:]
		r.written += n
	}
	r.current.end = r.written
	return len(p), nil
}

func (r *byteRing) locate(position int) (block, offset int) {
	return position % windowBytes / ringBlockBytes, position % ringBlockBytes
}

// holds reports whether the bytes at place are still there.
func (r *byteRing) holds(place span) bool {
	return place.size() == 0 || r.written-place.start <= windowBytes
}

// copyOf returns the bytes at a place that the ring holds.
func (r *byteRing) copyOf(place span) []byte {
	text := make([]byte, place.size())
	for n := 0; n < len(text); {
		block, offset := r.locate(place.start + n)
		n += copy(text[n:], r.blocks[block][offset:])
	}
	return text
}
