package fold

import (
	"cmp"
	"slices"
	"strings"

	"github.com/refold/refold/eventlog/event"
)

// The guard remembers the calls that a later one might repeat by mistake. This file
// has what it holds, and guard_gate.go what that means for a new call.
//
// A guard is never changed in place, so copies of a state and child sessions can share one.

const (
	// MaxPastCalls is how many calls a guard holds before it guards a tool as a whole.
	MaxPastCalls = 128

	shownArgsBytes = 1 << 10
)

// UnknownCalls returns the calls whose outcome is unknown and unresolved, oldest first.
// Those that a child made for its parent's call are listed in the root session, where they are resolved.
func (s *State) UnknownCalls() (unknown []event.PastCall) {
	for _, past := range s.Guard.Calls {
		if past.Standing == event.Unknown && !s.madeForParent(past) {
			unknown = append(unknown, past)
		}
	}
	return unknown
}

func (s *State) madeForParent(past event.PastCall) bool {
	return s.Header.Call != event.ID{} && past.Turn == ChildTurnFor(s.Header.Call)
}

// isGuarded reports whether a second run of a call could double an effect that the guard answers for.
func isGuarded(call *event.Call) bool { return call.Effect != event.ReadOnly && !call.ByClient }

// actsOutside reports whether a call itself changes something outside the session. A child's effects are its own calls.
func actsOutside(call *event.Call) bool {
	return isGuarded(call) && call.Gate != event.Exempt && call.Child == "" && len(call.Questions) == 0
}

// newPastCall describes a call for the guard. If a person edited its arguments, modelArgs are the model's.
func newPastCall(item event.ID, call *event.Call, modelArgs event.JSON, standing event.Standing) event.PastCall {
	past := event.PastCall{Item: item, Tool: call.Tool, Args: event.Cut(string(call.Args), shownArgsBytes), Standing: standing}
	past.Signatures, past.SameEffect = signArgs(call.Args, call.SameEffect)
	for _, spelling := range []event.JSON{modelArgs, call.ReadAs} {
		if spelling != "" {
			signatures, _ := signArgs(spelling, call.SameEffect)
			past.Signatures = append(past.Signatures, signatures...)
		}
	}
	return past
}

// signArgs returns a signature for all arguments that equal args, however they are spelled, and
// another for all that agree in the members that sameEffect names. It returns sameEffect too,
// unless args has none of those members, and so does not say which effect it is for.
func signArgs(args event.JSON, sameEffect []string) ([]event.Signature, []string) {
	value := decodeCanonical(cmp.Or(args, "{}"))
	if value == nil {
		return []event.Signature{sign("arguments", []byte(args))}, nil
	}
	dropNullMembers(value)
	signatures := []event.Signature{sign("arguments", []byte(marshalJSON(value)))}
	if len(sameEffect) == 0 {
		return signatures, nil
	}
	named := membersNamed(value, sameEffect)
	signatures = append(signatures, sign("effect", []byte(marshalJSON(named))))
	if len(named) == 0 {
		return signatures, nil
	}
	return signatures, sameEffect
}

// membersNamed lists the members of a JSON object that have the given names, in any
// letter case, since a tool may read them so. Each is its name in lower case, and its value.
func membersNamed(object any, names []string) (named []string) {
	members, _ := object.(map[string]any)
	for key, value := range members {
		if slices.ContainsFunc(names, func(name string) bool { return strings.EqualFold(name, key) }) {
			named = append(named, strings.ToLower(key)+"="+string(marshalJSON(value)))
		}
	}
	slices.Sort(named)
	return named
}

func pastCallIndex(g event.Guard, item event.ID) int {
	return slices.IndexFunc(g.Calls, func(past event.PastCall) bool { return past.Item == item })
}

// withPastCall returns g with a call added, or put in the place of what g had for the same item.
func withPastCall(g event.Guard, past event.PastCall) event.Guard {
	if i := pastCallIndex(g, past.Item); i >= 0 {
		g.Calls = slices.Clone(g.Calls)
		g.Calls[i] = past
		return g
	}
	g.Calls = slices.Concat(g.Calls, []event.PastCall{past})
	for len(g.Calls) > MaxPastCalls {
		dropped := slices.MinFunc(g.Calls, func(a, b event.PastCall) int { return keepOrder[a.Standing] - keepOrder[b.Standing] })
		if dropped.Standing == event.Unknown {
			break
		}
		i := pastCallIndex(g, dropped.Item)
		g.Calls = slices.Delete(g.Calls, i, i+1)
		if !dropped.Waived && dropped.Standing != event.NotHappened && dropped.Standing != event.Errored {
			g = withWholeTool(g, dropped.Tool)
		}
	}
	if len(g.Calls) > MaxPastCalls && past.Standing == event.Unknown {
		// An unknown call stays until it is resolved. So that the guard stays small, the next one of this tool needs a person.
		return withWholeTool(g, past.Tool)
	}
	return g
}

// keepOrder says which calls a full guard drops first: the oldest of those with the lowest number.
var keepOrder = map[event.Standing]int{event.NotHappened: 0, event.Errored: 1, event.Happened: 2, event.Unseen: 2, event.Unknown: 3}

func withWholeTool(g event.Guard, tool string) event.Guard {
	if !slices.Contains(g.Tools, tool) {
		g.Tools = append(slices.Clip(g.Tools), tool)
	}
	return g
}

// withGuard returns g with all that more holds.
func withGuard(g, more event.Guard) event.Guard {
	for _, past := range more.Calls {
		g = withPastCall(g, past)
	}
	for _, tool := range more.Tools {
		g = withWholeTool(g, tool)
	}
	return g
}

// withoutErrors returns g as it is once another effect has happened, after which a call that failed may well succeed.
func withoutErrors(g event.Guard) event.Guard {
	isError := func(past event.PastCall) bool { return past.Standing == event.Errored }
	if slices.ContainsFunc(g.Calls, isError) {
		g.Calls = slices.DeleteFunc(slices.Clone(g.Calls), isError)
	}
	return g
}

// withoutArgs returns g with no text but that of unknown calls, which a person still needs in order to resolve them.
func withoutArgs(g event.Guard) event.Guard {
	g.Calls = slices.Clone(g.Calls)
	for i := range g.Calls {
		if g.Calls[i].Standing != event.Unknown {
			g.Calls[i].Args = ""
		}
	}
	return g
}

// waive returns g with no hold on the tool of a call. Its unknown calls stay listed.
func waive(g event.Guard, call *event.Call) event.Guard {
	g.Tools = slices.DeleteFunc(slices.Clone(g.Tools), func(tool string) bool { return isCallOf(call, tool) })
	g.Calls = slices.Clone(g.Calls)
	for i := range g.Calls {
		if isCallOf(call, g.Calls[i].Tool) {
			g.Calls[i].Waived = true
		}
	}
	return g
}

func isCallOf(call *event.Call, tool string) bool {
	return call.Tool == tool || slices.Contains(call.Formerly, tool)
}

func isEmpty(g event.Guard) bool { return len(g.Calls)+len(g.Tools) == 0 }

func guardSize(g event.Guard) int {
	size := (len(g.Calls) + len(g.Tools)) * entryOverhead
	for i := range g.Calls {
		size += len(g.Calls[i].Args)
	}
	return size
}
