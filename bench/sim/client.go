package sim

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing/synctest"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/host"
)

var errRunner = errors.New("the runner was told to fail")

// converse has clients and the runner say a few things, which share one commit.
func (w *world) converse(ctx context.Context, s *session) {
	if !s.loaded() {
		w.resume(ctx, s)
		return
	}
	view, err := s.handle.View(ctx)
	w.must("view "+s.String(), err)
	w.together(s, func() {
		for range pick(w, 1, 1, 2, 4) {
			unanswered := slices.IndexFunc(s.commands, func(c *command) bool { return c.first == nil })
			switch {
			case s.call.waiting() && !w.oneIn(3):
				w.cue(s, w.someCue(s.call))
			case unanswered >= 0 && w.oneIn(3):
				w.send(s, s.commands[unanswered])
			case len(s.commands) > 0 && w.oneIn(8):
				w.send(s, pick(w, s.commands...))
			default:
				w.submit(s, w.someCommand(s, view))
			}
		}
	})
	if len(s.commands) > 0 && w.oneIn(12) {
		w.misuse(ctx, s, pick(w, s.commands...))
	}
}

// together holds the session's loop while post runs, so that the loop finds all of it waiting.
func (w *world) together(s *session, post func()) {
	posted := make(chan struct{})
	go func() { _ = s.handle.Follow(nil, func(*host.View) { <-posted }) }()
	synctest.Wait()
	post()
	close(posted)
	synctest.Wait()
}

func (w *world) submit(s *session, body host.Command) {
	c := &command{id: w.newID(), body: body}
	s.commands = append(s.commands, c)
	w.send(s, c)
}

func (w *world) send(s *session, c *command) {
	wt := w.witness
	s.handle.Enqueue(c.id, c.body, func(ack host.Ack, err error) {
		wt.record(func() { wt.answers = append(wt.answers, answered{s, c, answer{ack, err}}) })
	})
}

// misuse sends another payload under an id that has been answered.
func (w *world) misuse(ctx context.Context, s *session, c *command) {
	if c.first == nil || !s.loaded() {
		return
	}
	ack, err := s.handle.Submit(ctx, c.id, host.SetModel{Model: "impostor"})
	if got := (answer{ack, err}).outcome(); got != event.CommandIDConflict && !errors.Is(err, errInjected) {
		w.violated("%s: another payload under the id of %s was answered %q, %v", s, c, got, err)
	}
}

// flood is the rare step that takes a session far enough to merge its ledger, or to snapshot while it is busy.
func (w *world) flood(_ context.Context, s *session) {
	if !s.loaded() || !w.oneIn(12) {
		return
	}
	w.note("%s: a flood", s)
	if w.oneIn(10) {
		w.submit(s, host.StartTurn{Input: host.Input{Text: strings.Repeat(".", 1<<20)}})
		return
	}
	w.together(s, func() {
		for range 260 {
			w.submit(s, host.SetEffort{Effort: "low"})
		}
	})
}

func (w *world) someText() string {
	return short(w.newID()) + strings.Repeat(".", w.rng.IntN(w.padding+1))
}

// someTurn returns a turn that was asked for, whatever became of it.
func (w *world) someTurn(s *session) host.ID {
	turns := []host.ID{w.newID()}
	for _, c := range s.commands {
		if _, starts := c.body.(host.StartTurn); starts {
			turns = append(turns, c.id)
		}
	}
	return pick(w, turns[max(0, len(turns)-3):]...)
}

func (w *world) someCommand(s *session, view *host.View) host.Command {
	if request := view.Pending(); request != nil && !w.oneIn(3) {
		return w.someDecision(request)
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
		return host.SetApprovalMode{Mode: pick(w, modes...)}
	case 8, 9:
		return host.SetFactsIfUnset{Plugins: w.someFacts()}
	case 10:
		return host.Rename{Name: short(w.newID())}
	}
	return host.StartTurn{Input: input, IfBusy: pick(w, fold.IfBusyQueue, fold.IfBusyQueue, fold.IfBusySteer, fold.IfBusyReplace)}
}

func (w *world) someDecision(request *host.Request) host.Command {
	switch {
	case request.Approval != nil:
		return host.DecideApproval{Approval: request.Approval.Approval, Choice: pick(w, fold.AllowOnce, fold.AllowSession, fold.Abort)}
	case w.oneIn(3):
		return host.CancelPrompt{Prompt: request.Prompt.Prompt}
	}
	return host.AnswerPrompt{Prompt: request.Prompt.Prompt, Answers: []event.Answer{{Question: "q", Text: "yes"}}}
}

func (w *world) someCue(c *call) cue {
	switch {
	case w.oneIn(12):
		return cue{err: errRunner}
	case c.step != nil && w.oneIn(4):
		return cue{say: w.someText()}
	case c.step == nil || c.step.Summarize || w.oneIn(3):
		return cue{reply: host.Reply{Answer: w.someText()}}
	}
	var calls []event.Call
	for range 1 + w.rng.IntN(2) {
		call := event.Call{Tool: pick(w, "read", "write"), Gate: pick(w, event.Sensitive, event.Routine, event.Exempt)}
		if w.oneIn(6) {
			call.Questions = []event.Question{{ID: "q", Text: "Go on?"}}
		}
		calls = append(calls, call)
	}
	return cue{reply: host.Reply{Calls: calls}}
}

// cue has the waiting runner take one step.
func (w *world) cue(s *session, next cue) {
	c := s.call
	if next.say == "" {
		s.call = nil
		w.note("%s: the runner returns %d calls, error: %v", s, len(next.reply.Calls), next.err)
	}
	c.cues <- next
	synctest.Wait()
}

// drain retries what has no answer and lets all work run out. No turn may be left stuck.
func (w *world) drain(ctx context.Context, s *session) {
	for !s.loaded() {
		w.resume(ctx, s)
	}
	w.together(s, func() {
		for _, c := range s.commands {
			if c.first == nil {
				w.send(s, c)
			}
		}
	})
	for {
		w.settle(ctx)
		view, err := s.handle.View(ctx)
		w.must("view "+s.String(), err)
		switch request := view.Pending(); {
		case request != nil:
			w.submit(s, w.someDecision(request))
		case s.call.waiting():
			w.cue(s, cue{reply: host.Reply{Answer: "done"}})
		default:
			w.audit(ctx, s)
			if m := w.replay(s); m.busy() || len(m.queue) > 0 {
				w.violated("%s is stuck: turn %s is running and %d are queued", s, short(m.turn), len(m.queue))
			}
			return
		}
	}
}
