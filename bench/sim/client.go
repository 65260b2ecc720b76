package sim

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing/synctest"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
)

// sendSomeInput sends a session a few commands and runner replies. If a client has the session open, those share one commit.
func (w *world) sendSomeInput(ctx context.Context, s *session) {
	runnerWaits := len(s.waitingRunners()) > 0
	switch {
	case s.handle != nil:
		w.inOneCommit(s, func() {
			for range pick(w, 1, 1, 2, 4) {
				w.sendOneInput(s)
			}
		})
		if len(s.commands) > 0 && w.oneIn(12) {
			w.reuseCommandID(ctx, s, pick(w, s.commands...))
		}
	case runnerWaits && !w.oneIn(6):
		w.instructSomeRunner(s)
	case w.oneIn(3):
		w.submitByID(ctx, s)
	default:
		w.resume(ctx, s)
	}
}

// pressOn takes a session's family many steps further, with no fault of a host's. A repeated effect needs a long chain of them.
func (w *world) pressOn(ctx context.Context, s *session) {
	root := s.root()
	for range 4 + w.rng.IntN(12) {
		busy := slices.DeleteFunc(w.family(root), func(s *session) bool { return len(s.waitingRunners()) == 0 })
		switch news := w.someNewsOfACall(root); {
		case !root.exists() || !root.wasOpened:
			return
		case w.oneIn(8):
			w.returnLate(ctx, root)
		case !w.ephemeral && len(w.unknownEffects(root)) > 0 && w.oneIn(15):
			w.fork(ctx, root)
		case news != nil && w.oneIn(8):
			w.sendByID(ctx, w.runnerFor(root), root, w.newCommand(root, news))
		case len(busy) > 0 && w.oneIn(12):
			w.sendByID(ctx, w.runnerFor(root), root, w.newCommand(root, host.Cancel{}))
		case len(busy) > 0:
			w.instructSomeRunner(pick(w, busy...))
		case root.model.turn.parked():
			w.sendByID(ctx, w.runnerFor(root), root, w.newCommand(root, w.someDecision(root.model.turn)))
		case root.hasWork():
			w.elapse(moment)
		default:
			w.sendByID(ctx, w.runnerFor(root), root, w.newCommand(root, host.StartTurn{Input: host.Input{Text: w.someText()}}))
		}
		w.settle(ctx)
	}
}

func (w *world) sendOneInput(s *session) {
	unanswered := slices.IndexFunc(s.commands, func(c *command) bool { return c.first == nil })
	switch {
	case len(s.waitingRunners()) > 0 && !w.oneIn(4):
		w.instructSomeRunner(s)
	case unanswered >= 0 && w.oneIn(4):
		w.send(s, s.commands[unanswered])
	case len(s.commands) > 0 && w.oneIn(8):
		w.send(s, pick(w, s.commands...))
	default:
		w.submit(s, w.someCommand(s))
	}
}

// inOneCommit blocks the session's loop while post runs, so that all that post sends shares one commit.
func (w *world) inOneCommit(s *session, post func()) {
	posted, handle := make(chan struct{}), s.handle
	go func() { _ = handle.Follow(nil, func(*host.View) { <-posted }) }()
	synctest.Wait()
	func() {
		defer close(posted)
		post()
	}()
	w.runHosts()
}

func (w *world) newCommand(s *session, body host.Command) *command {
	c := &command{id: w.newID(), body: body}
	s.commands = append(s.commands, c)
	w.sent[c.id], w.commands[c.id] = body, c
	return c
}

func (w *world) submit(s *session, body host.Command) { w.send(s, w.newCommand(s, body)) }

// send gives a command to the handle that a client has.
func (w *world) send(s *session, c *command) {
	p, rec := s.holder, w.recorder
	c.senders = append(c.senders, p)
	s.handle.Enqueue(c.id, c.body, func(ack host.Ack, err error) {
		rec.record(func() { rec.answers = append(rec.answers, submissionResult{s, c, p, answer{ack, err}}) })
	})
}

// reuseCommandID sends another payload under an id that has been answered.
func (w *world) reuseCommandID(ctx context.Context, s *session, c *command) {
	if c.first == nil || s.handle == nil {
		return
	}
	var got answer
	handle := s.handle
	got.err = w.await(ctx, &request{name: "an impostor", process: s.holder, session: s, intent: maintains, call: func(ctx context.Context) (err error) {
		got.ack, err = handle.Submit(ctx, c.id, host.SetModel{Model: "impostor"})
		return err
	}})
	if got.outcome() != event.CommandIDConflict && !errors.Is(got.err, errInjected) {
		w.violated("%s: another payload under the id of %s was answered %s", s, c, got)
	}
}

// flood is the rare step that takes a session far enough to merge its ledger, or to snapshot while it is busy.
func (w *world) flood(_ context.Context, s *session) {
	if s.handle == nil || s.awaited() || !w.oneIn(10) {
		return
	}
	w.note("%s: a flood", s)
	if w.oneIn(30) {
		w.submit(s, host.StartTurn{Input: host.Input{Text: strings.Repeat(".", 1<<20)}})
		return
	}
	w.inOneCommit(s, func() {
		for range pick(w, 100, 260) {
			w.submit(s, host.SetEffort{Effort: "low"})
		}
	})
}

func (w *world) someText() string {
	return shortID(w.newID()) + strings.Repeat(".", w.rng.IntN(w.padding+1))
}

// someTurn returns one of the last turns that were asked for, whatever became of it.
func (w *world) someTurn(s *session) host.ID {
	turns := []host.ID{w.newID()}
	for _, c := range s.commands {
		if _, starts := c.body.(host.StartTurn); starts {
			turns = append(turns, c.id)
		}
	}
	return pick(w, turns[max(0, len(turns)-3):]...)
}

func (w *world) someCommand(s *session) host.Command {
	if s.model.turn.parked() && !w.oneIn(4) {
		return w.someDecision(s.model.turn)
	}
	if news := w.someNewsOfACall(s); news != nil && w.oneIn(4) {
		return news
	}
	input := host.Input{Text: w.someText()}
	switch w.rng.IntN(20) {
	case 0, 1:
		return host.Steer{Turn: w.someTurn(s), Input: input}
	case 2:
		return host.Cancel{Turn: pick(w, host.ID{}, w.someTurn(s))}
	case 3:
		return host.Interrupt{Retract: w.oneIn(2)}
	case 4:
		return host.Unqueue{Turn: w.someTurn(s)}
	case 5:
		return host.Compact{}
	case 6, 7:
		return host.SetFactsIfUnset{Plugins: w.someFacts()}
	case 8:
		return host.Rename{Name: shortID(w.newID())}
	}
	// A turn of a client's own could hold up the one that a parent waits for, and so keep the end of the schedule from judging that.
	if s.awaited() || w.oneIn(5) {
		return host.SetApprovalMode{Mode: pick(w, modes...)}
	}
	if s.model.lastTerminal == event.Failed && !s.hasWork() && w.oneIn(2) {
		return host.RetryTurn{}
	}
	return host.StartTurn{Input: input, IfBusy: pick(w, host.IfBusyQueue, host.IfBusyQueue, host.IfBusySteer, host.IfBusySteer, host.IfBusyReplace)}
}

func (w *world) someDecision(parked *modelTurn) host.Command {
	switch {
	case parked.approval != nil:
		decision := host.DecideApproval{
			Approval: parked.approval.Approval, By: pick(w, "", "an operator"),
			Choice: pick(w, host.AllowOnce, host.AllowOnce, host.AllowSession, host.Abort),
		}
		if w.oneIn(5) && parked.approval.Call.Child == "" {
			decision.Args = w.someArgs()
		}
		return decision
	case w.oneIn(3):
		return host.CancelPrompt{Prompt: parked.prompt.Prompt}
	}
	return host.AnswerPrompt{Prompt: parked.prompt.Prompt, Answers: []event.Answer{{Question: "q", Text: "yes"}}}
}
