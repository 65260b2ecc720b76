package fold

import "github.com/refold/refold/eventlog/event"

// Called reports an attempt at a model call. The session fills in the turn and the step.
type Called struct {
	// Changed has the parts of the request that differ from the last ones logged.
	Changed event.RequestChanged
	Call    event.ModelCalled
}

func (r Called) record(t *tx, work Work) {
	switch work.Kind {
	case CallModel:
		r.Call.Turn, r.Call.Step = work.ID, work.Step
	case Summarize:
		r.Call.Turn = t.Compaction.Turn
	default:
		return
	}
	if r.Changed != (event.RequestChanged{}) {
		t.emit(&r.Changed)
	}
	how := &r.Call.Rendering
	how.API, how.Model = Clean(how.API, MaxNameBytes), Clean(how.Model, MaxNameBytes)
	if !r.Call.Effort.Valid() {
		r.Call.Effort = ""
	}
	t.emit(&r.Call)
}

// MessageEnded reports that the model has finished one message, and may write another in the same reply.
type MessageEnded struct{}

func (MessageEnded) record(t *tx, work Work) {
	if work.Kind == CallModel {
		t.endMessages(event.Completed, "")
	}
}
