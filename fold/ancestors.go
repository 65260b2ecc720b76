package fold

import (
	"slices"

	"github.com/refold/refold/eventlog/event"
)

// Owner returns the session that this one is listed under and deleted with, or zero. A fork
// of a child is held to the modes of that child's ancestors, but is a session of its own.
func (h *Header) Owner() event.ID {
	if h.Fork != nil {
		return event.ID{}
	}
	return h.Parent
}

// WithDamaged returns the ancestors with one more, whose log cannot be read. Its mode is not known, so it counts as the narrowest.
func (a Ancestors) WithDamaged() Ancestors {
	a.Modes = append(a.Modes, event.DenyUnmatched)
	return a
}

// Ancestor is what the sessions below one need to know of it. Later events do not change it.
type Ancestor struct {
	Parent     event.ID
	Call       event.ID // of Parent's, if one made the session
	Mode       event.Mode
	Guard      event.Guard
	ChildCalls []event.ID
}

// AsAncestor returns the session as its children see it.
func (s *State) AsAncestor() Ancestor {
	return Ancestor{Parent: s.Header.Parent, Call: s.Header.Call, Mode: s.Header.Mode.Mode, Guard: s.Guard, ChildCalls: s.ChildCalls()}
}

// NoAncestors returns the ancestors of a session before any has been added. call is the one that made it, if one did.
func NoAncestors(call event.ID) Ancestors { return Ancestors{CallEnded: call != event.ID{}} }

// With returns the ancestors with the next one up. call is that one's, if it made the session below it.
func (a Ancestors) With(next Ancestor, call event.ID) Ancestors {
	if len(a.Modes) == 0 && slices.Contains(next.ChildCalls, call) {
		a.CallEnded = false
	}
	if call != (event.ID{}) && len(a.Guards) == len(a.Modes) {
		a.Guards = append(a.Guards, next.Guard)
	}
	a.Modes = append(a.Modes, next.Mode)
	return a
}
