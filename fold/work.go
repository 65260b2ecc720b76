package fold

import (
	"slices"

	"github.com/refold/refold/eventlog/event"
)

// Work is one thing that a session needs done now. After each commit, a host
// cancels the work that is no longer named and starts what is, so a turn carries
// on from the log alone.
type Work struct {
	Kind WorkKind
	ID   event.ID // the turn for CallModel, else the item
	Step int      // for CallModel, from 1

	// Attempt makes work that starts again differ from its earlier run. For CallModel it
	// counts the step's compactions, and for FollowChild the child's answered requests.
	Attempt int
}

// WorkKind is a type of Work.
type WorkKind uint8

// The kinds of work.
const (
	CallModel   WorkKind = iota + 1 // reported by [Replied]
	RunAction                       // reported by [Acted]
	Summarize                       // reported by [Replied]
	StartChild                      // reported by [ChildCreated]
	FollowChild                     // reported by [ChildAsked] or [Acted]
)

// Work returns all that should be under way. Only read-only calls are ever more than one.
func (s *State) Work() []Work { return s.AppendWork(nil) }

// AppendWork appends [State.Work] to a list, which spares a caller on a hot path an allocation.
func (s *State) AppendWork(work []Work) []Work {
	t := s.Turn
	switch {
	case s.Compaction != nil:
		return append(work, Work{Kind: Summarize, ID: s.Compaction.ID})
	case t == nil:
		return work
	case len(t.Calls) == 0:
		return append(work, Work{Kind: CallModel, ID: t.ID, Step: t.Steps + 1, Attempt: t.Compactions})
	}
	front := t.frontCalls()
	for i := range front {
		if call := &front[i]; call.Running && !t.waitsFor(call.Item.ID) {
			work = append(work, call.work())
		}
	}
	return work
}

func (c *OpenCall) work() Work {
	switch {
	case !c.isChild():
		return Work{Kind: RunAction, ID: c.Item.ID}
	case !c.Child.Created:
		return Work{Kind: StartChild, ID: c.Item.ID}
	}
	return Work{Kind: FollowChild, ID: c.Item.ID, Attempt: c.Child.Answered}
}

// Needs reports whether work is among [State.Work].
func (s *State) Needs(work Work) bool {
	var buffer [MaxParallelCalls]Work
	return slices.Contains(s.AppendWork(buffer[:0]), work)
}
