package endpoint

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"

	jsonv2 "github.com/go-json-experiment/json"
	"github.com/tidwall/gjson"

	"github.com/refold/refold/eventlog/event"
)

// Every request repeats the provider state of every reply. Decoding that and encoding it again would
// take several times as long as the rest of the request, so it is copied, and split only where a member must change.

// Verbatim is JSON text that a [Body] sends as it is.
type Verbatim string

// Get returns a member of an object, or else "". It reads no further than that member.
func (v Verbatim) Get(name string) Verbatim { return Verbatim(gjson.Get(string(v), name).Raw) }

// Text returns a member of an object if that is a string, or else "".
func (v Verbatim) Text(name string) string { return gjson.Get(string(v), name).Str }

// List is an array of a [Body] whose elements may be [Verbatim] or [Members].
type List []any

// Members is an object of a [Body] whose values may be [Verbatim], [List] or [Members].
type Members []Member

// Member is one of [Members].
type Member struct {
	Name  string
	Value any
}

// MembersOf splits an object into [Verbatim] members. Anything else has none.
func MembersOf(object Verbatim) Members {
	if object == "" {
		return nil
	}
	const usualMembers = 6
	members := make(Members, 0, usualMembers)
	if parsed := gjson.Parse(string(object)); parsed.IsObject() {
		for name, value := range parsed.ForEachRaw {
			members = append(members, Member{name, Verbatim(value)})
		}
	}
	return members
}

// Part is an object in a list of content, such as a text, a thought or a call.
type Part struct {
	Type string
	Verbatim
}

// PartsIn returns the objects in an array. Anything else has none.
func PartsIn(array Verbatim) []Part {
	var parts []Part
	if parsed := gjson.Parse(string(array)); parsed.IsArray() {
		for _, element := range parsed.ForEachRaw {
			if strings.HasPrefix(element, "{") {
				parts = append(parts, Part{Verbatim(element).Text("type"), Verbatim(element)})
			}
		}
	}
	return parts
}

// Get returns a member that is [Verbatim], or else "".
func (m Members) Get(name string) Verbatim {
	for _, member := range m {
		if value, ok := member.Value.(Verbatim); ok && member.Name == name {
			return value
		}
	}
	return ""
}

// Text returns a member that is a [Verbatim] string, or else "".
func (m Members) Text(name string) string { return gjson.Parse(string(m.Get(name))).Str }

// Set adds a member, in the place of any with that name.
func (m *Members) Set(name string, value any) {
	*m = append(slices.DeleteFunc(*m, func(member Member) bool { return member.Name == name }), Member{name, value})
}

// StateOf returns a message's provider state, or "". An imported session's may have any form.
func StateOf(message event.Message) Verbatim {
	if message.State == nil {
		return ""
	}
	return Verbatim(message.State.Data)
}

// StateOfParts returns the provider state that lists the parts of a reply. Each
// part's type comes first, so that a request finds it without reading the rest.
func StateOfParts(parts []Object) (json.RawMessage, error) {
	type typeFirst struct {
		Type   json.RawMessage `json:"type,omitzero"`
		Others Object          `json:",embed"`
	}
	ordered := make([]typeFirst, len(parts))
	for i, part := range parts {
		ordered[i] = typeFirst{part["type"], maps.Clone(part)}
		delete(ordered[i].Others, "type")
	}
	return jsonv2.Marshal(ordered, lenient, jsonv2.Deterministic(true))
}

// RecordedParts returns the parts of a reply whose provider state lists them all. A part is
// a call if its type is callType, and textOf returns what it says to the user.
//
// It returns nil if the parts no longer stand for the message, and so cannot be sent back.
// That is so if the calls were never recorded, as when one of them gave the turn's final answer.
func RecordedParts(message event.Message, callType string, textOf func(Part) string) []Part {
	parts := PartsIn(StateOf(message))
	var text strings.Builder
	calls := 0
	for _, part := range parts {
		if len(message.Results) == 0 {
			text.WriteString(textOf(part))
		}
		if part.Type == callType {
			calls++
		}
	}
	if calls != len(message.Results) || calls == 0 && !isSameText(text.String(), message.Text) {
		return nil
	}
	return parts
}

// isSameText disregards white space, since the log puts a blank line between the messages of one reply.
func isSameText(a, b string) bool {
	return a == b || strings.Join(strings.Fields(a), "") == strings.Join(strings.Fields(b), "")
}
