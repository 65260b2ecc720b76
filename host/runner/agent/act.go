package agent

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/host"
)

// Act implements [host.Runner]. Whatever comes out of a tool is logged, so it is redacted here.
func (r *runner) Act(ctx context.Context, action host.Action) (string, error) {
	defer r.redactPanic()
	output, err := r.runTool(ctx, action)
	if err != nil {
		return "", r.redactError(err)
	}
	return r.secrets.Redact(output), nil
}

// runTool checks a call's arguments again, since a deploy may have changed the tool, and an approver the arguments.
func (r *runner) runTool(ctx context.Context, action host.Action) (string, error) {
	tool, err := r.toolFor(ctx, action)
	if errors.Is(err, ErrUnknownTool) {
		// In a rolling deploy, the next host may have it.
		return "", fold.Postponed{Patience: fold.Outage, Reason: "this host has no tool " + action.Tool}
	}
	if err == nil {
		err = tool.checkArguments(action.Args)
	}
	if err != nil {
		return "", NoEffect(err)
	}

	ctx, running := r.beginCall(ctx, action)
	action.Limit(tool.Timeout, tool.Silence)
	output, err := runThrough(ctx, r.agent.AroundTool, tool, json.RawMessage(action.Args))
	if withheld, ok := errors.AsType[*withheldError](err); ok {
		return withheld.Error(), nil
	}
	running.releaseImages()
	return output, err
}

// toolFor returns the tool of a call, which may have been recorded by another process with other tools.
func (r *runner) toolFor(ctx context.Context, action host.Action) (Tool, error) {
	tool, err := r.findTool(ctx, action.Tool, action.Workspace)
	switch {
	case err != nil:
		return Tool{}, err
	case action.Gate != event.Sensitive && action.Gate != event.AlwaysAsk:
		// Another kind of runner recorded this call, and perhaps nobody was asked about it.
		return Tool{}, fmt.Errorf("an agent runs no call that was recorded as %s: to ask about only some calls, allow the tool and use agent.AskIf", action.Gate)
	case action.Source != tool.Source || tool.Run == nil:
		return Tool{}, changedToolError(action, "what implements it, such as its server's command, URL or directory")
	case action.Effect.Repeatable() && !tool.effect().Repeatable():
		return Tool{}, changedToolError(action, "whether it may run twice")
	}
	return tool, nil
}

func changedToolError(action host.Action, change string) error {
	return fmt.Errorf("since this call was made, the tool %s has changed (%s)", action.Tool, change)
}

// findTool returns the tool that [runner.listTools] would offer under that name.
func (r *runner) findTool(ctx context.Context, name, workspace string) (Tool, error) {
	if tool, found := r.agent.tool(name); found {
		return tool, nil
	}
	toolsets, err := r.toolsets.forWorkspace(ctx, workspace)
	if err != nil {
		return Tool{}, err
	}
	for _, toolset := range toolsets {
		tool, err := toolset.Find(ctx, name)
		if !errors.Is(err, ErrUnknownTool) {
			return tool, err
		}
	}
	return Tool{}, unknownToolError(name)
}

// redactPanic is deferred. It passes a panic on with the secrets removed from its text.
func (r *runner) redactPanic() {
	if cause := recover(); cause != nil {
		panic(r.secrets.RedactFailure(fmt.Sprint(cause)))
	}
}

// redactError returns an error whose text holds no secret, and which still wraps err.
func (r *runner) redactError(err error) error {
	return &redactedError{text: r.secrets.RedactFailure(err.Error()), cause: err}
}

type redactedError struct {
	text  string
	cause error
}

func (e *redactedError) Error() string { return e.text }
func (e *redactedError) Unwrap() error { return e.cause }
