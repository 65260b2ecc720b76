package fold

import (
	"slices"

	"github.com/refold/refold/eventlog/event"
)

// guardEndedCall notes what a call that is ending means for later ones.
func (s *State) guardEndedCall(call *OpenCall, item *event.Item, now event.Time) {
	if item.Unsettled {
		s.addUnsettled(call, now)
	}
	describe := func(standing event.Standing) event.PastCall {
		past := newPastCall(item.ID, call.Item.Call, call.ModelArgs, standing)
		past.Turn = s.Guard.Turn
		return past
	}
	switch {
	case !isGuarded(call.Item.Call), item.Unsettled && call.isChild():
		// A stopped child has yet to report which of its own calls are in doubt.
	case item.OutcomeUnknown:
		s.Guard = withPastCall(s.Guard, describe(event.Unknown))
	case !actsOutside(call.Item.Call), item.NoEffect:
	case item.Status == event.Failed && call.mayHaveRun():
		failed := describe(event.Errored)
		failed.Untold = len(s.ChildCalls()) > 0
		s.Guard = withPastCall(s.Guard, failed)
	case item.Status == event.Completed:
		if !call.Slept {
			s.Guard = withoutErrors(s.Guard)
		}
		if s.runsParentsCall() {
			s.Done = withPastCall(s.Done, describe(event.Unseen))
		}
	}
}

// noteNextStep follows each event after which the model may be called. It is then told of all that has been resolved.
func (s *State) noteNextStep() {
	isUntold := func(past event.PastCall) bool { return past.Untold }
	if len(s.Turn.Calls) > 0 || !slices.ContainsFunc(s.Guard.Calls, isUntold) {
		return
	}
	s.Guard.Calls = slices.Clone(s.Guard.Calls)
	for i := range s.Guard.Calls {
		s.Guard.Calls[i].Untold = false
	}
}

func (s *State) applyToGuard(r event.Record) rule {
	switch e := r.Event.(type) {
	case *event.EffectsGuarded:
		return s.applyEffects(e)
	case *event.CallResolved:
		if e.Call.Standing != event.Happened && e.Call.Standing != event.NotHappened {
			return "a resolved call did or did not happen"
		}
		resolved := e.Call
		resolved.Untold = resolved.Standing == event.Happened
		s.Guard = withPastCall(s.Guard, resolved)
		s.dropUnsettled(e.Call.Item)
	case *event.ChildLost:
		s.Guard = withPastCall(s.Guard, UnsettledCall{Item: e.Item, Turn: e.Turn, Call: e.Call}.asUnknown())
		s.dropUnsettled(e.Item)
	case *event.CallReconciled:
		return s.applyFinding(e)
	}
	return noneBroken
}

func (s *State) applyEffects(e *event.EffectsGuarded) rule {
	if e.Replaces {
		s.Guard = event.Guard{Turn: s.Guard.Turn}
	}
	if !isEmpty(e.Done) {
		s.Guard = withoutErrors(s.Guard)
		if s.runsParentsCall() {
			s.Done = withGuard(s.Done, e.Done)
		}
	}
	s.Guard = withGuard(s.Guard, e.Guard)
	s.dropUnsettled(e.Item)
	return noneBroken
}

func (s *State) applyFinding(e *event.CallReconciled) rule {
	if s.unsettledIndex(e.Item) >= 0 {
		s.dropUnsettled(e.Item)
		return noneBroken
	}
	call := s.openCall(e.Item)
	if call == nil || !call.Reconciling || call.Wait != nil {
		return "a tool is asked about a call once that has had time to settle"
	}
	call.Reconciling = false
	if e.Finding == event.NotHappened {
		call.CutShort = false
	}
	return noneBroken
}

func (s *State) addUnsettled(call *OpenCall, now event.Time) {
	unsettled := UnsettledCall{Item: call.Item.ID, Turn: call.Item.Turn, Call: *call.Item.Call, Runs: call.Runs}
	if !call.isChild() {
		unsettled.Due = dueAfter(now, event.Milliseconds(unsettled.Call.SettleMs))
	}
	s.Unsettled = append(s.Unsettled, unsettled)
}

func (s *State) unsettledIndex(item event.ID) int {
	return slices.IndexFunc(s.Unsettled, func(u UnsettledCall) bool { return u.Item == item })
}

func (s *State) dropUnsettled(item event.ID) {
	if i := s.unsettledIndex(item); i >= 0 {
		s.Unsettled = remove(s.Unsettled, i, i+1)
	}
}
