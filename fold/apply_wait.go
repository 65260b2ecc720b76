package fold

import (
	"cmp"

	"github.com/refold/refold/eventlog/event"
)

func (s *State) applyWaitBegan(now event.Time, e *event.WaitBegan) rule {
	switch {
	case e.For != event.ForCall && e.For != event.ForTimer && e.For != event.ForRetry, e.Due <= 0 && e.For != event.ForCall:
		return "a wait is for a result, or until a time"
	case e.Item == event.ID{}:
		return s.holdAll(now, e)
	case s.Turn == nil:
		return "a turn is running"
	}
	t := s.Turn
	call := t.frontCall(e.Item)
	if call == nil || call.Wait != nil || t.waitsFor(e.Item) {
		return "a call waits for one thing at a time, once its time has come"
	}
	call.Wait = &Wait{Kind: e.For, ID: e.Item, Began: now, Due: e.Due, Reason: e.Reason}
	if call.isChild() {
		return noneBroken // Its work is in the child's own log, so it still counts as running.
	}
	call.Running, call.Reconciling = false, e.Reconcile
	switch {
	case e.Lost:
		call.CutShort = true
		call.Losses++
	case e.For == event.ForCall:
		call.Deferred = true
		call.CutShort = !call.Item.Call.ByClient
	case e.For == event.ForTimer:
		call.Slept, call.CutShort = true, false
	case e.Failed:
		call.Failures.add(now)
	}
	t.Crashes = 0
	return noneBroken
}

// holdAll begins the wait of all that is under way.
func (s *State) holdAll(now event.Time, e *event.WaitBegan) rule {
	if !s.canHoldAll() || e.For != event.ForRetry {
		return "work waits to be tried again only while no tool is running"
	}
	s.Wait = &Wait{Kind: e.For, ID: e.Turn, Began: now, Due: e.Due, Reason: e.Reason}
	if e.Failed {
		s.Failures.add(now)
	}
	if t := s.Turn; t != nil {
		t.InputTaken = false // A steer joins the next attempt.
		t.HeldBack = !e.Failed
		if e.Failed {
			t.Crashes = 0 // The attempt has ended, and its host is still alive.
		}
	}
	return noneBroken
}

// canHoldAll reports whether all work can be put off. A tool that is running cannot, since it would then be run again.
func (s *State) canHoldAll() bool {
	if !s.Busy() || s.Wait != nil {
		return false
	}
	return s.Turn == nil || !s.Turn.hasCall(func(call *OpenCall) bool { return call.Running && !call.isChild() })
}

func (s *State) applyWaitEnded(e *event.WaitEnded) rule {
	call, unsettled := s.openCall(e.Item), s.unsettledIndex(e.Item)
	switch {
	case e.Item == event.ID{} && s.Wait != nil:
		s.Wait = nil
	case call != nil && call.Wait != nil:
		call.Wait = nil
	case unsettled >= 0:
		s.Unsettled[unsettled].Due = 0
	default:
		return "a wait ends once, after it began"
	}
	return noneBroken
}

// Failures counts the attempts at a step or a call that have failed in a row.
type Failures struct {
	Count int        `json:"count"`
	Since event.Time `json:"since"`
}

func (f *Failures) add(now event.Time) {
	f.Count++
	f.Since = cmp.Or(f.Since, now)
}
