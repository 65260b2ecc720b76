//go:build unix

package pgsoak

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
)

// The tools. Those that declare nothing must run at most once in a turn.
const (
	lookUpTool = "look_up" // read-only
	chargeTool = "charge"
	refundTool = "refund" // needs an approval
	notifyTool = "notify" // idempotent
)

// script is the calls of each model call of a turn. The last model call answers.
var script = [][]event.Call{
	{{ID: "1", Tool: lookUpTool, Effect: event.ReadOnly}, {ID: "2", Tool: chargeTool}},
	{{ID: "3", Tool: refundTool}, {ID: "4", Tool: notifyTool, Effect: event.Idempotent}},
}

// runner plays the model and the tools. A tool's effect is a line in a file that all replicas append to.
type runner struct{ effects *os.File }

func (r runner) New(context.Context, host.Binding) (host.Runner, error) { return r, nil }

func (runner) Step(ctx context.Context, step *host.Step) (host.Reply, error) {
	messages, err := step.Context(ctx)
	if err != nil {
		return host.Reply{}, err
	}
	step.Say("working")
	if err := sleepBetween(ctx, 0, 20*time.Millisecond); err != nil {
		return host.Reply{}, err
	}
	done := 0 // how many replies of this turn have their results
	for i := len(messages) - 1; messages[i].Role != event.User; i-- {
		if len(messages[i].Results) > 0 {
			done++
		}
	}
	if done < len(script) {
		return host.Reply{Calls: script[done]}, nil
	}
	if done == len(script) {
		return host.Reply{Calls: retries(messages)}, nil
	}
	return host.Reply{}, nil
}

// retries returns the turn's undeclared calls that failed. A careless model would make them again.
func retries(messages []event.Message) (calls []event.Call) {
	for i := len(messages) - 1; messages[i].Role != event.User; i-- {
		for _, result := range messages[i].Results {
			if result.Status != event.Completed && !result.Call.Effect.Repeatable() {
				calls = append(calls, event.Call{ID: "again " + result.Call.ID, Tool: result.Call.Tool})
			}
		}
	}
	return calls
}

func (r runner) Act(ctx context.Context, action host.Action) (string, error) {
	if _, err := fmt.Fprintln(r.effects, action.Turn, action.Tool, action.Item); err != nil {
		return "", err
	}
	return "done", sleepBetween(ctx, 0, 60*time.Millisecond)
}
