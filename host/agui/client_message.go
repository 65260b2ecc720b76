package agui

import (
	"encoding/json"
	"net/http"
	"unicode/utf8"

	"github.com/refold/refold/host"
)

// clientMessage is one of the messages at the end of a request. It is decoded only as far as it is used.
type clientMessage struct {
	*windowMessage
	text *byteRing

	decodedID string
	decoded   *host.Input
}

// ID returns the message's id, or "" if it has none that can be used.
func (m *clientMessage) ID() string {
	if m.decodedID == "" && !m.id.overflowed {
		_ = json.Unmarshal(m.id.data, &m.decodedID)
	}
	return m.decodedID
}

var errMessageTooLarge = refuse(http.StatusRequestEntityTooLarge, "a new message may have at most %d MiB", windowBytes>>20)

// body decodes the message's content.
func (m *clientMessage) body() (host.Input, error) {
	if m.decoded != nil {
		return *m.decoded, nil
	}
	if !m.text.holds(m.content) {
		return host.Input{}, errMessageTooLarge
	}
	spelled := m.text.copyOf(m.content)
	if !utf8.Valid(spelled) {
		return host.Input{}, badRequest("a message's content is not UTF-8 text")
	}
	body, err := parseContent(spelled)
	if err == nil {
		m.decoded = &body
	}
	return body, err
}

// maxComparedBytes is the largest old message that is decoded only to compare it with the log's.
const maxComparedBytes = 256 << 10

// isComparable reports whether it costs little to compare the message's content.
func (m *clientMessage) isComparable() bool {
	return m.decoded != nil || m.text.holds(m.content) && m.content.size() <= maxComparedBytes
}

// isCopyOf reports whether the message has a logged body, in any of the forms in which that is shown.
func (m *clientMessage) isCopyOf(logged host.Input) bool {
	body, err := m.body()
	return err == nil && (sameBody(body, logged) || sameBody(body, standInFor(logged)))
}

// calls returns an assistant message's calls.
func (m *clientMessage) calls() []toolCall { return member[[]toolCall](m, m.toolCalls) }

// member decodes one of a message's members. One that is absent or malformed is zero.
func member[T any](m *clientMessage, place span) (value T) {
	if place.size() > 0 && m.text.holds(place) {
		_ = json.Unmarshal(m.text.copyOf(place), &value)
	}
	return value
}
