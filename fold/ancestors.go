package fold

import "github.com/refold/refold/eventlog/event"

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
