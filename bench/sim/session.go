package sim

import (
	"errors"
	"fmt"
	"reflect"
	"slices"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/host"
	"github.com/refold/refold/projections"
)

// session is all that the outside world knows of one session. No crash erases it.
type session struct {
	id    host.ID
	birth host.OpenOptions
	mode  event.Mode // that its start asks for

	// A fork's source, and what the source held when the fork was last tried.
	source    *session
	lastTurn  host.ID
	inherited []event.Record
	bequest   []*command

	born    bool // an open was acknowledged
	retired bool // a delete was tried, or the start was refused
	deleted bool // a delete was acknowledged

	holder *process
	handle *host.Session
	call   *call

	commands []*command
	shown    map[event.Seq]event.Event // to any client
	reached  event.Seq                 // the furthest position that a client knows of
	pins     fold.Pins
	effects  map[fold.Work]bool // runner calls that were made

	history []event.Record // from position 1, as of the last audit; pruning takes nothing from it
}

// command is one that a client has sent at least once.
type command struct {
	id    host.ID
	body  host.Command
	first *answer // nil until a lasting one arrives
}

type answer struct {
	ack host.Ack
	err error
}

// outcome returns what the log must say of a lasting answer.
func (a answer) outcome() event.Outcome {
	if rejection, ok := errors.AsType[*host.Rejection](a.err); ok {
		return rejection.Reason
	}
	return a.ack.Outcome
}

func (a answer) String() string {
	if a.err != nil {
		return a.err.Error()
	}
	return fmt.Sprintf("%+v", a.ack)
}

func (s *session) String() string { return "session " + short(s.id) }

func (s *session) loaded() bool {
	return s.handle != nil && s.handle.Summary().Status != projections.NotLoaded
}

func (c *command) String() string { return fmt.Sprintf("%s %s", c.body.Method(), short(c.id)) }

func (w *world) addSession(birth host.OpenOptions) *session {
	s := &session{id: host.SessionFor(birth.Command), birth: birth, shown: map[event.Seq]event.Event{}, effects: map[fold.Work]bool{}}
	w.sessions = append(w.sessions, s)
	return s
}

func (w *world) session(id host.ID) *session {
	return w.sessions[slices.IndexFunc(w.sessions, func(s *session) bool { return s.id == id })]
}

// chooseSession returns a session to work on, which now and then is one yet to be started.
func (w *world) chooseSession() *session {
	live := slices.DeleteFunc(slices.Clone(w.sessions), func(s *session) bool { return s.retired })
	if len(live) > 0 && (len(live) > 1 || !w.oneIn(60)) {
		return pick(w, live...)
	}
	s := w.addSession(host.OpenOptions{Command: w.newID(), Plugins: w.someFacts()})
	s.mode = pick(w, "", "", "", pick(w, modes...))
	return s
}

// hear takes in what the witness has collected.
func (w *world) hear() {
	wt := w.witness
	wt.mu.Lock()
	answers, events, calls := wt.answers, wt.events, wt.calls
	wt.answers, wt.events, wt.calls = nil, nil, nil
	wt.mu.Unlock()
	for _, a := range answers {
		w.hearAnswer(a)
	}
	for _, e := range events {
		w.hearEvent(e)
	}
	for _, c := range calls {
		w.hearCall(c)
	}
}

func (w *world) hearAnswer(a answered) {
	c, replayed := a.command, a.ack.Replayed
	a.ack.Replayed = false
	switch {
	case is[*host.NotLoadedError](a.err), errors.Is(a.err, errInjected):
		if c.first == nil {
			w.note("%s: %s gets no answer", a.session, c)
		}
	case c.first != nil:
		w.Stats[Replays]++
		if !replayed || !reflect.DeepEqual(a.answer, *c.first) {
			w.violated("%s: %s was answered %s, and now %s (as a replay: %t)", a.session, c, *c.first, a.answer, replayed)
		}
	case is[*fold.RequestError](a.err): // Nothing was recorded, so a retry is judged anew.
	case a.err == nil, is[*host.Rejection](a.err):
		w.Stats[Answers]++
		c.first = &a.answer
		w.note("%s: %s is answered %s", a.session, c, a.outcome())
	default:
		w.violated("%s: %s failed: %v", a.session, c, a.err)
	}
}

func (w *world) hearEvent(e host.ViewEvent) {
	s := w.session(e.Cursor.Session)
	s.reached = max(s.reached, e.Cursor.Seq)
	if e.Fact == nil {
		return
	}
	if before := s.shown[e.Cursor.Seq]; before != nil && !sameEvent(before, e.Fact) {
		w.violated("%s: position %d was shown as %+v, and now as %+v", s, e.Cursor.Seq, before, e.Fact)
	}
	s.shown[e.Cursor.Seq] = e.Fact
}

func (w *world) hearCall(c *call) {
	s := w.session(c.session)
	if c.waiting() {
		s.call = c
	}
	work := fold.Work{Kind: fold.RunAction, ID: c.action.Item}
	switch {
	case c.step == nil:
		w.Stats[Actions]++
	case c.step.Summarize:
		return
	default:
		work = fold.Work{Kind: fold.CallModel, ID: c.step.Turn, Step: c.step.Number}
	}
	if s.effects[work] {
		w.violated("%s: the runner was called twice for %+v", s, work)
	}
	s.effects[work] = true
}

// checkLoaded holds each loaded session to its host's ceiling, and to the pins that it has shown.
func (w *world) checkLoaded() {
	for _, s := range w.sessions {
		if !s.loaded() {
			continue
		}
		summary := s.handle.Summary()
		if !slices.Contains(modesUnder[s.holder.ceiling], summary.Mode.Mode) {
			w.violated("%s is in mode %s under the ceiling %s", s, summary.Mode.Mode, s.holder.ceiling)
		}
		if len(summary.Pins) < len(s.pins) || !slices.Equal(summary.Pins[:len(s.pins)], s.pins) {
			w.violated("%s had the pins %v, and now has %v", s, s.pins, summary.Pins)
		}
		s.pins, s.reached = summary.Pins, max(s.reached, summary.Seq)
	}
}

func is[E error](err error) bool {
	_, ok := errors.AsType[E](err)
	return ok
}
