// Package relay is the wire format in which one host asks another about a session that the other
// has loaded. Every request is safe to repeat, so neither host remembers anything about the other.
package relay

import (
	"github.com/refold/refold/eventlog/codec"
	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
)

// Request is what one host asks of another. One of Command, Close, Erase and Text is set.
type Request struct {
	Command *Command `json:"command"`
	Close   bool     `json:"close"`
	// Erase has the host fence the session and drop it.
	Erase bool `json:"erase"`
	// Text asks for what has been streamed into open messages, past each offset. They may be of any of the host's sessions.
	Text []Text `json:"text"`

	// Sender goes with Command and Close. A host of 0.2.0 neither sends one nor accepts one.
	Sender *Sender `json:"sender"`
}

// Answer answers a [Request].
type Answer struct {
	Result Result `json:"result"`
	Text   []Text `json:"text"`
	// Released says that the host has let the session go, since its next turn is not that host's to run.
	Released bool `json:"released"`
}

// Text is the text of an open message from a byte offset on.
type Text struct {
	Session event.ID       `json:"session"` // zero for the session that the request was sent to
	Item    event.ID       `json:"item"`
	Type    event.ItemType `json:"type"`
	Offset  int            `json:"offset"`
	Text    string         `json:"text"`
}

// ErrNewerRequest reports a request that the host which has the session is too old to understand. Nothing was recorded.
var ErrNewerRequest = &fold.InvalidError{
	Field: "the command", Problem: "is not known to the host that has the session: retry when that host has been upgraded",
}

// DecodeRequest refuses a field that this release does not know, since dropping it would change the request.
func DecodeRequest(data []byte) (request Request, err error) {
	if codec.UnmarshalStrict(data, &request) != nil {
		return Request{}, ErrNewerRequest
	}
	return request, nil
}

// Sender is a [fold.Sender] on the wire.
type Sender struct {
	HasRunner bool       `json:"hasRunner"`
	Continues bool       `json:"continues"`
	Pool      string     `json:"pool"`
	Adopts    []string   `json:"adopts"`
	Ceiling   event.Mode `json:"ceiling"`
	Facts     fold.Pins  `json:"facts"`
}

// EncodeSender prepares a sender for another host.
func EncodeSender(s *fold.Sender) *Sender {
	return &Sender{s.HasRunner, s.Continues, s.Pool, s.Adopts, s.Ceiling, listFacts(s.Plugins)}
}

// Decode returns what [EncodeSender] was given.
func (s *Sender) Decode() *fold.Sender {
	return &fold.Sender{
		HasRunner: s.HasRunner, Continues: s.Continues, Pool: s.Pool, Adopts: s.Adopts, Ceiling: s.Ceiling, Plugins: groupFacts(s.Facts),
	}
}
