package sim

import (
	"errors"
	"fmt"
	"reflect"
	"slices"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/host"
)

// session is all that the outside world knows of one session. No crash erases it.
type session struct {
	id            host.ID
	name          string           // by its position among the schedule's sessions
	createOptions host.OpenOptions // of its start or its fork
	mode          event.Mode       // that its start asks for

	// A fork's source, its last turn, and the commands that the source had answered when the fork was last tried.
	source            *session
	lastTurn          host.ID
	inheritedCommands []*command

	// A child's parent, and the call there that made it.
	parent *session
	call   host.ID

	wasOpened bool // an open was acknowledged
	mayBeGone bool // it may be gone: a delete was tried, its start was refused, or it was ephemeral and has closed
	deleted   bool // a delete was acknowledged

	holder          *process      // of its lease
	leases          int           // how many it has had
	handle          *host.Session // if a client has one for the present lease
	draining        bool
	soughtByClient  bool // a client's request is under way that may load it
	closingByClient bool // a client's close or delete is under way, which cancels its turn
	hostFailed      bool // its host died or met a fault, and no load has followed

	runnerCalls []*runnerCall
	lastAttempt attempt
	lastReply   replyKind

	commands []*command
	pins     fold.Pins // that it has shown

	history
	changed bool // its folder may differ from what the audit after the last power cut saw
	model   *model
	// recentModes are those that a child can have seen it in during this step, or that a failed commit may have left.
	recentModes []event.Mode
}

// command is one that a client has sent at least once.
type command struct {
	id    host.ID
	body  host.Command
	first *answer // nil until an answer arrives that the log must keep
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

func (s *session) String() string { return s.name }

func (c *command) String() string { return string(c.body.Method()) + " " + shortID(c.id) }

func (w *world) addSession(id host.ID) *session {
	s := &session{
		id: id, name: fmt.Sprint("session ", len(w.sessions)+1),
		history: history{payloads: map[event.Seq][]byte{}}, model: newModel(w.sent),
	}
	w.sessions = append(w.sessions, s)
	return s
}

// addRoot adds a session that a client is about to start or fork.
func (w *world) addRoot(createOptions host.OpenOptions) *session {
	s := w.addSession(host.SessionFor(createOptions.Command))
	s.createOptions = createOptions
	return s
}

// position returns the index of a session in w.sessions, or -1.
func (w *world) position(id host.ID) int {
	return slices.IndexFunc(w.sessions, func(s *session) bool { return s.id == id })
}

// session returns nil for a child that is yet to be made.
func (w *world) session(id host.ID) *session {
	if i := w.position(id); i >= 0 {
		return w.sessions[i]
	}
	return nil
}

// liveRoots returns the sessions that clients have started or forked, and can still use.
func (w *world) liveRoots() []*session {
	return slices.DeleteFunc(slices.Clone(w.sessions), func(s *session) bool { return s.mayBeGone || s.parent != nil })
}

// chooseSession returns a session to work on. That is often the child that a root waits for, and now and then one yet to be started.
func (w *world) chooseSession() *session {
	roots := w.liveRoots()
	if len(roots) == 0 || len(roots) == 1 && w.oneIn(60) {
		s := w.addRoot(host.OpenOptions{Command: w.newID(), Plugins: w.someFacts()})
		s.mode = pick(w, "", "", "", pick(w, modes...))
		return s
	}
	if s := pick(w, w.sessions...); w.oneIn(10) && s.wasOpened && !s.mayBeGone {
		return s
	}
	s := pick(w, roots...)
	for w.workingChild(s) != nil && !w.oneIn(4) {
		s = w.workingChild(s)
	}
	return s
}

// checkObservations checks all that the recorder has collected, and queues the store calls among it.
func (w *world) checkObservations() {
	observed := w.recorder.take()
	w.storeCalls = append(w.storeCalls, observed.storeCalls...)
	if w.checksOff {
		return
	}
	for _, notice := range observed.unloads {
		w.checkUnload(notice)
	}
	for _, a := range observed.answers {
		w.checkAnswer(a)
	}
	for _, e := range observed.events {
		w.checkShownEvent(e)
	}
	for _, c := range observed.runnerCalls {
		w.registerRunnerCall(c)
	}
}

func (w *world) checkUnload(notice host.Notice) {
	s := w.session(notice.Session.Session)
	if notice.Kind == host.ClosedByFailure {
		s.hostFailed = true
		return
	}
	if s.hasWork() && !s.model.turn.parked() {
		w.violated("%s is unloaded as idle, with work to do", s)
	}
	w.stats.addIf(ParkedUnloads, s.model.turn.parked())
}

func (w *world) checkAnswer(a submissionResult) {
	s, c, replayed := a.session, a.command, a.ack.Replayed
	a.ack.Replayed = false
	switch {
	case is[*host.NotLoadedError](a.err), is[*host.InUseError](a.err), errors.Is(a.err, host.ErrClosed), errors.Is(a.err, errInjected):
		if c.first == nil {
			w.note("%s: %s gets no answer", s, c)
		}
	case c.first != nil:
		w.stats[Replays]++
		if !replayed || !reflect.DeepEqual(a.answer, *c.first) {
			w.violated("%s: %s was answered %s, and now %s (as a replay: %t)", s, c, *c.first, a.answer, replayed)
		}
	case is[*fold.RequestError](a.err), w.ephemeral && (is[*host.OverloadedError](a.err) || is[*host.EphemeralError](a.err)):
		// Nothing was recorded, so a retry is judged anew.
	case a.err == nil, is[*host.Rejection](a.err):
		w.stats[Answers]++
		c.first = &a.answer
		w.note("%s: %s is answered %s", s, c, a.outcome())
		logged := s.model.settled[c.id]
		if logged.seq == 0 || logged.seq > s.promised || logged.Outcome != a.outcome() || logged.Subject != a.ack.Subject {
			w.violated("%s: %s was answered %s, which is not stored", s, c, a.outcome())
		}
	default:
		w.violated("%s: %s failed: %v", s, c, a.err)
	}
}

// checkShownEvent requires that what a client is shown is stored. A later audit checks that it stays so.
func (w *world) checkShownEvent(e host.ViewEvent) {
	s, seq := w.session(e.Cursor.Session), e.Cursor.Seq
	if seq > s.promised || e.Fact != nil && !sameEvent(s.events[seq-1], e.Fact) {
		w.violated("%s: position %d was shown as %+v, which is not stored", s, seq, e.Fact)
	}
}

// checkLoaded requires that each loaded session is within its host's ceiling, and keeps the pins that it has shown.
func (w *world) checkLoaded(p *process) {
	for _, summary := range p.host.Loaded() {
		s := w.session(summary.Session)
		if !slices.Contains(modesUnder[p.ceiling], summary.Mode.Mode) {
			w.violated("%s is in mode %s under the ceiling %s", s, summary.Mode.Mode, p.ceiling)
		}
		if len(summary.Pins) < len(s.pins) || !slices.Equal(summary.Pins[:len(s.pins)], s.pins) {
			w.violated("%s had the pins %v, and now has %v", s, s.pins, summary.Pins)
		}
		for _, pin := range summary.Pins[len(s.pins):] {
			if stored := s.model.pins[fact{pin.Plugin, pin.Fact}]; stored != pin.Value {
				w.violated("%s shows the pin %v, and the log has %q", s, pin, stored)
			}
		}
		s.pins = summary.Pins
	}
}

func is[E error](err error) bool {
	_, ok := errors.AsType[E](err)
	return ok
}
