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
	reasonAbandoned   = "parentEnded"
	reasonExpired     = "expired"
	reasonUnanswered  = "unanswered"
	reasonImported    = "imported"
)

// advanceTurn takes every step of the running turn that needs neither the runner nor the user.
func (t *tx) advanceTurn() {
	t.followAncestors()
	t.endDueWaits()
	if t.Turn == nil {
		return
	}
	t.holdBackSuspect()
	t.gateCalls()
	if t.Turn != nil && len(t.Turn.Calls) == 0 && t.Turn.Steps >= t.turnBudget() {
		t.fail(&event.TurnError{Kind: event.StepLimit, Message: fmt.Sprintf("the turn used its budget of %d model calls: start another turn to go on", t.turnBudget())})
	}
}

// advance is advanceTurn, after which it starts the next compaction or queued turn if nothing is under way.
func (t *tx) advance() {
	t.advanceTurn()
	switch {
	case t.Busy(), t.env.Draining:
	case t.CompactionWanted != event.ID{} && t.Header.LastTurn != nil:
		t.startCompaction(t.Header.LastTurn.Turn, t.CompactionWanted)
	case len(t.Queue) > 0 && t.env.serves(t.Queue[0].Pool):
		t.launch(t.Queue[0])
		t.followAncestors()
	}
}

func (s *State) turnBudget() int { return cmp.Or(max(0, s.Settings.TurnBudget), defaultTurnBudget) }

func (t *tx) launch(turn event.TurnQueued) {
	if turn.Workspace != "" && turn.Workspace != t.Header.Workspace {
		t.emit(&event.WorkspaceChanged{Workspace: turn.Workspace})
	}
	t.setModeUnderCeiling(t.Header.Mode.Mode, Open{Command: turn.Turn})
	t.emit(&event.TurnStarted{Turn: turn.Turn, Effort: turn.Effort, Continues: turn.Continues, Pool: turn.Pool, Retries: turn.Retries, Caller: turn.Caller})
	if turn.Retries == (event.ID{}) {
		for _, input := range turn.Inputs() {
			t.emitUserMessage(turn.Turn, input, false)
		}
	}
	t.changePage(turn.Page)
	t.enrolSinks()
}

func (t *tx) emitUserMessage(command event.ID, in event.Input, steered bool) {
	t.emit(&event.ItemEnded{
		ID: t.nextID(), Turn: t.Turn.ID, Type: event.UserMessage, Status: event.Completed, Revision: 1,
		Text: in.Text, Display: in.Display, Images: in.Images, Origin: in.Origin, Command: command, Steered: steered,
	})
}

// newStepItem returns a new item of the model call that is under way.
func (t *tx) newStepItem(id event.ID, kind event.ItemType) *event.ItemStarted {
	return &event.ItemStarted{ID: id, Turn: t.Turn.ID, Type: kind, Status: event.InProgress, Revision: 1, Step: t.Turn.Steps + 1}
}

func (t *tx) endItem(item event.Item, status event.Status, failure, text string) {
	item.Revision++
	item.Status, item.Failure, item.Text = status, failure, text
	t.emit((*event.ItemEnded)(&item))
}

func (t *tx) endCall(call *OpenCall, status event.Status, failure, result string) {
	t.endItem(call.Item, status, failure, result)
}

// endMessages ends what is being streamed, keeping the text so far.
func (t *tx) endMessages(status event.Status, failure string) {
	for len(t.Turn.Messages) > 0 {
		message, text := t.Turn.Messages[0], ""
		if t.env.Draft != nil {
			text = t.env.Draft(message.ID)
		}
		t.endItem(message, status, failure, text)
	}
}

// stop ends whatever is under way at once. It waits for no runner: a later report of it is ignored.
func (t *tx) stop(status event.Status, reason string) {
	t.endOpenItems(status, reason)
	if t.Turn != nil {
		t.endTurn(event.TurnEnded{Terminal: status, Reason: reason})
	}
}

func (t *tx) fail(cause *event.TurnError) {
	t.endOpenItems(event.Failed, cause.Message)
	t.endTurn(event.TurnEnded{Terminal: event.Failed, Error: cause})
}

// closeRequest withdraws the pending request, if there is one. It is logged as nobody's decision.
func (t *tx) closeRequest(reason string) {
	switch w := t.Waiting(); {
	case w != nil && w.Approval != nil:
		t.emit(&event.ApprovalResolved{Approval: w.ID(), Turn: t.Turn.ID, Item: w.Item(), Decision: event.Abort})
	case w != nil:
		t.emit(&event.PromptSettled{Prompt: w.ID(), Outcome: event.Interrupted, Reason: reason})
	}
}

func (t *tx) endOpenItems(status event.Status, reason string) {
	t.endWait()
	if t.Compaction != nil {
		t.endItem(*t.Compaction, status, reason, "")
	}
	if t.Turn == nil {
		return
	}
	t.endMessages(status, reason)
	t.closeRequest(reason)
	for len(t.Turn.Calls) > 0 {
		t.stopCall(&t.Turn.Calls[0], status, reason)
	}
}

func (t *tx) endTurn(e event.TurnEnded) {
	e.Turn, e.Usage = t.Turn.ID, t.Turn.Usage
	if e.Reason != reasonCrash {
		e.DurationMs = max(0, int64(t.env.Now-t.Turn.Started))
	}
	t.emit(&e)
}
