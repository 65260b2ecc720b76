package fold

import (
	"cmp"
	"slices"

	"github.com/refold/refold/eventlog/event"
)

// maxToReconcile is how many ended calls can wait for their tools to be asked. Any more stay unknown.
const maxToReconcile = 32

// UnsettledCall is a call that was stopped, and whose child or tool has yet to say what it did.
// That is work of the session's, which outlasts the turn.
type UnsettledCall struct {
	Item event.ID   `json:"item"`
	Turn event.ID   `json:"turn"`
	Call event.Call `json:"call"`
	Runs int        `json:"runs"`
	Due  event.Time `json:"due"` // the end of its settling time, or zero if that has passed
}

func (u UnsettledCall) isChild() bool { return u.Call.Child != "" }

// stoppedItem returns the item of a call that ends while its outcome is in doubt.
func (s *State) stoppedItem(call *OpenCall) event.Item {
	item := call.Item
	item.OutcomeUnknown = true
	item.Unsettled = call.isChild() || item.Call.Reconciles && len(s.Unsettled) < maxToReconcile
	return item
}

// isSettling reports whether a stopped call's child or tool should be asked now. The session then has work, even with no turn.
func (s *State) isSettling() bool {
	return slices.ContainsFunc(s.Unsettled, func(u UnsettledCall) bool { return u.Due == 0 })
}

// awaitsStoppedChild reports whether a child may have had effects that the guard does not know of yet.
func (s *State) awaitsStoppedChild() bool {
	return slices.ContainsFunc(s.Unsettled, UnsettledCall.isChild)
}

// readyToReconcile returns the first ended call whose tool should be asked now, or nil.
func (s *State) readyToReconcile() *UnsettledCall {
	if i := slices.IndexFunc(s.Unsettled, func(u UnsettledCall) bool { return u.Due == 0 && !u.isChild() }); i >= 0 {
		return &s.Unsettled[i]
	}
	return nil
}

func (s *State) appendSettlingWork(work []Work) []Work {
	for i := range s.Unsettled {
		switch call := &s.Unsettled[i]; {
		case call.isChild():
			work = append(work, Work{Kind: CollectChild, ID: call.Item})
		case call.Due == 0:
			work = append(work, Work{Kind: Reconcile, ID: call.Item, Attempt: call.Runs})
		}
	}
	return work
}

// CallOf returns the call that a piece of work is about, and the turn that made it. The call may have ended.
func (s *State) CallOf(work Work) (call event.Call, turn event.ID) {
	if open := s.openCall(work.ID); open != nil {
		return *open.Item.Call, open.Item.Turn
	}
	if i := s.unsettledIndex(work.ID); i >= 0 {
		return s.Unsettled[i].Call, s.Unsettled[i].Turn
	}
	return call, turn
}

// Reconciled reports what a tool has found out about a call whose answer was lost.
type Reconciled struct {
	// Finding is [event.Happened], or [event.NotHappened] if the effect also can no longer happen. Any other is [event.CannotTell].
	Finding event.Standing
	Output  string // the call's result, if it happened
}

func (r Reconciled) record(t *tx, work Work) {
	if work.Kind != Reconcile {
		return
	}
	if r.Finding != event.Happened && r.Finding != event.NotHappened {
		r.Finding = event.CannotTell
	}
	t.emit(&event.CallReconciled{Item: work.ID, Finding: r.Finding})
	switch call := t.openCall(work.ID); {
	case call == nil:
		r.resolveEnded(t, work.ID)
	case r.Finding == event.Happened:
		t.endCall(call, event.Completed, "", t.fitResult(cmp.Or(r.Output, "This call had its effect. Its result was lost.")))
	case r.Finding == event.CannotTell:
		t.endUnknown(call.Item, "This call gave no answer, and its tool cannot tell what became of it.")
	case call.Losses >= maxRuns:
		t.endUnrun(call, "each attempt ended with no answer and no effect")
	default:
		// The gate lets it run again.
	}
}

func (r Reconciled) resolveEnded(t *tx, item event.ID) {
	i := pastCallIndex(t.Guard, item)
	if r.Finding == event.CannotTell || i < 0 {
		return
	}
	resolved := event.CallResolved{Resolver: event.ByTool}
	if r.Finding == event.Happened {
		resolved.Result = r.Output
	}
	t.resolve(t.Guard.Calls[i], r.Finding, resolved)
}
