package fold

import (
	"cmp"
	"fmt"

	"github.com/refold/refold/eventlog/event"
)

// Report is news from the runner about a piece of [Work].
type Report interface{ record(t *tx, work Work) }

// Record returns the events for a report, already applied to s. A report of
// work that the session has moved past gives none, so everything ends once.
func Record(s *State, work Work, report Report, env Env) []event.Event {
	if !s.Needs(work) {
		return nil
	}
	t := &tx{State: s, env: env}
	report.record(t, work)
	if work.Kind != Deliver { // That changes nothing for a turn, and may be recorded in the commit that closes the session.
		t.advance()
	}
	return t.events
}

// Read reports that the model has the user messages up to Through.
type Read struct{ Through event.Seq }

func (r Read) record(t *tx, work Work) {
	if work.Kind == CallModel && len(t.Turn.Unread) > 0 && t.Turn.Unread[0].Seq <= r.Through {
		t.emit(&event.InputRead{Through: r.Through})
	}
}

// Streaming reports that the model is writing an AgentMessage or its Reasoning.
type Streaming struct{ Type event.ItemType }

func (r Streaming) record(t *tx, work Work) {
	if work.Kind == CallModel && t.Turn.Message(r.Type) == nil {
		t.emit(t.newStepItem(t.nextID(), r.Type))
	}
}

// Retrying reports that the model call failed and will be made again. What it had streamed ends failed.
type Retrying event.RetryScheduled

func (r Retrying) record(t *tx, work Work) {
	if work.Kind == CallModel {
		const maxReasonBytes = 160
		r.Turn = t.Turn.ID
		r.Reason = Clean(cmp.Or(r.Reason, "the model call failed"), maxReasonBytes)
		t.endMessages(event.Failed, r.Reason)
		t.emit((*event.RetryScheduled)(&r))
	}
}

// minResultBytes of a result are kept even in a full store.
const minResultBytes = 1 << 10

// fitResult cuts a result that the store has no room for, and says so in it. A result
// may take half of the room, since the model's context holds a second copy.
func (t *tx) fitResult(output string) string {
	limit := int(min(max(t.env.Room/2, minResultBytes), MaxTextBytes))
	if len(output) <= limit {
		return Clean(output, MaxTextBytes)
	}
	kept := Clean(event.Cut(output, limit), MaxTextBytes)
	return fmt.Sprintf("%s\n[The result was cut here: the host's memory limit leaves no room for the other %d bytes.]", kept, len(output)-limit)
}
