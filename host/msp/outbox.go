package msp

import (
	"bufio"
	"errors"
	"io"
	"sync"

	"github.com/refold/refold/host"
)

// What may wait for a client that does not read. Past the first, view events
// collapse into a gap. Past the second, no more requests are read. The third is
// of frames that can be neither dropped nor held back, so past it the client must go.
const (
	maxViewBytes      = 16 << 20
	maxReplyBytes     = 64 << 20
	maxProtectedBytes = 64 << 20
)

var errNotReading = errors.New("the client stopped reading")

// class is the budget that a queued entry counts against.
type class uint8

const (
	viewClass class = iota
	replyClass
	protectedClass
)

// entry is something to write. It is encoded by the writer, not on a session's loop.
type entry struct {
	class class
	size  int
	write func(*frameWriter)
}

// outbox is a connection's one ordered queue of frames. Adding to it never blocks.
type outbox struct {
	onGap func()
	end   func(error)
	done  chan struct{}

	mu      sync.Mutex
	changed sync.Cond
	queue   []entry
	queued  [protectedClass + 1]int
	holes   []*stream // that hold an event back
	closed  bool
}

func newOutbox(w io.Writer, onGap func(), end func(error)) *outbox {
	o := &outbox{onGap: onGap, end: end, done: make(chan struct{})}
	o.changed.L = &o.mu
	go o.run(&frameWriter{bufio.NewWriterSize(w, 64<<10)})
	return o
}

// frameWriter keeps its first error, and writes nothing after it.
type frameWriter struct{ *bufio.Writer }

func (w *frameWriter) frame(frame []byte) bool {
	_, _ = w.Write(frame)
	return w.WriteByte('\n') == nil
}

func (o *outbox) run(w *frameWriter) {
	defer close(o.done)
	for written := (entry{}); ; {
		next, ok := o.next(written, w.Buffered() == 0)
		switch written = next; {
		case next.write != nil:
			next.write(w)
		case ok:
			_ = w.Flush()
		default:
			return
		}
		// The client has gone. The queue is still emptied, since others wait for room in it.
		if _, err := w.Write(nil); err != nil {
			w.Reset(io.Discard)
			o.end(nil)
		}
	}
}

// next accounts for what was written and returns what to write now. If there is nothing it may wait.
func (o *outbox) next(written entry, wait bool) (e entry, ok bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.queued[written.class] -= written.size; written.class != viewClass {
		o.changed.Broadcast()
	}
	if o.queued[viewClass] <= maxViewBytes/2 {
		for _, s := range o.holes {
			o.release(s)
		}
		o.holes = nil
	}
	for wait && len(o.queue) == 0 && !o.closed {
		o.changed.Wait()
	}
	if len(o.queue) == 0 {
		o.queue = nil
		return entry{}, !wait
	}
	e, o.queue[0] = o.queue[0], entry{}
	o.queue = o.queue[1:]
	return e, true
}

func (o *outbox) push(e entry) {
	if o.closed {
		return
	}
	if e.class == protectedClass && o.queued[protectedClass] > maxProtectedBytes {
		o.closed = true
		go o.end(errNotReading)
		return
	}
	o.queued[e.class] += e.size
	if o.queue = append(o.queue, e); len(o.queue) == 1 {
		o.changed.Broadcast()
	}
}

func (o *outbox) add(e entry) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.push(e)
}

// entryOverhead is the memory of an entry beside its text.
const entryOverhead = 512

func (o *outbox) reply(frame []byte) {
	o.add(entry{replyClass, len(frame) + entryOverhead, func(w *frameWriter) { w.frame(frame) }})
}

// reserve keeps a place for an answer that must come before whatever is queued next.
func (o *outbox) reserve() chan<- []byte {
	slot := make(chan []byte, 1)
	o.add(entry{replyClass, entryOverhead, func(w *frameWriter) {
		_ = w.Flush()
		frame := <-slot
		w.frame(frame)
		o.mu.Lock()
		defer o.mu.Unlock()
		o.queued[replyClass] -= len(frame)
	}})
	return slot
}

func (o *outbox) fill(slot chan<- []byte, frame []byte) {
	o.mu.Lock()
	o.queued[replyClass] += len(frame)
	o.mu.Unlock()
	slot <- frame
}

// awaitRoom waits until few enough answers are queued. It returns false once the outbox is closed.
func (o *outbox) awaitRoom(limit int) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	for !o.closed && (o.queued[replyClass] > limit || o.queued[protectedClass] > maxProtectedBytes/2) {
		o.changed.Wait()
	}
	return !o.closed
}

// close waits until all that is queued has been written.
func (o *outbox) close() {
	o.mu.Lock()
	for _, s := range o.holes {
		o.release(s)
	}
	o.closed = true
	o.changed.Broadcast()
	o.mu.Unlock()
	<-o.done
}

// stream is one session's view on one connection. Its outbox's mutex guards it.
//
// While the queue is full, only the stream's newest event is kept. That one
// goes out as soon as there is room, after a gap for those before it, so a
// client learns of a hole even if the session has since gone quiet.
type stream struct {
	last host.Cursor // queued
	held *viewEntry
	lost bool // events between last and held
}

type viewEntry struct {
	entry
	cursor host.Cursor
	at     int64
}

func (o *outbox) offer(s *stream, e viewEntry) {
	o.mu.Lock()
	defer o.mu.Unlock()
	behind := s.held != nil
	s.held, s.lost = &e, behind
	switch {
	case e.class == protectedClass, !behind && (o.queued[viewClass] == 0 || o.queued[viewClass]+e.size <= maxViewBytes):
		o.release(s)
	case !behind:
		o.holes = append(o.holes, s)
	}
}

func (o *outbox) release(s *stream) {
	if s.held == nil {
		return
	}
	if s.lost {
		gap := gapFrame(s.last, s.held.cursor, s.held.at)
		o.push(entry{protectedClass, entryOverhead, func(w *frameWriter) { w.frame(gap.encode()) }})
		o.onGap()
	}
	o.push(s.held.entry)
	*s = stream{last: s.held.cursor}
}

// restart queues what a stream holds back, and has it go on from a cursor.
func (o *outbox) restart(s *stream, from host.Cursor) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.release(s)
	s.last = from
}
