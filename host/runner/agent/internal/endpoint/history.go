package endpoint

import (
	"encoding/json"
	"fmt"
	"strings"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host/runner/agent"
	"github.com/refold/refold/host/runner/agent/internal/lazyregexp"
)

// History returns the request's messages. If it offers no tools, earlier calls
// and their results are told in words: some servers would refuse them, and a
// chat template without tools would leave them out.
func History(request *agent.Request) []event.Message {
	if len(request.Tools) > 0 {
		return request.Messages
	}
	var history []event.Message
	for _, message := range request.Messages {
		if len(message.Results) == 0 {
			history = append(history, message)
			continue
		}
		calls, results := []string{message.Text}, []string{}
		var images []event.Image
		for _, result := range message.Results {
			calls = append(calls, fmt.Sprintf("[Called %s with %s]", result.Call.Tool, result.Call.Args))
			results = append(results, fmt.Sprintf("[Result of %s]\n%s", result.Call.Tool, result.Output))
			images = append(images, result.Images...)
		}
		history = append(history,
			event.Message{Role: event.Assistant, Text: strings.TrimSpace(strings.Join(calls, "\n"))},
			event.Message{Role: event.User, Text: strings.Join(results, "\n\n"), Images: images})
	}
	return history
}

// CallIDs gives each call in a request an id of its own. Servers omit ids,
// repeat them from one reply to the next, and refuse each other's.
type CallIDs map[string]bool

// Claim returns id if it is valid and unused. Otherwise it returns nine letters
// and digits, which suit every server and depend only on the earlier calls.
func (used CallIDs) Claim(id string, valid *lazyregexp.Regexp) string {
	if !valid.MatchString(id) {
		id = ""
	}
	for n := len(used); id == "" || used[id]; n++ {
		id = fmt.Sprintf("c%08d", n)
	}
	used[id] = true
	return id
}

// Object is a JSON object whose members are kept as they were written.
type Object map[string]json.RawMessage

// Text returns a member that is a string, or else "".
func (o Object) Text(member string) string {
	var text string
	_ = json.Unmarshal(o[member], &text)
	return text
}

// SetText sets a member to a string.
func (o Object) SetText(member, text string) {
	o[member], _ = json.Marshal(text) // a string always encodes
}
