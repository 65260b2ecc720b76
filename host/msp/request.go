package msp

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
)

// request is a call that must be answered exactly once.
type request struct {
	conn *conn
	id   json.RawMessage
	size int

	// What it names, for errors.
	session host.ID
	command string

	slot chan<- []byte // if the answer's place in the queue is reserved
}

func errorFrame(id json.RawMessage, failure *rpcError) []byte {
	if id == nil {
		id = json.RawMessage("null")
	}
	return outgoing{ID: id, Error: failure}.encode()
}

func (r *request) frame(result any) []byte { return outgoing{ID: r.id, Result: result}.encode() }

// answer sends err, or else result, which may be a frame already.
func (r *request) answer(result any, err error) {
	frame, encoded := result.(encodedFrame)
	if err == nil && !encoded {
		frame = r.frame(result)
	}
	if err == nil && len(frame) > maxFrameBytes {
		err = newError(kindInternal, "the answer does not fit in a frame").with(errorData{LimitBytes: maxFrameBytes})
	}
	if err != nil {
		frame = errorFrame(r.id, onWire(err, r.session, r.command))
	}
	c := r.conn
	if r.slot != nil {
		c.out.fill(r.slot, frame)
	} else {
		c.out.reply(frame)
	}
	c.mu.Lock()
	c.unanswered, c.unansweredLen = c.unanswered-1, c.unansweredLen-r.size
	c.mu.Unlock()
	c.answering.Done()
}

// encodedFrame is a result that had to be encoded to learn whether it fits.
type encodedFrame []byte

// params is a method's decoded parameters. It is also a commandParams or a queryParams.
type params interface {
	// target checks the ids that the request must have, and returns the session it is about, if any, and its commandId.
	target() (session host.ID, command id, err error)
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

type method struct {
	params func() params
	stored bool // an ephemeral host does not have it
}

func serves[P any, Pointer interface {
	*P
	params
}](stored bool) method {
	return method{func() params { return Pointer(new(P)) }, stored}
}

const always, durableOnly = false, true

var methods = map[string]method{
	"session/start":               serves[startParams](always),
	"session/resume":              serves[resumeParams](durableOnly),
	"session/fork":                serves[forkParams](durableOnly),
	"session/read":                serves[readParams](durableOnly),
	"session/list":                serves[listParams](always),
	"session/rename":              serves[renameParams](durableOnly),
	"session/compact":             serves[compactParams](always),
	"session/setModel":            serves[setModelParams](always),
	"session/setReasoningEffort":  serves[setEffortParams](always),
	"session/setApprovalMode":     serves[setModeParams](always),
	"session/setRlmConfigIfUnset": serves[setRlmParams](always),
	"turn/start":                  serves[turnStartParams](always),
	"turn/steer":                  serves[steerParams](always),
	"turn/interrupt":              serves[interruptParams](always),
	"turn/cancel":                 serves[cancelParams](always),
	"turn/unqueue":                serves[unqueueParams](always),
	"approval/decide":             serves[decideParams](always),
	"approval/listPending":        serves[listPendingParams](always),
	"userInput/answer":            serves[answerParams](always),
	"userInput/cancel":            serves[declineParams](always),
	"view/page":                   serves[pageParams](always),
	"view/subscribe":              serves[subscribeParams](always),
	"view/unsubscribe":            serves[unsubscribeParams](always),
	"item/readOutput":             serves[readOutputParams](always),
	"model/list":                  serves[modelListParams](always),
}

func (c *conn) dispatch(r *request, m message) {
	if m.Method == "initialize" {
		r.answer(c.initialize(m.Params))
		return
	}
	p, err := c.decode(m)
	var command id
	if err == nil {
		r.session, command, err = p.target()
	}
	if r.command = command.text; err != nil {
		r.answer(nil, err)
	} else if query, ok := p.(queryParams); ok {
		c.inLane(r.session, func(ctx context.Context) { r.query(ctx, query) })
	} else {
		c.submit(r, command.ID, p.(commandParams))
	}
}

// remote is a result that another server must be asked for. It holds up neither its lane nor, for long, a drain.
type remote func(context.Context) any

func (r *request) query(ctx context.Context, query queryParams) {
	result, err := query.run(ctx, r)
	if ask, ok := result.(remote); ok {
		go func() { r.answer(ask(r.conn.patience), nil) }()
	} else {
		r.answer(result, err)
	}
}

func (c *conn) decode(m message) (params, error) {
	method, known := methods[m.Method]
	switch {
	case c.phase != ready:
		return nil, newError(kindNotInitialized, "send initialize, and then initialized, first")
	case !known:
		return nil, newError(kindMethodNotFound, "this host has no method %.100q", m.Method)
	case method.stored && !c.host.Durable():
		return nil, newError(kindMethodNotFound, "an ephemeral host has no %s: start one without --no-session-log", m.Method)
	}
	p := method.params()
	return p, decodeParams(m.Params, p)
}

func decodeParams(raw json.RawMessage, into any) error {
	if raw == nil {
		return nil
	}
	err := json.Unmarshal(raw, into)
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return invalidParams("params.%s cannot be a JSON %.40s", wrong.Field, wrong.Value)
	}
	if err != nil {
		return invalidParams("%v", err)
	}
	return nil
}

func (c *conn) submit(r *request, id host.ID, p commandParams) {
	command, err := p.command(c)
	if err != nil {
		r.answer(nil, err)
		return
	}
	c.inOrder(r.session, func() {
		session, err := c.host.Session(context.Background(), r.session)
		if err != nil {
			r.answer(nil, err)
			return
		}
		session.Enqueue(id, command, func(ack host.Ack, err error) {
			r.answer(p.result(commandResult{r.command, event.Accepted}, ack), err)
		})
	})
}

// id is a UUID as the client spelled it. Null is the same as absent.
type id struct {
	host.ID
	text string
}

func (i *id) UnmarshalJSON(data []byte) (err error) {
	if string(data) == "null" {
		return nil
	}
	text, plain := bytes.CutPrefix(data, []byte(`"`))
	if i.text = string(bytes.TrimSuffix(text, []byte(`"`))); plain && len(i.text) != 36 {
		_ = json.Unmarshal(data, &i.text)
	}
	i.ID, err = event.ParseID(i.text)
	return err
}

func (i *id) require(name string) error {
	if i.text == "" {
		return invalidParams("params.%s is required", name)
	}
	return nil
}

// aboutSession is the parameters of every query that names a session.
type aboutSession struct {
	Session id `json:"sessionId"`
}

func (p *aboutSession) target() (host.ID, id, error) {
	return p.Session.ID, id{}, p.Session.require("sessionId")
}

// toSession is the parameters of every command.
type toSession struct {
	Session id `json:"sessionId"`
	Command id `json:"commandId"`
}

func (p *toSession) target() (host.ID, id, error) {
	return p.Session.ID, p.Command, cmp.Or(p.Command.require("commandId"), p.Session.require("sessionId"))
}

// view returns the session that a query names, loaded or not. To an ephemeral host a stored one does not exist.
func (r *request) view(ctx context.Context) (*host.View, error) {
	if h := r.conn.host; h.Durable() {
		return h.Read(ctx, r.session)
	}
	session, err := r.conn.host.Session(ctx, r.session)
	if err != nil {
		return nil, err
	}
	return session.View(ctx)
}
