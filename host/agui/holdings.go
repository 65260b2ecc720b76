package agui

import (
	"math"
	"slices"
	"strings"

	"github.com/refold/refold/host"
)

// holdings says how many bytes a client has of each message, by the log's id for it. It also lists the client's calls.
type holdings map[host.ID]int

// The holdings that need no more events.
const (
	whole  = math.MaxInt - 1
	hidden = math.MaxInt // a message that the client does not have, and is not to be sent
)

func (h holdings) hasWhole(key host.ID) bool { return h[key] >= whole }

// compare reports whether the events of a run can follow on from a client's messages. They can if those
// end with the log's: with all of earlier, and then with some of current, so far as one stream could have come.
// If the log starts with those, so must the client.
func compare(client []*clientMessage, earlier, current []message, startsLog bool) (held holdings, agrees bool) {
	logged := slices.Concat(earlier, current)
	if len(logged) == 0 {
		return nil, len(client) == 0
	}
	held = holdings{}
	before := len(logged) // The client's next message must come before this one, unless its role lets it stand anywhere.
	for i, m := range slices.Backward(client) {
		at := placeOf(m, logged, before)
		if at < 0 || !held.add(m, logged[at]) {
			return nil, false
		}
		if m.role == roleUser || m.role == roleAssistant {
			before = at
		}
		if at == 0 {
			return held, (!startsLog || i == 0) && held.hasNoGap(logged, len(earlier))
		}
	}
	return nil, false
}

// placeOf returns the index in logged of a client's message, or -1.
func placeOf(m *clientMessage, logged []message, before int) int {
	if m.role == roleTool || m.role == roleReasoning {
		before = len(logged)
	}
	for i, candidate := range slices.Backward(logged[:before]) {
		if candidate.Role == m.role && (candidate.ID == m.ID() || candidate.lacksClientID()) {
			return i
		}
	}
	return -1
}

// lacksClientID reports whether the message is a prompt that was logged without its sender's id for it, as all were by 0.2.0.
func (m message) lacksClientID() bool { return m.Role == roleUser && m.ID == m.key.String() }

// add notes what a client has of a logged message. It returns false if that is not a part of it.
func (h holdings) add(m *clientMessage, logged message) bool {
	isStreamed := m.role == roleAssistant || m.role == roleReasoning
	// A page's own result may have been logged in other words.
	if isPagesResult := m.role == roleTool && logged.ID != logged.key.String(); isPagesResult || !m.isComparable() {
		h[logged.key] = whole
		return !isStreamed
	}
	body, err := m.body()
	switch {
	case err != nil:
		return false
	// A message's text is only added to, and this host may not have seen all of an open one's.
	case logged.isOpen():
		h[logged.key] = len(body.Text)
	case m.isCopyOf(logged.body):
		h[logged.key] = whole
	case isStreamed && strings.HasPrefix(logged.body.Text, body.Text):
		h[logged.key] = len(body.Text)
	default:
		return false
	}
	for i, call := range m.calls() {
		if i >= len(logged.ToolCalls) || call != logged.ToolCalls[i] && call != logged.ToolCalls[i].standIn() {
			return false
		}
		h[call.ID] = whole
	}
	return true
}

// hasNoGap reports whether all that the client lacks can be appended to what it has. The first
// required messages must be whole. It counts as whole those that a client can do without.
func (h holdings) hasNoGap(logged []message, required int) bool {
	hasLater := false
	for i, m := range slices.Backward(logged) {
		_, hasSome := h[m.key]
		isPassed := hasLater || i < required
		switch {
		case !hasSome && isPassed && (m.Role == roleReasoning || m.isFailure()):
			h[m.key] = whole
		case !h.lacksSomeOf(m):
		case m.Role == roleUser, i < required:
			return false
		case isPassed && !hasSome && m.Role != roleTool: // A client puts a result after its call, whenever it comes.
			return false
		}
		hasLater = hasLater || hasSome
	}
	return true
}

func (h holdings) lacksSomeOf(m message) bool {
	return !h.hasWhole(m.key) || slices.ContainsFunc(m.ToolCalls, func(call toolCall) bool { return !h.hasWhole(call.ID) })
}
