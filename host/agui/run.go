package agui

import (
	"context"
	"net/http"

	"github.com/refold/refold/host"
)

// serveRun starts a run or finds it again, and streams it. A client that leaves cancels nothing.
func (s *handler) serveRun(w http.ResponseWriter, r *http.Request, caller host.Labels) error {
	input, err := readRunInput(w, r)
	if err != nil {
		return err
	}
	t := s.thread(caller, input.ThreadID)
	lastSeen, err := parseEventID(r.Header.Get("Last-Event-ID"), t.session)
	if err != nil {
		return err
	}
	run, err := s.admit(r, t, input)
	if err != nil {
		return err
	}

	f := &follower{thread: t, translator: newTranslator(input, run), cursor: run.after}
	switch {
	case lastSeen == nil || !run.repeated:
		f.unsent = numbered(host.Cursor{Session: t.session}, []wireEvent{f.translator.started()})
	case !lastSeen.isRunStart():
		if err := f.skipThrough(r.Context(), *lastSeen); err != nil {
			return err
		}
	}

	stream := newEventStream(w)
	defer stream.close()
	if err := f.follow(r.Context(), stream); err != nil && r.Context().Err() == nil {
		// This event has no id, because it is about the stream. The run itself may go on.
		_, message := s.explain(err)
		stream.send("", wireEvent{Type: "RUN_ERROR", Code: "streamEnded", Message: message})
	}
	return nil
}

func (s *handler) admit(r *http.Request, t thread, input *runInput) (admission, error) {
	if s.host.Closing() {
		return admission{}, host.ErrClosed
	}
	if len(input.Resume) == 0 {
		return t.admitPrompt(r.Context(), input)
	}
	var by approver
	by.name, by.allowed = s.cfg.Approver(r)
	return t.admitResume(r.Context(), input, by)
}

// follower is one request's pass over a run.
type follower struct {
	thread     thread
	translator *translator
	cursor     host.Cursor     // of the last view event that was translated
	unsent     []numberedEvent // made from that view event
}

type numberedEvent struct {
	id    eventID
	event wireEvent
}

func numbered(cursor host.Cursor, events []wireEvent) []numberedEvent {
	all := make([]numberedEvent, len(events))
	for i, e := range events {
		all[i] = numberedEvent{id: eventID{cursor: cursor, number: i + 1}, event: e}
	}
	return all
}

// skipThrough moves past an event that the client already has. It translates the run's facts up to
// there again, which both proves that the event is this run's and brings the translator up to date.
func (f *follower) skipThrough(ctx context.Context, last eventID) error {
	view, err := f.thread.view(ctx)
	if err != nil {
		return err
	}
	for e, err := range view.After(ctx, f.cursor) {
		if err != nil {
			return err
		}
		if f.translator.ended || e.Cursor.Seq > last.cursor.Seq {
			break
		}
		events := f.translator.translate(e)
		if e.Cursor.Seq < last.cursor.Seq {
			continue
		}
		f.cursor = last.cursor
		isText := last.cursor.Delta > 0 // it came after the fact, and so after all of that fact's events
		switch {
		case isText && f.translator.inTurn && !f.translator.ended:
			return nil
		case !isText && last.number <= len(events):
			f.unsent = numbered(last.cursor, events)[last.number:]
			return nil
		}
	}
	return unknownEventError(last.String())
}

// follow sends the rest of the run. It returns nil at the run's end, and also if the client stops reading.
func (f *follower) follow(ctx context.Context, stream *eventStream) error {
	f.sendUnsent(stream)
	if f.isDone(stream) {
		return nil
	}
	for e, err := range f.thread.host.Subscribe(ctx, f.thread.session, f.cursor) {
		if err != nil {
			return err
		}
		f.unsent = numbered(e.Cursor, f.translator.translate(e))
		f.sendUnsent(stream)
		if f.isDone(stream) {
			break
		}
	}
	return nil
}

func (f *follower) sendUnsent(stream *eventStream) {
	for _, e := range f.unsent {
		stream.send(e.id.String(), e.event)
	}
	f.unsent = nil
}

// isDone reports whether the run has ended or the client has stopped reading.
func (f *follower) isDone(stream *eventStream) bool { return f.translator.ended || stream.broken() }
