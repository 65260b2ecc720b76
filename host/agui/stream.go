package agui

import (
	"bytes"
	"encoding/json"
	"errors"
	"net/http"
	"time"
)

// flushDelay lets the events that come together share one write to the network. It is less than
// a browser takes to draw a frame, and the end of a run does not wait for it.
const flushDelay = 15 * time.Millisecond

// eventStream is a response of server-sent events. It holds at most a few KiB: the
// events that a slow reader has yet to take wait in the host's subscription, or in the log.
type eventStream struct {
	// writing is a lock made from a channel. It is held for as long as a client stalls, and
	// a goroutine that waited that long for a sync.Mutex would stop the clock of testing/synctest.
	writing chan struct{}

	out       timedWriter
	frame     bytes.Buffer
	timer     *time.Timer // flushes what has been written, or else sends a keep-alive
	unflushed bool
	closed    bool
	err       error
}

func newEventStream(w http.ResponseWriter) *eventStream {
	w.Header().Set("Content-Type", "text/event-stream")
	w.Header().Set("X-Accel-Buffering", "no") // nginx would otherwise hold events back
	w.WriteHeader(http.StatusOK)
	s := &eventStream{writing: make(chan struct{}, 1), out: newTimedWriter(w), unflushed: true}
	s.lock()
	defer s.unlock()
	s.timer = time.AfterFunc(flushDelay, s.flush)
	return s
}

func (s *eventStream) lock()   { s.writing <- struct{}{} }
func (s *eventStream) unlock() { <-s.writing }

// send writes an event, with an id unless that is empty. After a failure it does nothing.
func (s *eventStream) send(id string, e wireEvent) {
	s.lock()
	defer s.unlock()
	if s.err != nil {
		return
	}
	if id != "" {
		s.frame.WriteString("id: " + id + "\n")
	}
	s.frame.WriteString("data: ")
	s.err = json.NewEncoder(&s.frame).Encode(e) // it escapes every line break, and ends the line
	s.frame.WriteByte('\n')
	if s.err == nil {
		_, s.err = s.frame.WriteTo(s.out)
	}
	if s.frame.Cap() > writeBytes {
		s.frame = bytes.Buffer{}
	}
	if !s.unflushed {
		s.unflushed = true
		s.timer.Reset(flushDelay)
	}
}

func (s *eventStream) flush() {
	s.lock()
	defer s.unlock()
	if s.closed || s.err != nil {
		return
	}
	if !s.unflushed {
		_, s.err = s.out.Write([]byte(": keep-alive\n\n"))
	}
	s.out.renewDeadline()
	// Under middleware that cannot flush, the events still arrive, in larger pieces.
	if err := s.out.controller.Flush(); err != nil && !errors.Is(err, http.ErrNotSupported) {
		s.err = err
	}
	s.unflushed = false
	s.timer.Reset(keepAliveInterval)
}

// broken reports whether the client has left or stalled.
func (s *eventStream) broken() bool {
	s.lock()
	defer s.unlock()
	return s.err != nil
}

// close must be called before the handler returns. The server then flushes the rest.
func (s *eventStream) close() {
	s.lock()
	defer s.unlock()
	s.closed = true
	s.timer.Stop()
}
