package projections

import (
	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
)

// Status is whether a session is loaded in this host, and whether a turn is running there.
type Status string

// The statuses. A session that another host has loaded is NotLoaded here.
const (
	NotLoaded Status = "notLoaded"
	Idle      Status = "idle"
	Running   Status = "running"
)

// Activity is what a session is doing in this host.
type Activity struct {
	Status          Status
	Turn            event.ID // the running one
	ApprovalPending bool
	InputPending    bool
	// Approval is the one that is pending, so that an inbox need not read each session. It is shared, so do not change it.
	Approval *event.ApprovalRequested
}

// Summary describes a session without its transcript.
type Summary struct {
	fold.Header
	Activity

	// Phase is what the session is doing, wherever it is loaded.
	Phase Phase
	// WaitingFor is what the running turn waits for, if it cannot go on. Otherwise its Kind is "".
	WaitingFor fold.Wait
	// UnknownCalls are the calls whose outcome is unknown, and that nobody has resolved.
	UnknownCalls []event.PastCall

	// Location is the session's folder. It is "" if nothing is stored, and must then not be used as a path.
	Location string
}

// SummaryOf returns the summary of a loaded session, but for its Location.
func SummaryOf(s *fold.State) Summary {
	return Summary{Header: s.Header, Activity: activityOf(s), Phase: PhaseOf(s), WaitingFor: waitingFor(s), UnknownCalls: s.UnknownCalls()}
}

// Head returns the cursor of the last logged view event.
func (s Summary) Head() Cursor { return Cursor{Session: s.Session, Seq: s.Viewed} }

// RlmSessionConfig reads the RLM facts as recorded.
func (s Summary) RlmSessionConfig() fold.RlmSessionConfig { return s.Pins.Rlm() }

// Labels reads the session's labels.
func (s Summary) Labels() fold.Labels { return s.Pins.Labels() }

// activityOf returns the activity of a loaded session.
func activityOf(s *fold.State) Activity {
	if s.Turn == nil {
		return Activity{Status: Idle}
	}
	activity := Activity{Status: Running, Turn: s.Turn.ID}
	if waiting := s.Turn.Waiting; waiting != nil {
		activity.Approval = waiting.Approval
		activity.ApprovalPending = waiting.Approval != nil
		activity.InputPending = waiting.Prompt != nil
	}
	return activity
}
