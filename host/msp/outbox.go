package msp

import (
	"bufio"
	"errors"
	"io"
	"sync"

	"github.com/refold/refold/host/internal/backlog"
)

// What may wait for one client that does not read. The host's budget for all of its readers may allow less.
const (
	maxViewBytes      = 16 << 20 // past it, view events collapse into a gap
	maxReplyBytes     = 64 << 20 // past it, no more requests are read
	maxProtectedBytes = 64 << 20 // of frames that can be neither dropped nor held back; past it, the client is disconnected

	// minReplyBytes may wait however full the host's budget is, so that a client that is behind on events can still send commands.
	minReplyBytes = 256 << 10
)

var errNotReading = errors.New("the client stopped reading")

// entryClass is the budget that a queued entry counts against.
type entryClass uint8

const (
	viewClass      entryClass = iota // a view event, which a gap can stand for
	replyClass                       // an answer to one of the client's requests
	protectedClass                   // a notification or a request that is never dropped
)

// outboxEntry is one or more frames that wait to be written. Its write function
// runs on the connection's writer, so that no session's loop spends time on encoding.
type outboxEntry struct {
	class entryClass
	size  int
	write func(*frameWriter)
}

// outbox is a connection's one ordered queue of frames. Adding to it never blocks.
type outbox struct {
	onGap func()
	end   func(error)   // ends the connection
	done  chan struct{} // closed when the writer has stopped

	mu            sync.Mutex
	changed       sync.Cond
	queue         []outboxEntry
	queuedBytes   [protectedClass + 1]int // by class
	account       *backlog.Account        // nil once the queue has been discarded
	streamsBehind []*viewStream           // the streams that hold an event back
	closed        bool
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

// countBytes notes bytes that have joined the queue, or if size is negative, have left it.
func (o *outbox) countBytes(c entryClass, size int) {
	switch {
	case o.account == nil:
		return
	case size > 0:
		o.account.Add(size)
	case size < 0:
		o.account.Release(-size)
	}
	o.queuedBytes[c] += size
}

func (o *outbox) hostHasRoom(size int) bool { return o.account == nil || o.account.HasRoom(size) }

// discard drops what is queued and takes no more.
func (o *outbox) discard() {
	if o.account == nil {
		return
	}
	for c, size := range o.queuedBytes {
		o.countBytes(entryClass(c), -size)
	}
	o.account.Close()
	o.account = nil
	o.queue = nil
	o.closed = true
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

func (w *frameWriter) writeFrame(frame []byte) {
	_, _ = w.Write(frame)
	_ = w.WriteByte('\n')
}

// failed reports whether any write has failed.
func (w *frameWriter) failed() bool {
	_, err := w.Write(nil)
	return err != nil
}

// run is the connection's writer. It flushes whenever the queue is empty.
func (o *outbox) run(w *frameWriter) {
	defer close(o.done)
	for !w.failed() {
		next, found := o.take()
		if found {
			next.write(w)
			o.noteWritten(next.class, next.size)
			continue
		}
		if w.Buffered() > 0 {
			_ = w.Flush()
			continue
		}
		more := o.awaitEntry()
		if !more {
			return
		}
	}
	o.abandon(nil)
}

// take removes the first entry from the queue, if there is one.
func (o *outbox) take() (e outboxEntry, found bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if len(o.queue) == 0 {
		o.queue = nil // This frees its array.
		return outboxEntry{}, false
	}
	e = o.queue[0]
	o.queue[0] = outboxEntry{}
	o.queue = o.queue[1:]
	return e, true
}

// awaitEntry waits until something is queued. It returns false if the outbox is closed and empty.
func (o *outbox) awaitEntry() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	for len(o.queue) == 0 && !o.closed {
		o.changed.Wait()
	}
	if len(o.queue) > 0 {
		return true
	}
	o.discard()
	return false
}

// noteWritten notes bytes that the client has taken, and queues the view events that were waiting for that room.
func (o *outbox) noteWritten(c entryClass, size int) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.countBytes(c, -size)
	o.changed.Broadcast()
	views := o.queuedBytes[viewClass]
	if views == 0 || (views <= maxViewBytes/2 && o.hostHasRoom(0)) {
		o.queueAllHeld()
	}
}

func (o *outbox) queueAllHeld() {
	for _, s := range o.streamsBehind {
		o.queueHeld(s)
	}
	o.streamsBehind = nil
}

// push queues an entry. The caller holds the mutex.
func (o *outbox) push(e outboxEntry) {
	if o.closed {
		return
	}
	if e.class == protectedClass && o.queuedBytes[protectedClass] > maxProtectedBytes {
		o.abandonLocked(errNotReading)
		return
	}
	o.countBytes(e.class, e.size)
	o.queue = append(o.queue, e)
	if len(o.queue) == 1 {
		o.changed.Broadcast()
	}
}

func (o *outbox) add(e outboxEntry) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.push(e)
}

// entryOverhead is the memory of an entry beside its text.
const entryOverhead = 512

func (o *outbox) reply(frame []byte) {
	o.add(outboxEntry{replyClass, len(frame) + entryOverhead, func(w *frameWriter) { w.writeFrame(frame) }})
}

// notify queues a frame that is never dropped. size is that of its long fields.
func (o *outbox) notify(frame outgoingFrame, size int) {
	o.add(outboxEntry{protectedClass, size + entryOverhead, func(w *frameWriter) { w.writeFrame(frame.encode()) }})
}

// reserve keeps a place for an answer that must come before whatever is queued next.
func (o *outbox) reserve() chan<- []byte {
	slot := make(chan []byte, 1)
	o.add(outboxEntry{replyClass, entryOverhead, func(w *frameWriter) {
		_ = w.Flush()
		frame := <-slot
		w.writeFrame(frame)
		o.noteWritten(replyClass, len(frame))
	}})
	return slot
}

// fill puts an answer in the place that was reserved for it.
func (o *outbox) fill(slot chan<- []byte, frame []byte) {
	o.mu.Lock()
	o.countBytes(replyClass, len(frame))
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
	replies := o.queuedBytes[replyClass]
	if replies+size > maxReplyBytes || o.queuedBytes[protectedClass] > maxProtectedBytes/2 {
		return false
	}
	return replies <= minReplyBytes || o.hostHasRoom(size)
}

// close waits until all that is queued has been written.
func (o *outbox) close() {
	o.mu.Lock()
	o.queueAllHeld()
	o.closed = true
	o.changed.Broadcast()
	o.mu.Unlock()
	<-o.done
}
