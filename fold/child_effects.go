package fold

import (
	"fmt"
	"slices"
	"strings"

	"github.com/refold/refold/eventlog/event"
)

// ChildEffects is what a child has done for its parent's call.
type ChildEffects struct{ Guard, Done event.Guard }

// ChildEffects returns what the session reports to its parent. Later events do not change it.
func (s *State) ChildEffects() ChildEffects { return ChildEffects{s.Guard, s.Done} }

// ReadyToReport reports whether a child's [State.ChildEffects] are final: its turn for the
// parent's call is neither running nor queued, and its own stopped children have reported.
func (s *State) ReadyToReport() bool {
	return !s.runsParentsCall() && s.queueIndex(ChildTurnFor(s.Header.Call)) < 0 && !s.awaitsStoppedChild()
}

// ChildProgressed reports the effects of a child that is still working. Its unknown
// calls are then listed in the parent, and bind the children that run beside it.
type ChildProgressed struct{ Effects ChildEffects }

func (r ChildProgressed) record(t *tx, work Work) {
	if work.Kind != FollowChild {
		return
	}
	if news := t.newToGuard(withoutErrors(r.Effects.Guard), t.Guard.Turn); !isEmpty(news) {
		t.emit(&event.EffectsGuarded{Guard: news})
	}
}

const childStopped = "A child session was stopped after these calls."

// ChildFinished reports a child that is [State.ReadyToReport]. For a [CollectChild], only Effects count.
type ChildFinished struct {
	Ended   event.TurnEnded
	Answer  string // its last message
	Effects ChildEffects
}

func (r ChildFinished) record(t *tx, work Work) {
	all := withGuard(r.Effects.Guard, r.Effects.Done)
	switch {
	case work.Kind == CollectChild:
		_, turn := t.CallOf(work)
		t.emit(&event.EffectsGuarded{Item: work.ID, Guard: t.newToGuard(all, turn), Note: listEffects(childStopped, all)})
	case work.Kind != FollowChild:
	case r.Ended.Terminal == event.Completed:
		t.guardChild(work.ID, r.Effects.Guard, r.Effects.Done)
		text := withParagraph(r.Answer, listEffects("Note these calls of the child session.", r.Effects.Guard))
		t.endWithAnswer(t.Turn.Call(work.ID).Item, event.Input{Text: text}, false)
	default:
		t.guardChild(work.ID, all, event.Guard{})
		text := withParagraph(describeChildEnd(r.Ended), listEffects("It had made these calls.", all))
		t.endWithAnswer(t.Turn.Call(work.ID).Item, event.Input{Text: text}, true)
	}
}

// guardChild logs the last report of a running call's child, unless there is nothing new in it.
func (t *tx) guardChild(item event.ID, guard, done event.Guard) {
	done.Turn = event.ID{}
	if news := t.newToGuard(guard, t.Guard.Turn); !isEmpty(news) || !isEmpty(done) {
		t.emit(&event.EffectsGuarded{Item: item, Guard: news, Done: done})
	}
}

// ChildLost reports that a child which once existed is missing or damaged. Nobody can say what it did, so its call's outcome is unknown.
type ChildLost struct {
	Reason string
	// Effects are those that are known all the same, of a stopped child that can be read and cannot be loaded.
	Effects ChildEffects
}

func (r ChildLost) record(t *tx, work Work) {
	switch work.Kind {
	case FollowChild:
		t.endUnknown(t.Turn.Call(work.ID).Item, "The child session of this call cannot be read: "+r.Reason)
	case CollectChild:
		call, turn := t.CallOf(work)
		if known := withGuard(r.Effects.Guard, r.Effects.Done); !isEmpty(known) {
			t.emit(&event.EffectsGuarded{Guard: t.newToGuard(known, turn), Note: listEffects(childStopped, known)})
		}
		t.emit(&event.ChildLost{Item: work.ID, Turn: turn, Call: call})
	}
}

func (u UnsettledCall) asUnknown() event.PastCall {
	past := newPastCall(u.Item, &u.Call, "", event.Unknown)
	past.Turn = u.Turn
	return past
}

// endChildUnreported fails a call whose child has not finished. The child is stopped, and its effects are collected.
func (t *tx) endChildUnreported(call *OpenCall, cause string) {
	t.endItem(t.stoppedItem(call), event.Failed, Clean(cause, MaxNameBytes), t.fitResult(cause))
}

// newToGuard returns what the session's guard lacks of another, as made for the given turn.
// What it has stays as it is, since a person may have resolved that here.
func (s *State) newToGuard(other event.Guard, turn event.ID) (news event.Guard) {
	for _, past := range other.Calls {
		if pastCallIndex(s.Guard, past.Item) < 0 {
			past.Turn, past.Untold = turn, past.Standing == event.Happened || past.Standing == event.Errored
			news.Calls = append(news.Calls, past)
		}
	}
	for _, tool := range other.Tools {
		if !slices.Contains(s.Guard.Tools, tool) {
			news.Tools = append(news.Tools, tool)
		}
	}
	return news
}

// effectsShownBy returns the effects that an event shows, as calls that the model no longer sees. It is for turns that are to be replaced.
func effectsShownBy(e event.Event) event.Guard {
	switch e := e.(type) {
	case *event.ItemEnded:
		if e.Call != nil && e.Status == event.Completed && actsOutside(e.Call) {
			return event.Guard{Calls: []event.PastCall{newPastCall(e.ID, e.Call, "", event.Unseen)}}
		}
	case *event.EffectsGuarded:
		return e.Done
	}
	return event.Guard{}
}

// listEffects tells the model of the calls in a guard that had an effect, or may have. If there are none, it returns "".
func listEffects(preface string, g event.Guard) string {
	var list strings.Builder
	for _, past := range g.Calls {
		if past.Standing != event.NotHappened && past.Standing != event.Errored {
			fmt.Fprintf(&list, "\n- %s", describePastCall(past))
		}
	}
	for _, tool := range g.Tools {
		fmt.Fprintf(&list, "\n- more calls of %s than can be listed", tool)
	}
	if list.Len() == 0 {
		return ""
	}
	return preface + " Do not repeat them." + Clean(list.String(), MaxNoteBytes)
}

func withParagraph(text, paragraph string) string {
	if paragraph == "" {
		return text
	}
	return text + "\n\n" + paragraph
}

// ChildResolved passes on to a parent what became of one of its child's calls.
type ChildResolved event.CallResolved

// ID returns the id to submit it under.
func (c ChildResolved) ID() event.ID {
	return event.Derive(c.Call.Item, "child's "+string(c.Call.Standing))
}

// Method implements [Command].
func (ChildResolved) Method() event.Method  { return "call/resolveFromChild" }
func (c ChildResolved) payload() []byte     { return encode(c) }
func (ChildResolved) freesRoom(*State) bool { return true }

func (c ChildResolved) validate() error {
	if c.Call.Standing != event.Happened && c.Call.Standing != event.NotHappened || !c.Resolver.Valid() {
		return &InvalidError{"a child's resolution", "must say whether the call happened, and who found that out"}
	}
	return checkID("the call", c.Call.Item)
}

// decide takes the call in even if the child has yet to report it, so that an older report cannot make it unknown again.
func (c ChildResolved) decide(t *tx, _ event.ID) event.CommandSettled {
	past := c.Call
	past.Standing, past.Turn = event.Unknown, t.Guard.Turn
	if i := pastCallIndex(t.Guard, past.Item); i >= 0 {
		past = t.Guard.Calls[i]
	}
	if past.Standing == c.Call.Standing || past.Standing == event.Happened {
		return event.CommandSettled{Outcome: event.Noop, Subject: past.Item}
	}
	t.resolve(past, c.Call.Standing, event.CallResolved(c))
	return event.CommandSettled{Outcome: event.Accepted, Subject: past.Item}
}
