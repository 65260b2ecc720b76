package msp

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"

	jsonv2 "github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	fastjson "github.com/go-json-experiment/json/v1"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
)

// params is a method's decoded parameters. It is also a commandParams, a queryParams or a *leaveParams.
type params interface {
	// target checks the ids that the request must have, and returns the session it is about, if any, and its commandId.
	target() (session host.ID, command wireID, err error)
}

// commandParams become a command of the host, which never blocks.
type commandParams interface {
	command(c *conn) (host.Command, error)
	result(base commandResult, ack host.Ack) any
}

// queryParams are answered by work that may block: a read or an open.
type queryParams interface {
	run(ctx context.Context, r *request) (any, error)
}

func decodeParams(raw json.RawMessage, into any) error {
	if raw == nil {
		return nil
	}
	err := fastjson.Unmarshal(raw, into)
	if wrong, ok := errors.AsType[*fastjson.UnmarshalTypeError](err); ok {
		return invalidParams("params.%s cannot be a JSON %.40s", wrong.Field, wrong.Value)
	}
	if err != nil {
		return invalidParams("%v", err)
	}
	return nil
}

// wireID is a UUID as the client spelled it. Null is the same as absent.
type wireID struct {
	host.ID
	text string
}

func (i *wireID) UnmarshalJSON(data []byte) (err error) {
	if string(data) == "null" {
		return nil
	}
	// Nearly every id is a plain string, which is much faster to cut out than to decode.
	text, quoted := bytes.CutPrefix(data, []byte(`"`))
	i.text = string(bytes.TrimSuffix(text, []byte(`"`)))
	if quoted && bytes.ContainsRune(text, '\\') {
		_ = json.Unmarshal(data, &i.text)
	}
	i.ID, err = event.ParseID(i.text)
	return err
}

func (i *wireID) require(name string) error {
	if i.text == "" {
		return invalidParams("params.%s is required", name)
	}
	return nil
}

// queryTarget is embedded by the parameters of every query that names a session.
type queryTarget struct {
	Session wireID `json:"sessionId"`
}

func (p *queryTarget) target() (host.ID, wireID, error) {
	return p.Session.ID, wireID{}, p.Session.require("sessionId")
}

// commandTarget is embedded by the parameters of every command.
type commandTarget struct {
	Session wireID `json:"sessionId"`
	Command wireID `json:"commandId"`
}

func (p *commandTarget) target() (host.ID, wireID, error) {
	return p.Session.ID, p.Command, cmp.Or(p.Command.require("commandId"), p.Session.require("sessionId"))
}

// valueOr returns a member's value, or fallback if the member is absent or null.
func valueOr[T any](member *T, fallback T) T {
	if member == nil {
		return fallback
	}
	return *member
}

// optional is a member for which null is not the same as absent.
type optional[T any] struct {
	value  T
	stated bool
	null   bool
}

// UnmarshalJSONFrom goes on with the caller's decoder, so that an error names the member.
func (o *optional[T]) UnmarshalJSONFrom(decoder *jsontext.Decoder) error {
	o.stated = true
	o.null = decoder.PeekKind() == 'n'
	return jsonv2.UnmarshalDecode(decoder, &o.value)
}

func (o *optional[T]) refuseNull(name string) error {
	if o.null {
		return invalidParams("params.%s cannot be null: leave it out", name)
	}
	return nil
}
