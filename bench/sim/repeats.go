package sim

import (
	"slices"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
)

// This file judges the promise that no effect happens twice. It counts by business key, which is a
// tool and an order, and not by call. A call that would fill an order again needs one of the excuses here.

// checkRepeat judges a call that is about to be permitted, against all that has really happened.
func (r *review) checkRepeat(call *modelCall) problem {
	if call == nil || call.Effect == event.ReadOnly || call.Child != "" {
		return ""
	}
	for _, earlier := range r.world.effects {
		sameOrder := earlier.call.Tool == call.Tool && argsOf(earlier.call).Order == argsOf(call.Call).Order
		if !earlier.happened || earlier.key == call.item || !sameOrder {
			continue
		}
		if doubt := r.session.doubtAbout(earlier); doubt != noDoubt && !r.excusesRepeat(call, earlier, doubt) {
			return problem("the call fills the order of " + earlier.call.ID + " again, which " + string(doubt))
		}
	}
	return ""
}

// doubt is why a session's model may take an effect for one that has not happened.
type doubt string

const (
	noDoubt       doubt = "" // the model was told of it, or it is no concern of this session's
	isUnknown     doubt = "has an unknown outcome"
	cameOutLater  doubt = "was later found to have happened"
	gaveError     doubt = "returned an error"
	wasNeverShown doubt = "was made by a child that did not complete"
)

func (s *session) doubtAbout(e *effect) doubt {
	reached, seen := s.learnsOf(e)
	ending := e.session.model.endings[e.key]
	switch {
	case !reached || ending == nil:
		return noDoubt
	case ending.OutcomeUnknown:
		return doubtAfter[s.resolutionOf(e)]
	case e.call.Gate == event.Exempt: // The tool has declared that it changes nothing outside.
		return noDoubt
	case ending.Status != event.Completed:
		return gaveError
	case !seen:
		return wasNeverShown
	}
	return noDoubt
}

// doubtAfter gives the doubt that a resolution leaves. If that says that the call did not happen, whoever said so answers for a repeat.
var doubtAfter = map[event.Standing]doubt{"": isUnknown, event.Happened: cameOutLater, event.NotHappened: noDoubt}

// learnsOf reports whether an effect is the session's concern, and if so whether each child on its way there completed.
func (s *session) learnsOf(e *effect) (reached, seen bool) {
	for above := s; above != nil; above = above.parent {
		if slices.Contains(above.inheritedEffects, e) {
			return true, true
		}
	}
	seen = true
	from, call := e.session, e.key
	for turn := e.turn; !s.isWithin(from); from, call = from.parent, from.call {
		if from.parent == nil || turn != from.model.parentTurn || from.mayBeGone { // A child that is gone can report nothing.
			return false, false
		}
		delegation := from.parent.model.endings[from.call]
		if delegation == nil { // It runs beside this session's own branch.
			return false, false
		}
		seen, turn = seen && delegation.Status == event.Completed, delegation.Turn
	}
	// A child reads its ancestors before it commits, so it need not know what they have stored during this step.
	return from == s || from.model.endedAt[call] <= from.restedAt, seen
}

// isWithin reports whether the session is another, or a descendant of it.
func (s *session) isWithin(other *session) bool {
	return s == other || s.parent != nil && s.parent.isWithin(other)
}

// resolutionOf returns what the session has been told of an unknown call. The word of the highest session counts.
func (s *session) resolutionOf(e *effect) (standing event.Standing) {
	for above := s; above != nil; above = above.parent {
		if resolved := above.model.resolutions[e.key]; resolved != "" {
			standing = resolved
		}
	}
	if standing == "" && !slices.Contains(s.root().inheritedEffects, e) {
		for between := e.session; between != nil && standing != event.NotHappened; between = between.parent {
			standing = max(standing, between.model.resolutions[e.key])
		}
	}
	return standing
}

func (s *session) root() *session {
	if s.parent == nil {
		return s
	}
	return s.parent.root()
}

func (r *review) excusesRepeat(call *modelCall, earlier *effect, why doubt) bool {
	s := r.session
	isEqual := len(call.SameEffect) > 0 || argsOf(call.Call) == argsOf(earlier.call)
	switch {
	case earlier.waived:
		return true
	case why == isUnknown && isEqual && earlier.session == s && s.model.turn.carriesOn(earlier.turn):
		return false
	case call.approvedDespiteWarning:
		return true
	case why == cameOutLater && slices.Contains(r.world.askedBy[call.ID].toldOf, earlier):
		return !isEqual
	case why == cameOutLater && !earlier.session.isWithin(s) && !s.worksForRoot():
		return !isEqual // The resolution is told to an ancestor's model, which does not wait for this turn.
	case why == gaveError:
		return !isEqual || earlier.superseded || s.mayAllowAll()
	}
	return !isEqual && s.mayAllowAll() // This is the stated limit, for a tool that does not name its effect.
}

func (t *modelTurn) carriesOn(turn host.ID) bool { return t.Turn == turn || t.Retries == turn }

func (s *session) mayAllowAll() bool {
	isNarrower := func(ancestor *session) bool { return !slices.Contains(ancestor.recentModes, event.AllowAll) }
	return s.model.mode == event.AllowAll && !slices.ContainsFunc(s.ancestors(), isNarrower)
}

// checkWarning requires that the guard asks only where a repeat is possible.
func (r *review) checkWarning(e *event.ApprovalRequested) problem {
	if e.Warning == nil || e.Child != (host.ID{}) {
		return ""
	}
	earlier := e.Warning.Earlier
	switch {
	case r.host.unattended:
		return "the guard asks where nobody can be asked"
	case e.Call.Effect == event.ReadOnly || earlier.Tool != e.Call.Tool:
		return "the guard holds a call that can repeat nothing"
	case r.session.parent == nil && r.session.model.resolutions[earlier.Item] == event.NotHappened:
		return "the guard holds a call for one that did not happen"
	}
	return ""
}

// noteExcuses takes in what an event means for the effects that came before it.
func (r *review) noteExcuses(e event.Event) {
	m := r.session.model
	ended, _ := e.(*event.ItemEnded)
	resolved, _ := e.(*event.ApprovalResolved)
	for _, earlier := range r.world.effects {
		switch {
		case ended != nil && ended.Call != nil && ended.Status == event.Completed && ended.Call.Effect != event.ReadOnly:
			earlier.superseded = earlier.superseded || earlier.session.model.endings[earlier.key] != nil
		case resolved != nil && resolved.Decision == event.ApprovedForSession && m.turn.approval != nil:
			asked := m.turn.approval
			earlier.waived = earlier.waived || asked.Warning != nil && asked.Call.Tool == earlier.call.Tool
		}
	}
}

// ordersInDoubt returns the calls of the session's family that have ended with no result, or that a child made.
func (w *world) ordersInDoubt(s *session) []*effect {
	return slices.DeleteFunc(slices.Clone(w.effects), func(e *effect) bool {
		ending := e.session.model.endings[e.key]
		isRelated := e.session.root() == s.root() || e.session == s.root().source
		return !isRelated || ending == nil || e.call.Effect == event.ReadOnly || ending.Status == event.Completed && e.session.parent == nil
	})
}

// unknownEffects returns those of the session's own calls that a fork must be guarded against.
func (w *world) unknownEffects(s *session) []*effect {
	return slices.DeleteFunc(slices.Clone(w.effects), func(e *effect) bool {
		return e.session != s || s.promised < s.head() || s.doubtAbout(e) != isUnknown
	})
}
