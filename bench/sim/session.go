package sim

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"time"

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
	// The source's unknown calls when the fork was last tried, and when it was made.
	effectsAtFork, inheritedEffects []*effect

	// A child's parent, and the call there that made it.
	parent *session
	call   host.ID

	wasOpened bool // an open was acknowledged
	mayBeGone bool // it may be gone: a delete was tried, its start was refused, or it was ephemeral and has closed
	deleted   bool // a delete was acknowledged

	pruned  bool // a prune was tried
	erasing bool // a client has asked to erase it
	// bornLate says that the child was made by a host that had yet to hear of its parent's fence. The erasure may have returned by then.
	bornLate bool

	holder         *process      // of its lease
	leases         int           // how many it has had
	isLoaded       bool          // under the present lease, which is then more than a visit
	loadedFor      *request      // that caused the present lease, if one did
	askedAtLoad    host.ID       // the approval that was pending when that began
	answerer       *answerer     // of the present lease
	handle         *host.Session // if a client has one for the present lease
	draining       bool
	deciding       host.ID  // the command whose effects are being reviewed
	closeRequested bool     // a close or a delete has been asked for, and the hosts have not come to rest since
	setBackIn      *process // that could not write its continuing turn, if no other host has had it since
	lostBy         *process // that died with it or could not write it, if nothing has been stored since

	heard          map[host.ID]host.ID // the id under which a sink has heard of each turn's end
	ranTurns       map[host.ID]bool    // for which the model has been called
	creationEnd    event.Seq           // the last position that its creation stored
	subscriber     *subscriber
	showedUnstored bool // a reader was shown a commit that a power cut may take back

	runnerCalls []*runnerCall
	lastAttempt attempt
	lastReply   replyKind
	statedDelay time.Duration // of a reply that was postponed

	commands []*command
	pins     fold.Pins // that it has shown

	history
	changed bool // its folder may differ from what the audit after the last power cut saw
	model   *model
	// recentModes are those that a child can have seen it in during this step, or that a failed commit may have left.
	recentModes []event.Mode
	restedAt    event.Seq // its head when the hosts last came to rest with all of it stored
}

// command is one that a client has sent at least once.
type command struct {
	id      host.ID
	body    host.Command
	senders []*process // the hosts that it has been given to
	first   *answer    // nil until an answer arrives that the log must keep
	// answeredAnew says that an answer has come which was no replay. Of two requests that race, that need not be the first to return.
	answeredAnew bool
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
		heard: map[host.ID]host.ID{}, ranTurns: map[host.ID]bool{},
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
	return slices.DeleteFunc(slices.Clone(w.sessions), func(s *session) bool { return s.mayBeGone || s.erasing || s.parent != nil })
}

// chooseSession returns a session to work on. That is often the child that a root waits for, and now and then one yet to be started.
func (w *world) chooseSession() *session {
	roots := w.liveRoots()
	if len(roots) == 0 || len(roots) == 1 && w.oneIn(60) {
		s := w.addRoot(host.OpenOptions{Command: w.newID(), Plugins: w.someFacts()})
		s.mode = pick(w, "", "", "", pick(w, modes...))
		return s
	}
	if s := pick(w, w.sessions...); w.oneIn(10) && s.wasOpened && s.exists() {
		return s
	}
	s := pick(w, roots...)
	for child := w.workingChild(s); child != nil && !w.oneIn(4); child = w.workingChild(s) {
		s = child
	}
	return s
}

// checkObservations checks all that the recorder has collected, and queues the store calls among it.
func (w *world) checkObservations() {
	observed := w.recorder.take()
	w.storeCalls = append(w.storeCalls, observed.storeCalls...)
	if !w.checksOff {
		w.checkOutput(observed)
	}
	for _, r := range slices.Clone(w.requests) { // The order in which they returned is not the seed's.
		if slices.Contains(observed.returned, r) {
			w.checkReturn(r)
		}
	}
}

func (w *world) checkOutput(observed observations) {
	for _, notice := range observed.unloads {
		w.checkUnload(notice)
	}
	for _, a := range observed.answers {
		w.checkAnswer(a)
	}
	for _, e := range observed.events {
		w.checkShownEvent(e)
	}
	for _, d := range observed.heard {
		w.checkHeard(d)
	}
	for _, d := range observed.deliveries {
		w.checkDelivery(d)
	}
	// Calls that run side by side start in whatever order their goroutines do.
	slices.SortStableFunc(observed.runnerCalls, func(a, b *runnerCall) int { return cmp.Compare(a.action.ID, b.action.ID) })
	for _, c := range observed.runnerCalls {
		w.registerRunnerCall(c)
	}
}

func (w *world) checkUnload(notice unload) {
	s := w.session(notice.Session.Session)
	if notice.Kind == host.ClosedByFailure {
		s.lostBy = cmp.Or(s.lostBy, notice.process)
		return
	}
	if s.exists() && s.model.busy() && !s.model.onlyWaits() {
		w.violated("%s is unloaded as idle, with work to do", s)
	}
	w.stats.addIf(ParkedUnloads, s.model.turn.parked())
}

func (w *world) checkAnswer(a submissionResult) {
	s, c, replayed := a.session, a.command, a.ack.Replayed
	a.ack.Replayed = false
	if len(a.ack.Pins) == 0 {
		a.ack.Pins = nil
	}
	switch {
	case is[*host.NotLoadedError](a.err), errors.Is(a.err, host.ErrClosed), errors.Is(a.err, errInjected):
		if c.first == nil {
			w.note("%s: %s gets no answer", s, c)
		}
	case is[*host.LeaseLostError](a.err) && s.mayBeGone:
		// The session was fenced under a handle, while the command's commit was on its way.
	case is[*host.InvalidError](a.err) && s.model.turn.parked() && !s.model.turn.Continues && s.holder == nil:
		// Only a host that loads such a turn can answer it.
	case is[*host.PoolError](a.err) && s.hasNamedWorkBesides(a.sender.pool):
	case is[*fold.CeilingError](a.err) && !is[*host.Rejection](a.err) && a.sender.ceiling != "":
		// A sender may not give work to a session that runs above its ceiling. Nothing was recorded.
	case c.first != nil:
		w.stats[Replays]++
		if !replayed && c.answeredAnew || !reflect.DeepEqual(a.answer, *c.first) {
			w.violated("%s: %s was answered %s, and now %s (as a replay: %t)", s, c, *c.first, a.answer, replayed)
		}
		c.answeredAnew = c.answeredAnew || !replayed
	case is[*fold.RequestError](a.err), is[*fold.CallError](a.err), w.ephemeral && (is[*host.OverloadedError](a.err) || is[*host.EphemeralError](a.err)):
		// Nothing was recorded, so a retry is judged anew.
	case a.err == nil, is[*host.Rejection](a.err):
		w.stats[Answers]++
		c.first, c.answeredAnew = &a.answer, !replayed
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
		if p.hasRunner && !isUnder(summary.Mode.Mode, p.ceiling) {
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
