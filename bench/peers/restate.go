package main

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"strconv"

	restate "github.com/restatedev/sdk-go"
	"github.com/restatedev/sdk-go/ingress"
	"github.com/restatedev/sdk-go/server"

	"github.com/refold/refold/host"
)

const restateObject, restateTurn, restatePing = "Session", "turn", "ping"

// restateAgent runs each turn as a call of a virtual object, with a Run step for each model call and tool
// call. The object is the session. It keeps no conversation, so its model reads only the turn's own messages.
type restateAgent struct {
	script  *script
	service *http.Server
	server  *restateServer
	client  *ingress.Client
}

func (d syncDelay) openRestate(dir string, s *script) (agentRuntime, error) {
	r := &restateAgent{script: s}
	if err := r.start(dir, d); err != nil {
		return nil, err
	}
	if err := untilReady(r.server.register); err != nil {
		return nil, errors.Join(err, r.Close())
	}
	if err := untilReady(r.reachPartitions); err != nil {
		return nil, errors.Join(err, r.Close())
	}
	return r, nil
}

func (r *restateAgent) start(dir string, delay syncDelay) error {
	ping := func(restate.ObjectSharedContext, restate.Void) (restate.Void, error) { return restate.Void{}, nil }
	object := restate.NewObject(restateObject).
		Handler(restateTurn, restate.NewObjectHandler(r.turn)).
		Handler(restatePing, restate.NewObjectSharedHandler(ping))
	handler, err := server.NewRestate().WithLogger(slog.DiscardHandler, true).Bind(object).Handler()
	if err != nil {
		return err
	}
	var listener net.Listener
	r.server, listener, err = startRestate(dir, delay)
	if err != nil {
		return err
	}
	r.client = ingress.NewClient(restateURL, ingress.WithHttpClient(r.server.ingress))
	r.service = &http.Server{Handler: handler, Protocols: new(http.Protocols)}
	r.service.Protocols.SetUnencryptedHTTP2(true)
	go func() { _ = r.service.Serve(listener) }() // It ends when it is closed.
	return nil
}

// reachPartitions calls many objects, so that no turn is timed with the start of its partition.
func (r *restateAgent) reachPartitions() error {
	const objects = 100 // for 24 partitions
	for key := range objects {
		ping := ingress.Object[restate.Void, restate.Void](r.client, restateObject, strconv.Itoa(key), restatePing)
		if _, err := ping.Request(context.Background(), restate.Void{}); err != nil {
			return err
		}
	}
	return nil
}

// turn leaves a tool's error to Restate, which by default runs the step again.
func (r *restateAgent) turn(ctx restate.ObjectContext, prompt string) (string, error) {
	callTool := func(restate.RunContext) (toolArgs, error) {
		r.script.bytesRead.Add(int64(len(prompt)))
		return toolArgs{orderNumber}, nil
	}
	if _, err := restate.Run(ctx, callTool); err != nil {
		return "", err
	}
	result, err := restate.Run(ctx, func(restate.RunContext) (string, error) { return r.script.runTool() })
	if err != nil {
		return "", err
	}
	answer, err := restate.Run(ctx, func(restate.RunContext) (string, error) {
		r.script.bytesRead.Add(int64(len(prompt) + len(result)))
		return r.script.answer(), nil
	})
	if err != nil {
		return "", err
	}
	return answer, nil
}

func (*restateAgent) newSession(host.ID) error { return nil }

func (r *restateAgent) runTurn(session, turn host.ID) (string, error) {
	call := ingress.Object[string, string](r.client, restateObject, session.String(), restateTurn)
	return call.Request(context.Background(), prompt, restate.WithIdempotencyKey(turn.String()))
}

func (r *restateAgent) answerOf(session, turn host.ID) (string, error) {
	invocation := ingress.ObjectInvocationByIdempotencyKey[string](r.client, restateObject, session.String(), restateTurn, turn.String())
	return invocation.Attach(context.Background())
}

func (r *restateAgent) Close() error { return errors.Join(r.server.stop(), r.service.Close()) }
