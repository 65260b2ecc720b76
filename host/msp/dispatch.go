package msp

import (
	"context"
	"errors"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/host"
)

// method is how one of the protocol's methods is served.
type method struct {
	newParams func() params
	servedBy  hostKind
}

// hostKind says which hosts serve a method.
type hostKind uint8

const (
	anyHost hostKind = iota
	durableHost
)

// paramsPointer is a *P that implements params.
type paramsPointer[P any] interface {
	*P
	params
}

// serves returns the method whose parameters decode into a P.
func serves[P any, Pointer paramsPointer[P]](servedBy hostKind) method {
	return method{newParams: func() params { return Pointer(new(P)) }, servedBy: servedBy}
}

var methods = map[string]method{
	"session/start":               serves[startParams](anyHost),
	"session/resume":              serves[resumeParams](durableHost),
	"session/fork":                serves[forkParams](durableHost),
	"session/read":                serves[readParams](durableHost),
	"session/leave":               serves[leaveParams](anyHost),
	"session/list":                serves[listParams](anyHost),
	"session/rename":              serves[renameParams](durableHost),
	"session/compact":             serves[compactParams](anyHost),
	"session/setModel":            serves[setModelParams](anyHost),
	"session/setReasoningEffort":  serves[setEffortParams](anyHost),
	"session/setApprovalMode":     serves[setModeParams](anyHost),
	"session/setRlmConfigIfUnset": serves[setRlmParams](anyHost),
	"turn/start":                  serves[turnStartParams](anyHost),
	"turn/steer":                  serves[steerParams](anyHost),
	"turn/interrupt":              serves[interruptParams](anyHost),
	"turn/cancel":                 serves[cancelParams](anyHost),
	"turn/unqueue":                serves[unqueueParams](anyHost),
	"approval/decide":             serves[decideParams](anyHost),
	"approval/listPending":        serves[listPendingParams](anyHost),
	"userInput/answer":            serves[answerParams](anyHost),
	"userInput/cancel":            serves[declineParams](anyHost),
	"view/page":                   serves[pageParams](anyHost),
	"view/subscribe":              serves[subscribeParams](anyHost),
	"view/unsubscribe":            serves[unsubscribeParams](anyHost),
	"item/readOutput":             serves[readOutputParams](anyHost),
	"model/list":                  serves[modelListParams](anyHost),
}

func (c *conn) dispatch(r *request, m incomingFrame) {
	if m.Method == "initialize" {
		r.answer(c.initialize(m.Params))
		return
	}
	p, err := c.decode(m)
	if err != nil {
		r.answer(nil, err)
		return
	}
	session, command, err := p.target()
	r.session = session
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
		c.queryTokens <- struct{}{}
		defer func() { <-c.queryTokens }()
		c.outbox.awaitRoom(0)
		r.query(context.Background(), query)
	}
	if r.session == (host.ID{}) {
		go run()
	} else {
		c.lanes.Go(r.session, run)
	}
}

// remoteResult is a result that another server must be asked for. It is
// fetched outside the session's lane, and a drain waits for it only for remoteCallGrace.
type remoteResult func(context.Context) any

func (r *request) query(ctx context.Context, query queryParams) {
	result, err := query.run(ctx, r)
	if ask, ok := result.(remoteResult); ok {
		go func() { r.answer(ask(r.conn.remoteCalls), nil) }()
	} else {
		r.answer(result, err)
	}
}

func (c *conn) decode(m incomingFrame) (params, error) {
	method, known := methods[m.Method]
	switch {
	case c.phase != serving:
		return nil, newError(kindNotInitialized, "send initialize, and then initialized, first")
	case !known:
		return nil, newError(kindMethodNotFound, "this host has no method %.100q", m.Method)
	case method.servedBy == durableHost && !c.host.Durable():
		return nil, newError(kindMethodNotFound, "an ephemeral host has no %s: start one without --no-session-log", m.Method)
	}
	p := method.newParams()
	return p, decodeParams(m.Params, p)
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
	// A client that may bring MCP servers must resume a parked session, or it would run without them.
	if fold.EndsWait(command) && !c.profile.sessionMCP {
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

// submitToParked submits a command that may end a wait, which a continuing turn can be in on any host, or on none.
func (c *conn) submitToParked(id, commandID host.ID, command host.Command, answer func(host.Ack, error)) {
	session, err := c.host.Session(context.Background(), id)
	if err != nil {
		answer(c.submitElsewhere(id, commandID, command, err))
		return
	}
	// The session's own queue puts the ack before the events that the command causes.
	session.Enqueue(commandID, command, func(ack host.Ack, err error) {
		if _, unloaded := errors.AsType[*host.NotLoadedError](err); unloaded {
			c.lanes.Go(id, func() { c.submitToParked(id, commandID, command, answer) })
			return
		}
		answer(ack, err)
	})
}

// submitElsewhere has the host take a command to a session that is not loaded here, if that has a continuing turn.
// For any other, the protocol wants notHere: only a continuing turn keeps its request's id through a load.
func (c *conn) submitElsewhere(id, commandID host.ID, command host.Command, notHere error) (host.Ack, error) {
	ctx := context.Background()
	view, err := c.host.View(ctx, id)
	if err != nil || view.Running() == nil || !view.Running().Continues {
		return host.Ack{}, notHere
	}
	return c.host.Submit(ctx, id, commandID, command)
}
