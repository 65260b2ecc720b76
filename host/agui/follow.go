package agui

import (
	"context"
	"net/http"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
)

// serveRun starts a run or finds it again, and streams it. A client that leaves cancels nothing.
func (s *handler) serveRun(w http.ResponseWriter, r *http.Request, caller host.Labels) error {
	f, err := s.admit(w, r, caller)
	if err != nil {
		return err
	}
	f.stream = newEventStream(w, &s.streams)
	defer f.stream.close()
	if err := f.follow(r.Context()); err != nil && r.Context().Err() == nil {
		// This event has no id, because it is about the stream. The run itself may go on.
		_, message := s.explain(err)
		f.stream.send(noID, &wireEvent{Type: "RUN_ERROR", Code: "streamEnded", Message: message})
	}
	return nil
}

// admit reads a request and stores its commands. What it returns keeps little of the request or the log, since a stream may last for hours.
func (s *handler) admit(w http.ResponseWriter, r *http.Request, caller host.Labels) (*follower, error) {
	messages := newWindow()
	defer messages.release()
	input, err := readRunInput(w, r, messages)
	if err != nil {
		return nil, err
	}
	t := s.thread(caller, input.threadID)
	lastSeen, err := parseEventID(r.Header.Get("Last-Event-ID"), t.session)
	if err != nil {
		return nil, err
	}
	if s.host.Closing() {
		return nil, host.ErrClosed
	}
	a := &admission{thread: t, input: input, request: t.commandID("agui run", input.runID)}
	if len(input.resume) > 0 {
		a.by.name, a.by.allowed = s.cfg.Approver(r)
	}
	run, err := a.admit(r.Context())
	if err != nil {
		return nil, err
	}
	if run.isNew {
		lastSeen = nil
	}
	f := &follower{thread: t, translator: newTranslator(input, run), order: run.order, sendsStart: lastSeen == nil}
	if lastSeen == nil || lastSeen.isRunStart() {
		f.begin(run)
		return f, nil
	}
	return f, f.rejoin(r.Context(), a.view, run, *lastSeen)
}

// follower is one request's pass over a run.
type follower struct {
	thread     thread
	translator *translator
	stream     *eventStream

	sendsStart bool
	cursor     host.Cursor  // of the last view event that was translated
	order      *clientOrder // nil once the client's messages have changed

	// The stream goes on with these. They are numbered from firstNumber, or have no ids if that is 0.
	unsent      []wireEvent
	firstNumber int
}

// begin prepares to send a run from its start. A message that has failed since is left out.
func (f *follower) begin(run *run) {
	if run.past != nil {
		f.translator.hide(run.past.failedMessages())
	}
	f.passThrough(run, run.from)
	f.translator.isStale = run.isStale
	f.unsent = f.translator.reopen()
}

// passThrough translates what the run's first turn has logged up to a position, and sends nothing.
func (f *follower) passThrough(run *run, position event.Seq) {
	f.cursor = host.Cursor{Session: f.thread.session, Seq: position}
	if run.past == nil {
		return
	}
	for _, e := range run.past.facts {
		if e.Cursor.Seq <= position {
			f.translator.translate(nil, e)
		}
	}
}

// rejoin moves past an event that the client already has. It translates the run's facts up to
// there again, which both proves that the event is this run's and brings the translator up to date.
func (f *follower) rejoin(ctx context.Context, view *host.View, run *run, last eventID) error {
	if view == nil || last.cursor.Seq < run.earliest() {
		return unknownEventError(last.String())
	}
	t := f.translator
	f.order = nil
	f.passThrough(run, min(run.from, last.cursor.Seq-1))
	for e, err := range view.After(ctx, f.cursor) {
		if err != nil {
			return err
		}
		if t.isOverAt(f.cursor.Seq) || e.Cursor.Seq > last.cursor.Seq {
			break
		}
		t.isStale = t.isStale && !t.needsSnapshot() // The client has had it.
		f.cursor = e.Cursor
		events := t.translate(nil, e)
		if e.Cursor.Seq < last.cursor.Seq {
			continue
		}
		f.cursor = last.cursor
		isText := last.cursor.Delta > 0 // it came after the fact, and so after all of that fact's events
		switch isOver := t.isOverAt(e.Cursor.Seq); {
		case isText && t.isShowing && !isOver:
			return nil
		case !isText && last.number <= len(events):
			f.unsent, f.firstNumber = events[last.number:], last.number+1
			return nil
		case last.number == endNumber && isOver:
			t.hasEnded = true
			return nil
		}
	}
	return unknownEventError(last.String())
}

// follow sends the rest of the run. It returns nil at the run's end, and also if the client stops reading.
func (f *follower) follow(ctx context.Context) error {
	t := f.translator
	if t.hasEnded {
		return nil
	}
	if f.sendsStart {
		f.stream.send(eventID{cursor: host.Cursor{Session: f.thread.session}, number: 1}, new(t.started()))
		f.stream.flushNow()
	}
	// The first snapshot comes before the messages that are open.
	if f.firstNumber == 0 && t.isShowing && t.isStale {
		if err := f.sendSnapshot(ctx); err != nil {
			return err
		}
	}
	if isDone, err := f.sendUnsent(ctx); isDone {
		return err
	}
	for e, err := range f.thread.host.Subscribe(ctx, f.thread.session, f.cursor) {
		if err != nil {
			return err
		}
		f.cursor, f.unsent, f.firstNumber = e.Cursor, t.translate(f.unsent[:0], e), 1
		if isDone, err := f.sendUnsent(ctx); isDone {
			return err
		}
		// What comes first of a message is what a person is waiting for.
		if e.Delta != nil && e.Delta.Offset == 0 {
			f.stream.flushNow()
		}
	}
	return nil
}

// sendUnsent sends the events of one view event, and then any snapshot that is due, and the run's end if it has come.
func (f *follower) sendUnsent(ctx context.Context) (isDone bool, err error) {
	for i := range f.unsent {
		id := noID
		if f.firstNumber > 0 {
			id = eventID{cursor: f.cursor, number: f.firstNumber + i}
		}
		f.stream.send(id, &f.unsent[i])
		f.order = nil
	}
	clear(f.unsent)

	t := f.translator
	isOver := t.isOverAt(f.cursor.Seq)
	if isOver {
		for _, e := range t.closeAll() {
			f.stream.send(noID, &e)
		}
	}
	if t.needsSnapshot() || isOver && t.isStale {
		if err := f.sendSnapshot(ctx); err != nil {
			return true, err
		}
	}
	if isOver {
		f.stream.send(eventID{cursor: f.cursor, number: endNumber}, new(t.ending()))
		return true, nil
	}
	return !f.stream.flushSoon(), nil
}

// sendSnapshot gives the client the thread's messages up to the cursor.
func (f *follower) sendSnapshot(ctx context.Context) error {
	messages := &snapshot{}
	if f.cursor.Seq > 0 {
		view, err := f.thread.view(ctx)
		if err != nil {
			return err
		}
		through := f.cursor.Seq
		if !f.translator.isShowing {
			through = event.MaxSeq // The run ends before its turn has started, so no event will follow.
		}
		if messages, err = takeSnapshot(ctx, view, through, f.translator.last); err != nil {
			return err
		}
	}
	if clearing := messages.clearing(f.order); clearing != nil {
		f.stream.sendLarge(clearing.writeTo)
	}
	f.stream.sendLarge(messages.writeTo)
	f.order = nil
	f.translator.noteSnapshot()
	return nil
}
