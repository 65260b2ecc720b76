package msp

import (
	"github.com/refold/refold/host"
)

// viewStream is one session's view on one connection. Its outbox's mutex guards it.
//
// While the queue is full, only the stream's newest event is kept. That one
// goes out as soon as there is room, after a gap for those before it, so a
// client learns of a hole even if the session has since gone quiet.
type viewStream struct {
	lastQueued host.Cursor // of the last event that was queued
	heldEvent  *viewEntry  // the newest event, if it is waiting for room
	hasGap     bool        // events between the two have been dropped
}

type viewEntry struct {
	outboxEntry
	cursor host.Cursor
	at     int64
}

// offer queues a view event if there is room, and otherwise holds it back in place of the stream's previous one.
func (o *outbox) offer(s *viewStream, e viewEntry) {
	o.mu.Lock()
	defer o.mu.Unlock()
	wasBehind := s.heldEvent != nil
	s.heldEvent = &e
	s.hasGap = wasBehind
	views := o.queuedBytes[viewClass]
	fits := views == 0 || (views+e.size <= maxViewBytes && o.hostHasRoom(e.size))
	switch {
	case e.class == protectedClass, fits && !wasBehind:
		o.queueHeld(s)
	case !wasBehind:
		o.streamsBehind = append(o.streamsBehind, s)
	}
}

// queueHeld queues the event that a stream holds back, after a gap if earlier ones were dropped.
func (o *outbox) queueHeld(s *viewStream) {
	if s.heldEvent == nil {
		return
	}
	if s.hasGap {
		gap := gapFrame(s.lastQueued, s.heldEvent.cursor, s.heldEvent.at)
		o.push(outboxEntry{protectedClass, entryOverhead, func(w *frameWriter) { w.writeFrame(gap.encode()) }})
		o.onGap()
	}
	o.push(s.heldEvent.outboxEntry)
	*s = viewStream{lastQueued: s.heldEvent.cursor}
}

// restart queues what a stream holds back, and has it go on from a cursor. It returns the cursor that the stream had reached.
func (o *outbox) restart(s *viewStream, from host.Cursor) (reached host.Cursor) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.queueHeld(s)
	reached = s.lastQueued
	s.lastQueued = from
	return reached
}
