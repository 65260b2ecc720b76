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

	// Attempt makes work that starts again differ from its earlier run. It counts a step's compactions and
	// failures, and for FollowChild the turn's settled requests. For RunAction and Reconcile
	// it is the number of the call's latest run, from 1, which no other run under that key has.
	Attempt int

	// For Deliver, the sink and the position of the first event that it is owed.
	Sink string
	From event.Seq
}

// WorkKind is a type of Work.
type WorkKind uint8

// The kinds of work.
const (
	CallModel    WorkKind = iota + 1 // reported by [Replied]
	RunAction                        // reported by [Acted], [Deferred], [Sleeping] or [Postponed]
	Summarize                        // reported by [Replied]
	StartChild                       // reported by [ChildCreated]
	FollowChild                      // reported by [ChildAsked], [ChildWaiting], [ChildFinished] or [ChildLost]
	CollectChild                     // of a call that was stopped; reported by [ChildFinished] or [ChildLost]
	Reconcile                        // reported by [Reconciled]
	Deliver                          // see [State.AppendDeliveries]; reported by [Delivered]
)

// Work returns all that should be under way. A model call or a summary, if there is one, comes first.
func (s *State) Work() []Work { return s.AppendWork(nil) }

// AppendWork appends [State.Work] to a list, which spares a caller on a hot path an allocation.
func (s *State) AppendWork(work []Work) []Work {
	switch t := s.Turn; {
	case s.Wait != nil:
	case s.Compaction != nil:
		work = append(work, Work{Kind: Summarize, ID: s.Compaction.ID, Attempt: s.Failures.Count})
	case t == nil:
	case len(t.Calls) == 0:
		work = append(work, Work{Kind: CallModel, ID: t.ID, Step: t.Steps + 1, Attempt: t.Compactions + s.Failures.Count})
	default:
		for i := range t.Calls {
			if call := &t.Calls[i]; t.hasWork(call) {
				work = append(work, t.workFor(call))
			}
		}
	}
	return s.appendSettlingWork(work)
}

func (t *Turn) hasWork(call *OpenCall) bool {
	return (call.Running || call.Reconciling) && call.Wait == nil && !t.waitsFor(call.Item.ID)
}

func (t *Turn) workFor(call *OpenCall) Work {
	switch {
	case call.Reconciling:
		return Work{Kind: Reconcile, ID: call.Item.ID, Attempt: call.Runs}
	case !call.isChild():
		return Work{Kind: RunAction, ID: call.Item.ID, Attempt: call.Runs}
	case !call.Child.Created:
		return Work{Kind: StartChild, ID: call.Item.ID}
	}
	// A turn has one request at a time, so a child that asked meanwhile is looked at again once that is settled.
	return Work{Kind: FollowChild, ID: call.Item.ID, Attempt: t.Settled}
}

// Needs reports whether work is among [State.Work], or is a delivery that is still to be made.
func (s *State) Needs(work Work) bool {
	if work.Kind == Deliver {
		feed := s.Feed(work.Sink)
		return feed != nil && feed.isOwed() && feed.work() == work
	}
	var buffer [MaxParallelCalls]Work
	return slices.Contains(s.AppendWork(buffer[:0]), work)
}
