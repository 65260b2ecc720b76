package msp

import (
	"bufio"
	"errors"
	"io"
	"sync"

	"github.com/refold/refold/host"
	"github.com/refold/refold/host/internal/backlog"
)

// What may wait for one client that does not read. The host's budget for all of its readers may allow less.
const (
	maxViewBytes      = 16 << 20 // past it, view events collapse into a gap
	maxReplyBytes     = 64 << 20 // past it, no more requests are read
	maxProtectedBytes = 64 << 20 // of frames that can be neither dropped nor held back; past it, the client must go

	// minReplyBytes may wait however full the host's budget is, so that a client that is behind on events can still send commands.
	minReplyBytes = 256 << 10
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
	account *backlog.Account // nil once the queue has been discarded
	behind  []*stream        // that hold an event back
	closed  bool
}

func newOutbox(w io.Writer, budget *backlog.Budget, onGap func(), end func(error)) *outbox {
	o := &outbox{onGap: onGap, end: end, done: make(chan struct{})}
	o.changed.L = &o.mu
	o.mu.Lock()
	defer o.mu.Unlock()
	o.account = budget.Open(func() { o.abandon(errNotReading) })
	go o.run(&frameWriter{bufio.NewWriterSize(w, 64<<10)})
	return o
}

// count notes bytes that have joined the queue, or if size is negative, have left it.
func (o *outbox) count(c class, size int) {
	switch {
	case o.account == nil:
		return
	case size > 0:
		o.account.Add(size)
	case size < 0:
		o.account.Release(-size)
	}
	o.queued[c] += size
}

func (o *outbox) hostHasRoom(size int) bool { return o.account == nil || o.account.HasRoom(size) }

// discard drops what is queued and takes no more.
func (o *outbox) discard() {
	if o.account == nil {
		return
	}
	for c, size := range o.queued {
		o.count(class(c), -size)
	}
	o.account.Close()
	o.account, o.queue, o.closed = nil, nil, true
	o.changed.Broadcast()
}

// abandon drops what is queued and ends the connection. A nil cause is a client that has gone.
func (o *outbox) abandon(cause error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.abandonLocked(cause)
}

func (o *outbox) abandonLocked(cause error) {
	o.discard()
	go o.end(cause)
}

// frameWriter keeps its first error, and writes nothing after it.
type frameWriter struct{ *bufio.Writer }

func (w *frameWriter) frame(frame []byte) bool {
	_, _ = w.Write(frame)
	return w.WriteByte('\n') == nil
}

func (o *outbox) run(w *frameWriter) {
	defer close(o.done)
	for {
		next, more := o.next(w.Buffered() == 0)
		switch {
		case !more:
			return
		case next.write == nil:
			_ = w.Flush()
		default:
			next.write(w)
			o.written(next.class, next.size)
		}
		if _, err := w.Write(nil); err != nil {
			o.abandon(nil)
			return
		}
	}
}

// next returns what to write now. If nothing is queued it waits, or with flushed false, returns the zero entry.
func (o *outbox) next(flushed bool) (e entry, more bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for flushed && len(o.queue) == 0 && !o.closed {
		o.changed.Wait()
	}
	switch {
	case len(o.queue) > 0:
		e = o.queue[0]
		o.queue[0] = entry{}
		o.queue = o.queue[1:]
		return e, true
	case flushed:
		o.discard()
		return entry{}, false
	}
	o.queue = nil
	return entry{}, true
}

// written notes bytes that the client has taken, and queues the view events that were waiting for that room.
func (o *outbox) written(c class, size int) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.count(c, -size)
	o.changed.Broadcast()
	if views := o.queued[viewClass]; views == 0 || views <= maxViewBytes/2 && o.hostHasRoom(0) {
		o.releaseAll()
	}
}

func (o *outbox) releaseAll() {
	for _, s := range o.behind {
		o.release(s)
	}
	o.behind = nil
}

func (o *outbox) push(e entry) {
	if o.closed {
		return
	}
	if e.class == protectedClass && o.queued[protectedClass] > maxProtectedBytes {
		o.abandonLocked(errNotReading)
		return
	}
	o.count(e.class, e.size)
	o.queue = append(o.queue, e)
	if len(o.queue) == 1 {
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

// notify queues a frame that is never dropped. size is that of its long fields.
func (o *outbox) notify(frame outgoing, size int) {
	o.add(entry{protectedClass, size + entryOverhead, func(w *frameWriter) { w.frame(frame.encode()) }})
}

// reserve keeps a place for an answer that must come before whatever is queued next.
func (o *outbox) reserve() chan<- []byte {
	slot := make(chan []byte, 1)
	o.add(entry{replyClass, entryOverhead, func(w *frameWriter) {
		_ = w.Flush()
		frame := <-slot
		w.frame(frame)
		o.written(replyClass, len(frame))
	}})
	return slot
}

func (o *outbox) fill(slot chan<- []byte, frame []byte) {
	o.mu.Lock()
	o.count(replyClass, len(frame))
	o.mu.Unlock()
	slot <- frame
}

// awaitRoom waits until an answer of size more bytes may be queued. It returns false once the outbox is closed.
func (o *outbox) awaitRoom(size int) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	for !o.closed && !o.hasRoomForReply(size) {
		o.changed.Wait()
	}
	return !o.closed
}

func (o *outbox) hasRoomForReply(size int) bool {
	replies := o.queued[replyClass]
	if replies+size > maxReplyBytes || o.queued[protectedClass] > maxProtectedBytes/2 {
		return false
	}
	return replies <= minReplyBytes || o.hostHasRoom(size)
}

// close waits until all that is queued has been written.
func (o *outbox) close() {
	o.mu.Lock()
	o.releaseAll()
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
	wasBehind := s.held != nil
	s.held, s.lost = &e, wasBehind
	views := o.queued[viewClass]
	fits := views == 0 || views+e.size <= maxViewBytes && o.hostHasRoom(e.size)
	switch {
	case e.class == protectedClass, fits && !wasBehind:
		o.release(s)
	case !wasBehind:
		o.behind = append(o.behind, s)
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

// restart queues what a stream holds back, and has it go on from a cursor. It returns the cursor that the stream had reached.
func (o *outbox) restart(s *stream, from host.Cursor) (reached host.Cursor) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.release(s)
	reached, s.last = s.last, from
	return reached
}
