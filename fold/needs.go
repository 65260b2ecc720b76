package fold

import "github.com/refold/refold/eventlog/event"

// This file answers the questions by which a host decides whether to load or keep a stored session.

// NeedsHostOf reports whether a stored session has work that a host of pool should carry
// on for someone who only watches it. Another pool's work is left alone, since that pool may have other tools.
func (s *State) NeedsHostOf(pool string) bool {
	switch {
	case s.Pool() != "" && s.Pool() != pool:
		return false
	case s.Busy():
		return s.Working()
	}
	return len(s.Queue) > 0 && s.Queue[0].Continues
}

// NeedsPerson reports whether nothing can go on until a person decides or answers.
func (s *State) NeedsPerson() bool { return s.Waiting() != nil && !s.Working() }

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
