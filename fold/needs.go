package fold

import "github.com/refold/refold/eventlog/event"

// CompactionUnfinished reports whether the compaction that a command asked for is waiting or under way.
func (s *State) CompactionUnfinished(command event.ID) bool {
	return s.CompactionWanted == command || (s.Compaction != nil && s.Compaction.Command == command)
}

// NeedsChild reports whether the session still waits for a child session, or for its
// last report. If that child were deleted, nobody could say what it had done.
func (s *State) NeedsChild(child *Header) bool {
	return child.Fork == nil && (s.openCall(child.Call) != nil || s.unsettledIndex(child.Call) >= 0)
}

// EndsWait reports whether a command can end a parked turn's wait.
func EndsWait(command Command) bool {
	switch command.(type) {
	case DecideApproval, AnswerPrompt, CancelPrompt, CompleteCall, Cancel, Interrupt:
		return true
	}
	return false
}
