package msp

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
	"github.com/refold/refold/host/internal/backlog"
)

// request is a call that must be answered exactly once.
type request struct {
	conn *conn
	id   json.RawMessage
	size int

	// What it names, for errors.
	session host.ID
	command string

	slot       chan<- []byte   // if the answer's place in the queue is reserved
	semaphores []chan struct{} // of which it holds a token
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
	for _, semaphore := range r.semaphores {
		<-semaphore
	}
	c.requests.Answered(r.size)
}

// awaitRoomForLargeAnswer waits until the host can afford an answer that may
// fill a frame. It fails if the client has gone, so that none is built in vain.
func (r *request) awaitRoomForLargeAnswer() error {
	c := r.conn
	// The queue stands still at a reserved place, so its answer cannot wait for the queue to shorten.
	if r.slot == nil {
		r.take(c.largeAnswer)
		if !c.out.awaitRoom(maxFrameBytes) {
			return errNotReading
		}
	}
	r.take(c.largeAnswers)
	backlog.Of(c.host).AwaitRoom(context.Background())
	return nil
}

// take holds a token of a semaphore until the request is answered.
func (r *request) take(semaphore chan struct{}) {
	semaphore <- struct{}{}
	r.semaphores = append(r.semaphores, semaphore)
}

// encodedFrame is a result that had to be encoded to learn whether it fits.
type encodedFrame []byte

// params is a method's decoded parameters. It is also a commandParams, a queryParams or a *leaveParams.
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
	"session/leave":               serves[leaveParams](always),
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
	r.command = command.text
	if err != nil {
		r.answer(nil, err)
		return
	}
	switch p := p.(type) {
	case queryParams:
		c.startQuery(r, p)
	case commandParams:
		c.submit(r, command.ID, p)
	case *leaveParams:
		c.lanes.Go(r.session, func() { p.serve(r) })
	}
}

// startQuery runs a query beside the reader, after the client's earlier requests to its session.
func (c *conn) startQuery(r *request, query queryParams) {
	run := func() {
		c.queries <- struct{}{}
		defer func() { <-c.queries }()
		c.out.awaitRoom(0)
		r.query(context.Background(), query)
	}
	if r.session == (host.ID{}) {
		go run()
	} else {
		c.lanes.Go(r.session, run)
	}
}

// remoteResult is a result that another server must be asked for. It holds up neither its lane nor, for long, a drain.
type remoteResult func(context.Context) any

func (r *request) query(ctx context.Context, query queryParams) {
	result, err := query.run(ctx, r)
	if ask, ok := result.(remoteResult); ok {
		go func() { r.answer(ask(r.conn.remoteCalls), nil) }()
	} else {
		r.answer(result, err)
	}
}

func (c *conn) decode(m message) (params, error) {
	method, known := methods[m.Method]
	switch {
	case c.phase != serving:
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
	answer := func(ack host.Ack, err error) {
		r.answer(p.result(commandResult{r.command, event.Accepted}, ack), err)
	}
	// A session that a client has brought tools to must be loaded by that client.
	if endsWait(command) && !c.profile.sessionMCP {
		c.lanes.Go(r.session, func() { c.submitToParked(r.session, id, command, answer) })
		return
	}
	c.lanes.Do(r.session, func() {
		session, err := c.host.Session(context.Background(), r.session)
		if err != nil {
			answer(host.Ack{}, err)
			return
		}
		session.Enqueue(id, command, answer)
	})
}

// endsWait reports whether a command can end a parked turn's wait.
func endsWait(command host.Command) bool {
	switch command.(type) {
	case host.DecideApproval, host.AnswerPrompt, host.CancelPrompt, host.Cancel, host.Interrupt:
		return true
	}
	return false
}

// submitToParked submits a command, and first loads its session if that was unloaded while it waited.
func (c *conn) submitToParked(id, commandID host.ID, command host.Command, answer func(host.Ack, error)) {
	session, err := c.loadIfParked(context.Background(), id)
	if err != nil {
		answer(host.Ack{}, err)
		return
	}
	session.Enqueue(commandID, command, func(ack host.Ack, err error) {
		if _, unloaded := errors.AsType[*host.NotLoadedError](err); unloaded {
			c.lanes.Go(id, func() { c.submitToParked(id, commandID, command, answer) })
			return
		}
		answer(ack, err)
	})
}

func (c *conn) loadIfParked(ctx context.Context, id host.ID) (*host.Session, error) {
	session, whereabouts := c.host.Session(ctx, id)
	if _, stored := errors.AsType[*host.NotLoadedError](whereabouts); !stored {
		return session, whereabouts
	}
	view, err := c.host.View(ctx, id)
	if err != nil {
		return nil, err
	}
	// The request of a turn that does not continue would get a new id at the load.
	if view.Pending() == nil || !view.Running().Continues {
		return nil, whereabouts
	}
	return c.host.Resume(ctx, id, host.OpenOptions{Client: c.profile.client})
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
	text, quoted := bytes.CutPrefix(data, []byte(`"`))
	i.text = string(bytes.TrimSuffix(text, []byte(`"`)))
	if mayHaveEscapes := quoted && len(i.text) != 36; mayHaveEscapes {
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
	return r.conn.host.View(ctx, r.session)
}

// optional is a member for which null is not the same as absent.
type optional[T any] struct {
	value  T
	stated bool
	null   bool
}

func (o *optional[T]) UnmarshalJSON(data []byte) error {
	o.stated, o.null = true, string(data) == "null"
	return json.Unmarshal(data, &o.value)
}

func (o *optional[T]) refuseNull(name string) error {
	if o.null {
		return invalidParams("params.%s cannot be null: leave it out", name)
	}
	return nil
}
