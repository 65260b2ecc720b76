package sim

import (
	"slices"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
)

// linkChild notes a session that p is about to make for a call. No call may have a second one.
func (w *world) linkChild(p *process, child *session, created *event.SessionCreated) {
	parent := w.session(created.Parent)
	switch other := w.children[created.Call]; {
	case other == child:
		return
	case other != nil:
		w.violated("%s and %s are children of the same call of %s", other, child, parent)
	}
	child.parent, child.call, child.bornLate = parent, created.Call, parent.mayBeGone
	w.children[created.Call] = child
	w.stats[Children]++
	w.stats.addIf(Grandchildren, parent.parent != nil)
	w.note("%s: %s makes it as a child of %s, in mode %s", child, p, parent, created.Mode)
}

// armAfterChildStage now and then causes a fault just after a commit that took a child call to its next stage.
// Several stages follow from one step, so the faults that steps arm would seldom fall between them.
func (w *world) armAfterChildStage(p *process) {
	if !w.finishing && w.oneIn(5) {
		w.arm(p, w.rng.IntN(2))
	}
}

// hasChildStage reports whether events, which a session is about to store, take its child call or its parent's to another stage.
func (s *session) hasChildStage(events []event.Event) bool {
	waitsForChild := slices.ContainsFunc(s.model.openCalls(), (*modelCall).isRunningChild)
	return slices.ContainsFunc(events, func(e event.Event) bool {
		switch e.(type) {
		case *event.ChildStarted, *event.ApprovalResolved, *event.PromptSettled:
			return waitsForChild
		case *event.ApprovalRequested, *event.TurnEnded:
			return waitsForChild || s.awaited()
		}
		return false
	})
}

// workingChild returns a child that a session waits for, unless it waits for a person on that child's behalf. Otherwise it returns nil.
func (w *world) workingChild(s *session) *session {
	var working []*session
	for _, call := range s.model.openCalls() {
		if child := w.children[call.item]; child != nil && child.exists() {
			working = append(working, child)
		}
	}
	if len(working) == 0 || s.model.turn.parked() {
		return nil
	}
	return pick(w, working...)
}

// exists reports whether the session is sure to be in the store.
func (s *session) exists() bool { return s.promised > 0 && !s.mayBeGone && !s.erasureBegun() }

// isKnownToClients reports whether a client can have learnt the id of a session that was stored.
func (s *session) isKnownToClients() bool { return s.wasOpened || s.parent != nil && s.promised > 0 }

// ancestors returns the sessions above a child, up to the first that may be gone.
func (s *session) ancestors() (ancestors []*session) {
	for above := s.parent; above != nil && !above.mayBeGone; above = above.parent {
		ancestors = append(ancestors, above)
	}
	return ancestors
}

// awaited reports whether the session is a child whose parent still waits for it.
func (s *session) awaited() bool {
	return s.parent != nil && !s.parent.mayBeGone && s.parent.model.call(s.call) != nil
}

// worksForRoot reports whether the session is a root, or its turn is one that the root waits for.
func (s *session) worksForRoot() bool {
	return s.parent == nil || s.awaited() && s.model.running(s.model.parentTurn) && s.parent.worksForRoot()
}

// abandoned reports whether turn carries out a call that the session's parent no longer waits for.
func (s *session) abandoned(turn host.ID) bool { return turn == s.model.parentTurn && !s.awaited() }

// family returns a session and all its descendants.
func (w *world) family(root *session) []*session {
	family := []*session{root}
	for _, s := range w.sessions { // A child comes after its parent.
		if slices.Contains(family, s.parent) {
			family = append(family, s)
		}
	}
	return family
}
