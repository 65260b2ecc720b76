package fold

import (
	"fmt"
	"slices"

	"github.com/refold/refold/eventlog/event"
)

// guardedApprovalTimeout is the longest that the guard waits for a person.
const guardedApprovalTimeout = 24 * event.Hour

// risk is how likely a call is to repeat the effect of a past one. A greater one is more so.
type risk uint8

const (
	noRisk        risk = iota
	repeatsError       // it equals a call that returned an error
	mayReword          // its tool has a past call with other arguments, whose effect may be the same
	repeats            // it equals a call that had its effect, or may have
	repeatsAtOnce      // it equals an unknown call of the same turn
)

// repeat is the past call that a new one is most likely to repeat.
type repeat struct {
	risk    risk
	earlier event.PastCall
}

// findRepeat checks a call against the session's guard and those of its ancestors.
func (s *State) findRepeat(call *event.Call, env Env) (found repeat) {
	if !isGuarded(call) || isEmpty(s.Guard) && len(env.Ancestors.Guards) == 0 {
		return found
	}
	var described *event.PastCall // made only if the tool has a past call, since that parses the arguments
	guards := append([]event.Guard{s.Guard}, env.Ancestors.Guards...)
	for level, guard := range guards {
		for _, past := range guard.Calls {
			// A call is resolved nearest the root, so what is known of it there counts.
			knownAbove := func(above event.Guard) bool { return pastCallIndex(above, past.Item) >= 0 }
			if past.Waived || !isCallOf(call, past.Tool) || slices.ContainsFunc(guards[level+1:], knownAbove) {
				continue
			}
			cameBeforeTask := level > 0 && !past.Untold && s.runsParentsCall()
			if past.Standing == event.Errored && cameBeforeTask && !isEmpty(s.Done) {
				continue // This child has had another effect since.
			}
			if described == nil {
				described = new(newPastCall(event.ID{}, call, "", event.Unknown))
			}
			if r := riskOf(*described, past, guard.Turn); r >= found.risk {
				found = repeat{r, past}
			}
		}
		if found.risk < repeats && slices.ContainsFunc(guard.Tools, func(tool string) bool { return isCallOf(call, tool) }) {
			found = repeat{repeats, event.PastCall{Tool: call.Tool, Standing: event.Unknown}}
		}
	}
	if found.risk < repeats && s.allowsAll(env) {
		return repeat{}
	}
	return found
}

// riskOf compares a new call with a past one of the same tool, in a guard whose latest turn is given.
func riskOf(call, past event.PastCall, turn event.ID) risk {
	equal := slices.ContainsFunc(call.Signatures, func(s event.Signature) bool { return slices.Contains(past.Signatures, s) })
	unrelated := len(call.SameEffect) > 0 && slices.Equal(call.SameEffect, past.SameEffect)
	switch {
	case past.Standing == event.NotHappened:
		return noRisk
	case equal && past.Standing == event.Errored:
		return repeatsError
	case equal && past.Standing == event.Unknown && past.Turn == turn:
		return repeatsAtOnce
	case equal:
		return repeats
	case !unrelated && (past.Standing == event.Unknown || past.Standing == event.Unseen || past.Standing == event.Happened && past.Untold):
		return mayReword
	}
	return noRisk
}

func (s *State) allowsAll(env Env) bool {
	isNarrower := func(mode event.Mode) bool { return mode != event.AllowAll }
	return s.Header.Mode.Mode == event.AllowAll && !slices.ContainsFunc(env.Ancestors.Modes, isNarrower)
}

// modeForbidsAsking reports whether the session or an ancestor is in the mode that asks nobody.
func (s *State) modeForbidsAsking(env Env) bool {
	return s.Header.Mode.Mode == event.DenyUnmatched || slices.Contains(env.Ancestors.Modes, event.DenyUnmatched)
}

// holds reports whether the guard keeps the call from running: there is a risk, and no person has accepted that very one.
func (r repeat) holds(call *OpenCall) bool {
	if r.risk == noRisk || r.risk == repeatsAtOnce || call.Warned == nil {
		return r.risk != noRisk
	}
	accepted := call.Warned.Earlier
	return accepted.Item != r.earlier.Item || accepted.Standing != r.earlier.Standing
}

// holdRepeat refuses or asks about a call that the guard holds.
func (t *tx) holdRepeat(call *OpenCall, r repeat) {
	switch {
	case r.risk == repeatsAtOnce:
		t.refuse(call, event.Failed, "an equal call's outcome is unknown", repeatRefused)
	case t.env.Unattended || t.modeForbidsAsking(t.env):
		t.refuse(call, event.Rejected, "it may repeat an earlier call", fmt.Sprintf(repeatDeclined, r.describe()))
	default:
		t.askApproval(call, &event.Warning{Earlier: r.earlier, Text: r.describe()})
	}
}

// What the model is told of a call that the guard refused.
const (
	repeatRefused = "This call did not run, because an equal call of this turn was cut short. The outcome of that one is unknown, " +
		"and it may have had its effect. Check what happened, or tell the user."
	repeatDeclined = "This call did not run, because it needs a person's approval and nobody can be asked. %s Check what happened, or tell the user."
)

// describe says why the guard holds a call, to a person or to the model.
func (r repeat) describe() string {
	if r.earlier.Item == (event.ID{}) {
		return fmt.Sprintf("This may repeat an effect: %s has too many earlier calls in doubt to compare it with each.", r.earlier.Tool)
	}
	return "This may repeat an effect: the earlier call " + describePastCall(r.earlier) + "."
}

var standingInWords = map[event.Standing]string{
	event.Unknown:     "may or may not have happened, since its outcome is unknown",
	event.Happened:    "did happen",
	event.Unseen:      "did happen",
	event.NotHappened: "did not happen",
	event.Errored:     "returned an error, which does not prove that it had no effect",
}

func describePastCall(past event.PastCall) string {
	if past.Args == "" {
		return past.Tool + " " + standingInWords[past.Standing]
	}
	return past.Tool + " " + past.Args + " " + standingInWords[past.Standing]
}
