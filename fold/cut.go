package fold

import "github.com/refold/refold/eventlog/event"

// Cut says where a fork or a prune divides a log. The log is replayed from its
// base, and is divided after the first state for which the Cut is true.
type Cut func(at *State) bool

// canCut reports whether the log of source may be divided after at: nothing is
// under way there, and no pruned event comes later.
func canCut(source, at *State) bool {
	return at.CanEndLog() && !at.Busy() && at.Header.Seq+1 >= source.Floor
}

// Cut returns where the fork's copy of source ends. There is no such place if
// its turn has not ended, or is followed by pruned ones.
func (r ForkOf) Cut(source *State) Cut {
	return func(at *State) bool {
		if r.Turn == (event.ID{}) {
			return canCut(source, at) && at.Header.Seq == source.LastIdleSeq
		}
		return canCut(source, at) && at.Header.LastTurn != nil && at.Header.LastTurn.Turn == r.Turn
	}
}

// PruneCut returns the cut that leaves the last keepTurns ended turns of source
// after it. It is never before the floor of an earlier prune.
func PruneCut(source *State, keepTurns int) Cut {
	return func(at *State) bool { return canCut(source, at) && at.Header.Turns >= source.Header.Turns-keepTurns }
}

// CutAfter returns the cut after the event at seq.
func CutAfter(seq event.Seq) Cut { return func(at *State) bool { return at.Header.Seq >= seq } }

// FirstNeeded returns the first event that a session in state s needs if it is
// served from floor. The log is stored from the last idle position before that.
func (s *State) FirstNeeded(floor event.Seq) event.Seq { return min(floor, s.ContextStart()) }
