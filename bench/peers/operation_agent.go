package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
	"github.com/refold/refold/host/runner/agent"
)

// scene is a prompt, and the name of the tool that the model calls for it. It leaves something for an operation to act on.
type scene string

const (
	lookingUp scene = "look_up" // The turn completes.
	asking    scene = "refund"  // It waits for an approval.
	deferring scene = "run_job" // It waits for a job.
	losing    scene = "pay"     // It completes, and leaves an unknown outcome.
	failing   scene = "fail"    // The model is down until the turn has failed.
)

type sceneArgs struct {
	Order  string `json:"order"`
	Refund bool   `json:"refund"`
}

type sceneOutput struct {
	Text string `json:"text"`
}

// newSceneAgent has typed output, both kinds of middleware, a fallback and a rule by argument.
func newSceneAgent(isDown *atomic.Bool) agent.Agent {
	tool := func(s scene, err error, options ...agent.Option) agent.Tool {
		run := func(context.Context, sceneArgs) (string, error) { return toolResult, err }
		return agent.Func(string(s), toolPurpose, run, append(options, agent.AskIf(func(args sceneArgs) bool { return args.Refund }))...)
	}
	return agent.Agent{
		Model:  agent.Fallback(sceneModel{"first", isDown}, sceneModel{"second", isDown}),
		Output: agent.Typed[sceneOutput](),
		Tools: []agent.Tool{
			tool(lookingUp, nil, agent.ReadOnly), tool(asking, nil),
			tool(deferring, agent.Defer(time.Hour)), tool(losing, agent.Unknown(errors.New("504"))),
		},
		AroundModel: []agent.ModelMiddleware{func(ctx context.Context, call agent.ModelCall, next agent.ModelFunc) (agent.Response, error) {
			return next(ctx, call)
		}},
		AroundTool: []agent.ToolMiddleware{func(ctx context.Context, call agent.ToolCall, next agent.ToolFunc) (string, error) {
			return next(ctx, call.Args)
		}},
	}
}

// sceneModel plays the scene that a prompt names.
type sceneModel struct {
	name   string
	isDown *atomic.Bool
}

func (m sceneModel) Info() agent.ModelInfo { return agent.ModelInfo{API: "script", Name: m.name} }

func (m sceneModel) Generate(_ context.Context, request *agent.Request, _ agent.Stream) (agent.Response, error) {
	var played scene
	if last := request.Messages[len(request.Messages)-1]; last.Role == event.User {
		_, _ = fmt.Sscan(last.Text, &played) // It is the first word.
	}
	switch {
	case m.isDown.Load():
		return agent.Response{}, &agent.ModelError{Class: agent.Permanent, Message: "the request is refused"}
	case played == "", played == failing:
		return callOf("finish", object{"value": sceneOutput{answerText}})
	}
	return callOf(string(played), sceneArgs{Order: host.NewID().String(), Refund: played == asking})
}

func callOf[Args any](tool string, args Args) (agent.Response, error) {
	text, err := json.Marshal(args)
	return agent.Response{Calls: []event.Call{{ID: "call", Tool: tool, Args: event.JSON(text)}}, Usage: &event.Usage{Input: 1000, Output: 50}}, err
}
