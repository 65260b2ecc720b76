package sim

import (
	"context"
	"slices"

	"github.com/refold/refold/host"
)

// The steps of this file only begin a request, so that several can race. Each goes to any host, wherever its session is.

// callByID begins one request, or a few that race with each other and with the session's runner.
func (w *world) callByID(ctx context.Context, s *session) {
	for range pick(w, 1, 1, 2, 3) {
		pick(w, w.submitByID, w.submitByID, w.submitByID, w.submitByID, w.create, w.awaitTurn, w.subscribe, w.closeNowAndThen)(ctx, s)
		w.runSomeStoreCalls()
	}
	if w.oneIn(6) {
		w.abandonSomeRequest()
	}
	if w.oneIn(3) && len(s.waitingRunners()) > 0 {
		w.instructSomeRunner(s)
	}
}

// create makes a root session by id, for the first time or again.
func (w *world) create(ctx context.Context, s *session) {
	if s.parent != nil || s.source != nil || s.mayBeGone || s.erasureBegun() || w.ephemeral && w.isSought(s) {
		return
	}
	var made host.ID
	r := &request{name: "create", process: w.anyProcess(), session: s, intent: opens}
	r.call = func(ctx context.Context) (err error) {
		made, err = r.process.host.Create(ctx, host.StartOptions{OpenOptions: s.createOptions, Mode: s.mode, Labels: s.labels()})
		return err
	}
	r.judge = func(err error) {
		switch {
		case err == nil && (made != s.id || s.promised == 0):
			w.violated("%s: %s returns session %s, and position %d is stored", s, r, made, s.promised)
		case err == nil:
			w.stats[CreatesByID]++
			s.wasOpened = true
		case !s.wasOpened && refusesNewSession(err):
		default:
			w.requireExcuse(r, err)
		}
	}
	w.begin(ctx, r)
}

// labels are those of a root session, which no other has.
func (s *session) labels() host.Labels { return host.Labels{"customer": shortID(s.id)} }

// submitByID sends a new command, or one that was sent before.
func (w *world) submitByID(ctx context.Context, s *session) {
	if !s.isKnownToClients() {
		w.create(ctx, s)
		return
	}
	unanswered := slices.IndexFunc(s.commands, func(c *command) bool { return c.first == nil })
	switch p := w.anyProcess(); {
	case unanswered >= 0 && w.oneIn(4):
		w.sendByID(ctx, p, s, s.commands[unanswered])
	case len(s.commands) > 0 && w.oneIn(8):
		w.sendByID(ctx, p, s, pick(w, s.commands...))
	default:
		w.sendByID(ctx, p, s, w.newCommand(s, w.someCommand(s)))
	}
}

// retryElsewhere is for a session whose last commit failed. It favours the last host, which may have no runner, and so store nothing of its own.
func (w *world) retryElsewhere(ctx context.Context, s *session) {
	for _, c := range s.commands {
		if c.first == nil && s.model.settled[c.id].seq > s.promised {
			w.sendByID(ctx, pick(w, w.processes[len(w.processes)-1], w.anyProcess()), s, c)
			return
		}
	}
}

func (w *world) sendByID(ctx context.Context, p *process, s *session, c *command) {
	var ack host.Ack
	r := &request{name: c.String(), process: p, session: s, intent: submits, command: c}
	r.call = func(ctx context.Context) (err error) {
		ack, err = p.host.Submit(ctx, s.id, c.id, c.body)
		return err
	}
	r.judge = func(err error) {
		if !r.wasCutShort(err) && !r.mayBeRefused(err) {
			w.checkAnswer(submissionResult{s, c, p, answer{ack, err}})
		}
	}
	c.senders = append(c.senders, p)
	w.begin(ctx, r)
}

func (w *world) closeNowAndThen(ctx context.Context, s *session) {
	if w.oneIn(3) && s.isKnownToClients() {
		w.begin(ctx, w.closing(w.anyProcess(), s))
	}
}

// closing returns a request that cancels a session's turn, and unloads it.
func (w *world) closing(p *process, s *session) *request {
	r := &request{name: "close", process: p, session: s, intent: closes}
	turn := s.model.turn
	r.call = func(ctx context.Context) error { return p.host.CloseSession(ctx, s.id) }
	s.closeRequested = true
	r.judge = func(err error) {
		w.requireExcuse(r, err)
		if err == nil && turn != nil && s.exists() && s.model.running(turn.Turn) {
			w.violated("%s: %s leaves its turn running", s, r)
		}
	}
	return r
}

// mayBeClosing reports whether a client has asked for something that cancels the session's turn, and that may yet happen.
func (s *session) mayBeClosing() bool { return s.closeRequested || s.erasureBegun() }

// erase removes a root session and its descendants, whatever they are doing and wherever they are.
func (w *world) erase(ctx context.Context, s *session) {
	root := s.root()
	if !w.mayRemove(root) {
		return
	}
	p, byLabel := w.anyProcess(), root.source == nil && !w.hasFork(root) && w.oneIn(2)
	r := &request{name: "erase", process: p, session: root, intent: erases}
	r.call = func(ctx context.Context) error {
		if byLabel {
			_, err := p.host.EraseLabelled(ctx, root.labels())
			return err
		}
		return p.host.Erase(ctx, root.id)
	}
	r.judge = func(err error) {
		w.requireExcuse(r, err)
		if err == nil {
			w.stats[Erasures]++
			w.checkErased(ctx, root, false)
		}
	}
	working := w.workingChild(root)
	if working == nil {
		working = root
	}
	if len(working.waitingRunners()) > 0 && w.oneIn(2) {
		w.instructSomeRunner(working)
		w.runSomeStoreCalls()
	}
	if len(w.family(root)) > 1 && w.oneIn(2) {
		w.arm(p, w.rng.IntN(6))
	}
	root.erasing = true
	w.begin(ctx, r)
	w.runSomeStoreCalls()
	if w.oneIn(2) {
		w.callByID(ctx, working)
	}
}

// erasureBegun reports whether a client has asked to erase the session, or one above it.
func (s *session) erasureBegun() bool { return s.erasing || s.parent != nil && s.parent.erasureBegun() }

// checkErased requires that a session and its descendants are gone. One that was born late has until the schedule's end.
func (w *world) checkErased(ctx context.Context, root *session, atEnd bool) {
	for _, s := range w.family(root) {
		s.mayBeGone = true
		if s.bornLate && !atEnd {
			continue
		}
		if _, err := w.auditor.store.Read(ctx, s.id); !is[*host.NotFoundError](err) {
			w.violated("%s is left by the erasure of %s", s, root)
		}
	}
}
