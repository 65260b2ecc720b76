package projections

import (
	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
)

// Phase is what a session is doing, in one word. Unlike a [Status], it is the same on every host.
type Phase string

// The phases.
const (
	PhaseIdle     Phase = "idle"     // nothing is unfinished, and the last turn did not fail
	PhaseRunning  Phase = "running"  // a turn is under way or queued, and waits for nothing
	PhaseWaiting  Phase = "waiting"  // for what [Summary.WaitingFor] says
	PhaseStranded Phase = "stranded" // work has been due for [StrandedAfter], and no host has the session
	PhaseFailed   Phase = "failed"   // nothing is unfinished, and the last turn failed
)

// StrandedAfter is how long work can be due with no host before it counts as stranded.
const StrandedAfter = event.Minute

// PhaseOf returns the phase of a session that is not stranded.
func PhaseOf(s *fold.State) Phase {
	switch last := s.Header.LastTurn; {
	case waitingFor(s).Kind != "":
		return PhaseWaiting
	case s.Unfinished():
		return PhaseRunning
	case last != nil && last.Terminal == event.Failed:
		return PhaseFailed
	}
	return PhaseIdle
}

// waitingFor returns what keeps the session from going on, or the zero Wait if nothing does.
func waitingFor(s *fold.State) fold.Wait {
	if waits := s.Waits(); len(waits) > 0 && (s.Waiting() != nil || !s.Working()) {
		return waits[0]
	}
	return fold.Wait{}
}

// IsOverdue reports whether a session is stranded if no host has it, given its [fold.State.Due] and its last update.
func IsOverdue(due, updated, now event.Time) bool {
	return due != 0 && event.Milliseconds(int64(now-max(due, updated))) >= StrandedAfter
}
