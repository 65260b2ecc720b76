package chat

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"
)

// callDelta is a fragment of a tool call. A missing index reads as 0, which is
// also what some servers give every call.
type callDelta struct {
	Index    int    `json:"index"`
	ID       string `json:"id"`
	Function struct {
		Name      string       `json:"name"`
		Arguments argumentText `json:"arguments"`
	} `json:"function"`
}

// argumentText is JSON text, which most servers send in a string and a few as itself.
type argumentText string

func (a *argumentText) UnmarshalJSON(data []byte) error {
	if json.Unmarshal(data, (*string)(a)) != nil {
		*a = argumentText(data)
	}
	return nil
}

type draftCall struct {
	index    int
	id, name string
	args     []byte
}

// draftCalls puts fragments together. Neither an index nor an id can be trusted
// to tell calls apart, since servers omit and repeat both.
type draftCalls []*draftCall

func (calls *draftCalls) add(d callDelta) {
	call := calls.latest(d)
	if call == nil || call.isFollowedBy(d) {
		call = &draftCall{index: d.Index}
		*calls = append(*calls, call)
	}
	call.id, call.name = cmp.Or(call.id, d.ID), cmp.Or(call.name, d.Function.Name)
	call.args = append(call.args, d.Function.Arguments...)
}

// latest returns the last call at d's index, preferring one with d's id.
func (calls draftCalls) latest(d callDelta) *draftCall {
	var last *draftCall
	for _, call := range slices.Backward(calls) {
		if call.index != d.Index {
			continue
		}
		if d.ID == "" || d.ID == call.id {
			return call
		}
		last = cmp.Or(last, call)
	}
	return last
}

// isFollowedBy reports whether d begins another call instead of continuing c.
func (c *draftCall) isFollowedBy(d callDelta) bool {
	switch name := d.Function.Name; {
	case name == "" || c.name == "":
		return false
	case name != c.name, d.ID != "" && c.id != "" && d.ID != c.id:
		return true
	default:
		return strings.HasPrefix(string(d.Function.Arguments), "{") && json.Valid(c.args)
	}
}
