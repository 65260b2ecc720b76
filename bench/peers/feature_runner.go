package main

import (
	"context"
	"encoding/json"
	"sync/atomic"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
	"github.com/refold/refold/host/runner/echo"
)

// These prompts make a [featureRunner] call a tool that needs an approval, or give a task to a child session.
const (
	toolPrompt  = "Call the tool."
	childPrompt = "Ask a child session."
)

// featureRunner is the echo runner, with a tool and a child session.
type featureRunner struct {
	host.Runner
	text      string // the tool's result, and the child's task, which the child echoes
	childArgs event.JSON

	toolRuns, children atomic.Int64
}

func newFeatureRunner(text string) (*featureRunner, error) {
	echoRunner, err := echo.New(context.Background(), host.Binding{})
	if err != nil {
		return nil, err
	}
	childArgs, err := json.Marshal(object{"prompt": text})
	return &featureRunner{Runner: echoRunner, text: text, childArgs: event.JSON(childArgs)}, err
}

// forSession is a [host.RunnerFactory].
func (r *featureRunner) forSession(_ context.Context, session host.Binding) (host.Runner, error) {
	if len(session.Roles) > 0 {
		r.children.Add(1)
	}
	return r, nil
}

func (r *featureRunner) Step(ctx context.Context, step *host.Step) (host.Reply, error) {
	if step.Number > 1 {
		return host.Reply{Answer: "That is done."}, nil
	}
	if len(step.Input) == 1 {
		switch step.Input[0].Text {
		case toolPrompt:
			return host.Reply{Calls: []event.Call{{ID: "call", Tool: toolName, Args: "{}"}}}, nil
		case childPrompt:
			return host.Reply{Calls: []event.Call{{ID: "call", Tool: "delegate", Args: r.childArgs, Child: "clerk", Gate: event.Exempt}}}, nil
		}
	}
	return r.Runner.Step(ctx, step)
}

func (r *featureRunner) Act(context.Context, host.Action) (string, error) {
	r.toolRuns.Add(1)
	return r.text, nil
}
