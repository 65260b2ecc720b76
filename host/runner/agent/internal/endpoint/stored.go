package endpoint

import (
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/refold/refold/eventlog/event"
)

// Every request repeats the provider state of every reply. Decoding that and encoding it again would
// take several times as long as the rest of the request, so it is only split into members and copied.

// Verbatim is JSON text that a [Body] sends as it is.
type Verbatim string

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
		for name, value := range parsed.ForEach {
			members = append(members, Member{name.Str, Verbatim(value.Raw)})
		}
	}
	return members
}

// ObjectsIn splits each element of an array as [MembersOf] does. Anything else has none.
func ObjectsIn(array Verbatim) []Members {
	var objects []Members
	if parsed := gjson.Parse(string(array)); parsed.IsArray() {
		for _, element := range parsed.ForEach {
			objects = append(objects, MembersOf(Verbatim(element.Raw)))
		}
	}
	return objects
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

// RecordedParts returns the parts of a reply whose provider state lists them all. A part is
// a call if its type is callType, and textOf returns what it says to the user.
//
// It returns nil if the parts no longer stand for the message, and so cannot be sent back.
// That is so if the calls were never recorded, as when one of them gave the turn's final answer.
func RecordedParts(message event.Message, callType string, textOf func(Members) string) []Members {
	parts := ObjectsIn(StateOf(message))
	var text strings.Builder
	calls := 0
	for _, part := range parts {
		if len(message.Results) == 0 {
			text.WriteString(textOf(part))
		}
		if part.Text("type") == callType {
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
