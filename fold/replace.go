package fold

import (
	"slices"
	"sort"

	"github.com/refold/refold/eventlog/event"
)

// Replacement names a turn that a new one takes the place of, together with all later turns. The log
// keeps them, but the conversation does not. A state knows nothing of past turns, so the rest of
// this is read from the log: see [State.NewReplacement].
type Replacement struct {
	Turn event.ID `json:"turn"`

	From    event.Seq   `json:"from"`    // where the turn started; zero if it is queued
	Seen    event.Seq   `json:"seen"`    // the last visible event that was read
	Effects event.Guard `json:"effects"` // of all from there on
}

// NewReplacement begins the replacement of a turn. Unless the turn is queued, it must then be given the events from that turn's start on.
func (s *State) NewReplacement(turn event.ID) *Replacement {
	return &Replacement{Turn: turn, Seen: s.Header.Viewed}
}

// Apply folds the next record.
func (r *Replacement) Apply(record event.Record) {
	if started, ok := record.Event.(*event.TurnStarted); ok && started.Turn == r.Turn {
		r.From = record.Seq
	}
	r.addEffects(record.Event)
}

func (r *Replacement) addEffects(e event.Event) {
	r.Effects = withGuard(r.Effects, effectsShownBy(e))
	if item, ok := e.(*event.ItemEnded); ok && item.OutcomeUnknown && item.Call != nil {
		r.Effects = withPastCall(r.Effects, newPastCall(item.ID, item.Call, "", event.Unknown))
	}
}

func (r *Replacement) validate() error {
	if r == nil {
		return nil
	}
	if slices.ContainsFunc(r.Effects.Calls, func(past event.PastCall) bool { return !past.Standing.Valid() }) {
		return &InvalidError{"a replacement", "must be read from the session's log"}
	}
	return checkID("the replaced turn", r.Turn)
}

// admit refuses a replacement that was read before the session moved on, since it may lack effects.
func (r *Replacement) admit(s *State) error {
	isCurrent := r.Seen == s.Header.Viewed && s.hadTurn(r.Turn) && s.canReplaceFrom(r.From)
	if isCurrent || r.From == 0 && s.queueIndex(r.Turn) >= 0 {
		return nil
	}
	return &Rejection{Reason: event.InvalidTarget, Cause: &InvalidError{"the replacement", "is out of date: read it again"}}
}

func (s *State) canReplaceFrom(from event.Seq) bool {
	return from >= max(2, s.Floor) && from <= s.Header.Seq && !s.Replaced.Contains(from)
}

// replaceTurns ends and withdraws the replaced turns. The model will no longer see
// their calls, so it is told of those that had an effect, and the guard takes them in.
func (t *tx) replaceTurns(r Replacement) {
	for firstReplaced := max(0, t.queueIndex(r.Turn)); len(t.Queue) > firstReplaced; {
		t.emit(&event.TurnUnqueued{Turn: t.Queue[firstReplaced].Turn})
	}
	if r.From == 0 {
		return
	}
	beforeStop := len(t.events)
	t.stop(event.Cancelled, reasonReplaced)
	for _, e := range t.events[beforeStop:] {
		r.addEffects(e)
	}
	t.emit(&event.TurnsReplaced{From: r.From})

	effects := t.asNowKnown(r.Effects)
	const preface = "The user has taken back the last part of this conversation, in which these calls were made."
	if note := listEffects(preface, effects); note != "" {
		t.emit(&event.EffectsGuarded{Guard: t.newToGuard(effects, event.ID{}), Note: note})
	}
}

// asNowKnown returns the calls of g as the session's guard has them, since an unknown one may have been resolved.
// An unknown call that the guard has let go of is left out: it did not happen, or its whole tool is guarded.
func (s *State) asNowKnown(g event.Guard) event.Guard {
	known := event.Guard{Tools: g.Tools}
	for _, past := range g.Calls {
		if i := pastCallIndex(s.Guard, past.Item); i >= 0 {
			known.Calls = append(known.Calls, s.Guard.Calls[i])
		} else if past.Standing != event.Unknown {
			known.Calls = append(known.Calls, past)
		}
	}
	return known
}

func (s *State) applyReplacement(seq event.Seq, e *event.TurnsReplaced) rule {
	if s.Busy() || e.From < 2 || e.From > seq {
		return "turns are replaced from an earlier position on, while nothing is under way"
	}
	s.Replaced = s.Replaced.With(event.Span{From: e.From, To: seq})
	if s.Boundary.Ended >= e.From {
		s.Boundary = Boundary{} // Its summary tells of what was replaced. The context is folded from the start again.
	}
	return noneBroken
}

// Spans are parts of a log, in order and apart. They are never changed in place.
type Spans []event.Span

// Contains reports whether a position is in one of the spans.
func (spans Spans) Contains(seq event.Seq) bool {
	i := sort.Search(len(spans), func(i int) bool { return spans[i].To > seq })
	return i < len(spans) && spans[i].From <= seq
}

// With returns the spans and one that ends after them all, which takes in those that it overlaps.
func (spans Spans) With(last event.Span) Spans {
	kept := sort.Search(len(spans), func(i int) bool { return spans[i].To > last.From })
	if kept < len(spans) {
		last.From = min(last.From, spans[kept].From)
	}
	return append(slices.Clip(spans[:kept]), last)
}
