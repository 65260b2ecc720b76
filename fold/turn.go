package fold

import (
	"cmp"
	"fmt"

	"github.com/refold/refold/eventlog/event"
)

// Why work was stopped.
const (
	reasonCancelled   = "cancelled"
	reasonInterrupted = "interrupted"
	reasonReplaced    = "replaced"
	reasonShutdown    = "hostShutdown"
	reasonCrash       = "crash"
	reasonDamage      = "damagedLog"
)

// Work is the one thing that a session needs its runner to do now. A host
// compares it after each commit, cancels what it no longer names and starts
// what it does, so a turn carries on from the log alone.
type Work struct {
	Kind WorkKind
	ID   event.ID // the turn for CallModel, else the item
	Step int      // for CallModel, from 1
}

// WorkKind is a type of Work.
type WorkKind uint8

// The kinds of work.
const (
	NoWork WorkKind = iota
	CallModel
	RunAction
	Summarize
)

// Work returns what the runner should be doing.
func (s *State) Work() Work {
	switch t := s.Turn; {
	case s.Compaction != nil:
		return Work{Kind: Summarize, ID: s.Compaction.ID}
	case t != nil && len(t.Actions) == 0:
		return Work{Kind: CallModel, ID: t.ID, Step: t.Steps + 1}
	case t != nil && t.Permitted:
		return Work{Kind: RunAction, ID: t.Actions[0].ID}
	}
	return Work{}
}

// advanceTurn takes every step of the running turn that needs neither the runner nor the user.
func (t *tx) advanceTurn() {
	for t.Turn != nil && len(t.Turn.Actions) > 0 && !t.Turn.Permitted && t.Turn.Waiting == nil {
		t.gate()
	}
	if t.Turn != nil && len(t.Turn.Actions) == 0 && t.Turn.Steps >= t.budget() {
		t.fail(&event.TurnError{Kind: event.StepLimit, Message: fmt.Sprintf("the turn used its budget of %d model calls: start another turn to go on", t.budget())})
	}
}

// advance also starts what is next, if nothing is under way.
func (t *tx) advance() {
	switch t.advanceTurn(); {
	case t.Busy():
	case t.CompactionWanted != event.ID{} && t.Header.LastTurn != nil:
		t.emit(&event.ItemStarted{
			ID: t.nextID(), Turn: t.Header.LastTurn.Turn, Type: event.Compaction, Status: event.InProgress, Revision: 1,
			Command: t.CompactionWanted, Through: t.Header.Seq,
		})
	case len(t.Queue) > 0:
		t.launch(t.Queue[0])
	}
}

func (s *State) budget() int { return cmp.Or(max(0, s.Settings.TurnBudget), defaultTurnBudget) }

func (t *tx) launch(turn event.TurnQueued) {
	t.emit(&event.TurnStarted{Turn: turn.Turn, Effort: turn.Effort})
	t.userMessage(turn.Turn, turn.Input, false)
}

func (t *tx) userMessage(command event.ID, in event.Input, steered bool) {
	t.emit(&event.ItemEnded{
		ID: t.nextID(), Turn: t.Turn.ID, Type: event.UserMessage, Status: event.Completed, Revision: 1,
		Text: in.Text, Display: in.Display, Images: in.Images, Command: command, Steered: steered,
	})
}

func (t *tx) startInStep(kind event.ItemType, call *event.Call) {
	t.emit(&event.ItemStarted{ID: t.nextID(), Turn: t.Turn.ID, Type: kind, Status: event.InProgress, Revision: 1, Step: t.Turn.Steps + 1, Call: call})
}

func (t *tx) end(item event.Item, status event.Status, failure, text string) {
	item.Revision, item.Status, item.Failure, item.Text = item.Revision+1, status, failure, text
	t.emit((*event.ItemEnded)(&item))
}

func (t *tx) endAction(status event.Status, failure, result string) {
	t.end(t.Turn.Actions[0], status, failure, result)
}

// endMessages ends what is being streamed, keeping the text so far.
func (t *tx) endMessages(status event.Status, failure string) {
	for len(t.Turn.Messages) > 0 {
		message, text := t.Turn.Messages[0], ""
		if t.env.Draft != nil {
			text = t.env.Draft(message.ID)
		}
		t.end(message, status, failure, text)
	}
}

// stop ends whatever is under way at once. It waits for no runner: a later report of it is ignored.
func (t *tx) stop(status event.Status, reason string) {
	if t.Compaction != nil {
		t.end(*t.Compaction, status, reason, "")
	}
	if t.Turn != nil {
		t.endOpenItems(status, reason)
		t.endTurn(event.TurnEnded{Terminal: status, Reason: reason})
	}
}

func (t *tx) fail(cause *event.TurnError) {
	t.endOpenItems(event.Failed, cause.Message)
	t.endTurn(event.TurnEnded{Terminal: event.Failed, Error: cause})
}

// closeRequest settles the pending request, if there is one, without the user.
func (t *tx) closeRequest(reason string) {
	switch w := t.Waiting(); {
	case w != nil && w.Approval != nil:
		t.resolve(w.Approval.Approval, event.Abort, event.ID{})
	case w != nil:
		t.emit(&event.PromptSettled{Prompt: w.Prompt.Prompt, Outcome: event.Interrupted, Reason: reason})
	}
}

func (t *tx) endOpenItems(status event.Status, reason string) {
	t.endMessages(status, reason)
	t.closeRequest(reason)
	for len(t.Turn.Actions) > 0 {
		result := "The turn ended (" + reason + ") before this call ran."
		if t.Turn.Permitted {
			result = "The turn ended (" + reason + ") while this call was running. Its outcome is unknown, and it was not run again."
		}
		t.endAction(status, reason, result)
	}
}

func (t *tx) endTurn(e event.TurnEnded) {
	e.Turn, e.Usage = t.Turn.ID, t.Turn.Usage
	if e.Reason != reasonCrash {
		e.DurationMs = max(0, int64(t.env.Now-t.Turn.Started))
	}
	t.emit(&e)
}

// Shutdown returns the events of a clean close: what is under way is cancelled, and the queue is kept.
func Shutdown(s *State, env Env) []event.Event {
	t := &tx{State: s, env: env}
	t.stop(event.Cancelled, reasonShutdown)
	return t.events
}
