package fold

import (
	"cmp"
	"strings"

	"github.com/refold/refold/eventlog/event"
)

// Compact has the runner summarise the model's context, as soon as no turn is
// running. The transcript stays whole. With nothing new to summarise it is a Noop.
// Otherwise the ack's Subject is the command's id, which the compaction's item names.
type Compact struct {
	Turn event.ID `json:"turn"` // if set, the session must have had this turn
}

// Method implements [Command].
func (Compact) Method() event.Method { return "session/compact" }
func (c Compact) payload() []byte    { return encode(c) }
func (Compact) validate() error      { return nil }

func (c Compact) decide(t *tx, id event.ID) event.CommandSettled {
	switch {
	case t.Turn == nil && t.Header.Turns == 0, c.Turn != event.ID{} && !t.hadTurn(c.Turn):
		return event.CommandSettled{Outcome: event.MissingRun}
	case t.CompactionWanted != event.ID{}, t.Turn == nil && (t.Compaction != nil || t.Header.Turns == t.Boundary.Turns):
		return event.CommandSettled{Outcome: event.Noop}
	}
	t.emit(&event.CompactionRequested{Command: id})
	return event.CommandSettled{Outcome: event.Accepted, Subject: id}
}

// MaxCompactions is how often one step may ask for a compaction.
const MaxCompactions = 3

func (t *tx) startCompaction(turn, command event.ID) {
	t.emit(&event.ItemStarted{
		ID: t.nextID(), Turn: turn, Type: event.Compaction, Status: event.InProgress, Revision: 1,
		Command: command, Through: t.Header.Seq,
	})
}

// compactInTurn puts a compaction before the step that asked for it.
func (t *tx) compactInTurn() {
	if t.Turn.Compactions >= MaxCompactions {
		t.fail(&event.TurnError{Kind: event.ContextOverflow, Message: "the context does not fit the model's window, even after it was summarised: send a shorter message"})
		return
	}
	t.endMessages(event.Failed, "the context had to be summarised first")
	t.startCompaction(t.Turn.ID, event.ID{})
}

func (t *tx) endSummary(summary string, failure *event.TurnError) {
	switch {
	case failure != nil:
		t.endItem(*t.Compaction, event.Failed, cmp.Or(failure.Message, "the model call failed"), "")
	case strings.TrimSpace(summary) == "":
		t.endItem(*t.Compaction, event.Failed, "the model gave no summary", "")
	default:
		t.endItem(*t.Compaction, event.Completed, "", Clean(summary, MaxTextBytes))
	}
}
