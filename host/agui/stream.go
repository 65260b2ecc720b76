package agui

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"time"
)

// flushInterval lets the events that come close together share one write to the network. It is less than
// a browser takes to draw a frame. An event that follows a pause this long is flushed at once.
const flushInterval = 15 * time.Millisecond

// eventStream is a response of server-sent events. It holds at most a few KiB: the
// events that a slow reader has yet to take wait in the host's subscription, or in the log.
type eventStream struct {
	// writing is a lock made from a channel. It is held for as long as a client stalls, and
	// a goroutine that waited that long for a sync.Mutex would stop the clock of testing/synctest.
	writing chan struct{}

	out     *timedWriter
	frame   bytes.Buffer
	encoder *json.Encoder // writes to frame
	err     error
	closed  bool

	timer        *time.Timer // flushes what has been written, or else sends a keep-alive
	flushed      time.Time
	hasUnflushed bool
	flushIsTimed bool
}

func newEventStream(w http.ResponseWriter) *eventStream {
	w.Header().Set("Content-Type", "text/event-stream")
	w.Header().Set("X-Accel-Buffering", "no") // nginx would otherwise hold events back
	w.WriteHeader(http.StatusOK)
	s := &eventStream{writing: make(chan struct{}, 1), out: newTimedWriter(w), hasUnflushed: true}
	s.encoder = json.NewEncoder(&s.frame)
	s.lock()
	defer s.unlock()
	s.timer = time.AfterFunc(keepAliveInterval, s.onTimer)
	return s
}

func (s *eventStream) lock()   { s.writing <- struct{}{} }
func (s *eventStream) unlock() { <-s.writing }

// send writes an event, with its id unless that is noID. After a failure it does nothing.
func (s *eventStream) send(id eventID, e *wireEvent) {
	s.lock()
	defer s.unlock()
	if s.err != nil {
		return
	}
	if id != noID {
		s.frame.WriteString("id: ")
		s.frame.Write(id.append(s.frame.AvailableBuffer()))
		s.frame.WriteByte('\n')
	}
	s.frame.WriteString("data: ")
	s.err = s.encoder.Encode(e) // it escapes every line break, and ends the line
	s.frame.WriteByte('\n')
	if s.err == nil {
		_, s.err = s.frame.WriteTo(s.out)
	}
	const keptBytes = 4 << 10
	if s.frame.Cap() > keptBytes {
		s.frame = bytes.Buffer{}
	}
	s.hasUnflushed = true
}

// sendLarge writes an event that has no id, without making a copy of it. write must give one line of JSON.
func (s *eventStream) sendLarge(write func(io.Writer)) {
	s.lock()
	defer s.unlock()
	if s.err != nil {
		return
	}
	out := bufio.NewWriterSize(s.out, writeBytes) // It keeps its first error for Flush.
	_, _ = out.WriteString("data: ")
	write(out)
	_, _ = out.WriteString("\n\n")
	s.err, s.hasUnflushed = out.Flush(), true
}

// flushSoon has what was sent reach the client within flushInterval. It returns false if the client has left or stalled.
func (s *eventStream) flushSoon() bool {
	s.lock()
	defer s.unlock()
	if s.hasUnflushed && !s.flushIsTimed {
		if early := flushInterval - time.Since(s.flushed); early > 0 {
			s.flushIsTimed = true
			s.timer.Reset(early)
		} else {
			s.flush()
		}
	}
	return s.err == nil
}

func (s *eventStream) flushNow() {
	s.lock()
	defer s.unlock()
	s.flush()
}

func (s *eventStream) flush() {
	if s.hasUnflushed && s.err == nil {
		s.hasUnflushed, s.flushed = false, time.Now()
		// Under middleware that cannot flush, the events still arrive, in larger pieces.
		if err := s.out.flush(); !errors.Is(err, http.ErrNotSupported) {
			s.err = err
		}
	}
}

func (s *eventStream) onTimer() {
	s.lock()
	defer s.unlock()
	if s.closed || s.err != nil {
		return
	}
	if !s.hasUnflushed && time.Since(s.flushed) >= keepAliveInterval {
		_, s.err = s.out.Write([]byte(": keep-alive\n\n"))
		s.hasUnflushed = true
	}
	s.flush()
	s.flushIsTimed = false
	s.timer.Reset(keepAliveInterval - time.Since(s.flushed))
}

// close must be called before the handler returns. The server then flushes the rest.
func (s *eventStream) close() {
	s.lock()
	defer s.unlock()
	s.closed = true
	s.timer.Stop()
}
