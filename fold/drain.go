package fold

import "github.com/refold/refold/eventlog/event"

// Shutdown returns the events of a close: what is under way is cancelled, and the queue is kept.
func Shutdown(s *State, env Env) []event.Event {
	t := &tx{State: s, env: env}
	t.stop(event.Cancelled, reasonShutdown)
	return t.events
}

// BeginDrain cancels what is under way, unless that is a continuing turn. Every
// decision from here to [HandOver] must have [Env.Draining] set.
func BeginDrain(s *State, env Env) []event.Event {
	if s.Turn != nil && s.Turn.Continues {
		return nil
	}
	return Shutdown(s, env)
}

// StartsInDrain reports whether a draining host still starts the work. A call does, since it was
// permitted just before the drain, and so counts as running. So does a delivery, since the drain may have ended a turn.
func (w Work) StartsInDrain() bool { return w.Kind == RunAction || w.Kind == Deliver }

// HoldsUpDrain reports whether a drain waits for the work. A child is drained as a session of its own, so its parent need not.
func (w Work) HoldsUpDrain() bool {
	return w.Kind != StartChild && w.Kind != FollowChild && w.Kind != CollectChild
}

// HandOver ends a drain, and leaves a continuing turn for the next load.
func HandOver(s *State, env Env) []event.Event {
	if s.Turn == nil || !s.Turn.Continues {
		return Shutdown(s, env)
	}
	t := &tx{State: s, env: env}
	t.handOverTurn()
	return t.events
}

// handOverTurn records that the running turn has work and no host, and that this is no crash.
func (t *tx) handOverTurn() {
	if t.Turn != nil && t.hostDiedWorking() {
		t.suspend(false)
		t.giveUpLostCalls()
	}
}
