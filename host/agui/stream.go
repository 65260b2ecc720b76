package agui

import (
	"bufio"
	"errors"
	"io"
	"net/http"
	"sync/atomic"
	"time"
)

// Events that come close together share one write to the network, which costs more than all else that is done for a token.
// An event is flushed at once if the last flush was a gap ago. Otherwise it is held: until an event comes
// a gap or more after it, or else for one and a half gaps.
const (
	// minFlushGap holds an event back for less time than a browser takes to draw a frame.
	minFlushGap = 10 * time.Millisecond
	// The gap grows with the number of open streams, so that a busy host makes fewer and larger writes.
	flushGapForEachStream = 100 * time.Microsecond
	maxFlushGap           = 40 * time.Millisecond
)

// openStreams counts a handler's streams.
type openStreams struct{ atomic.Int64 }

func (o *openStreams) flushGap() time.Duration {
	return min(max(time.Duration(o.Load())*flushGapForEachStream, minFlushGap), maxFlushGap)
}

// eventStream is a response of server-sent events. It holds at most a few KiB: the
// events that a slow reader has yet to take wait in the host's subscription, or in the log.
type eventStream struct {
	// writing is a lock made from a channel. It is held for as long as a client stalls, and
	// a goroutine that waited that long for a sync.Mutex would stop the clock of testing/synctest.
	writing chan struct{}

	open    *openStreams // of which this is one
	out     *timedWriter
	encoder eventEncoder
	err     error
	closed  bool

	timer        *time.Timer // flushes what has been written, or else sends a keep-alive
	gapBegan     time.Time   // at the first event that is held, or else at the last flush
	hasUnflushed bool
	flushIsTimed bool
}

func newEventStream(w http.ResponseWriter, open *openStreams) *eventStream {
	open.Add(1)
	w.Header().Set("Content-Type", "text/event-stream")
	w.Header().Set("X-Accel-Buffering", "no") // nginx would otherwise hold events back
	w.WriteHeader(http.StatusOK)
	s := &eventStream{writing: make(chan struct{}, 1), open: open, out: newTimedWriter(w), hasUnflushed: true}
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
	var frame []byte
	if frame, s.err = s.encoder.frame(id, e); s.err == nil {
		_, s.err = s.out.Write(frame)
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

// flushSoon has what was sent reach the client within one and a half gaps. It returns false if the client has left or stalled.
func (s *eventStream) flushSoon() bool {
	s.lock()
	defer s.unlock()
	switch gap, passed := s.open.flushGap(), time.Since(s.gapBegan); {
	case !s.hasUnflushed:
	case passed >= gap:
		s.flush()
	case !s.flushIsTimed:
		s.flushIsTimed, s.gapBegan = true, time.Now()
		s.timer.Reset(gap + gap/2)
	}
	return s.err == nil
}

func (s *eventStream) flushNow() {
	s.lock()
	defer s.unlock()
	s.flush()
}

func (s *eventStream) flush() {
	if s.flushIsTimed {
		s.flushIsTimed = false
		s.timer.Reset(keepAliveInterval)
	}
	if s.hasUnflushed && s.err == nil {
		s.hasUnflushed, s.gapBegan = false, time.Now()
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
	if !s.hasUnflushed && time.Since(s.gapBegan) >= keepAliveInterval {
		_, s.err = s.out.Write([]byte(": keep-alive\n\n"))
		s.hasUnflushed = true
	}
	s.flush()
	s.timer.Reset(keepAliveInterval - time.Since(s.gapBegan))
}

// close must be called before the handler returns. The server then flushes the rest.
func (s *eventStream) close() {
	s.lock()
	defer s.unlock()
	s.closed = true
	s.timer.Stop()
	s.open.Add(-1)
}
