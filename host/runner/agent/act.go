package agent

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
)

// Act implements [host.Runner]. Whatever comes out of a tool is logged, so it is redacted here.
func (r *runner) Act(ctx context.Context, action host.Action) (string, error) {
	defer func() {
		if cause := recover(); cause != nil {
			panic(r.secrets.RedactFailure(fmt.Sprint(cause)))
		}
	}()
	output, err := r.runTool(ctx, action)
	if err != nil {
		return "", r.redactError(err)
	}
	return r.secrets.Redact(output), nil
}

// runTool runs a call that may have been recorded by another process, with other
// tools, and whose arguments may have been edited since. So it checks the call again.
func (r *runner) runTool(ctx context.Context, action host.Action) (string, error) {
	tool, err := r.findTool(ctx, action.Tool, action.Workspace)
	if err != nil {
		return "", err
	}
	switch {
	case action.Gate != event.Sensitive || tool.Run == nil:
		// Another kind of runner recorded this call, and perhaps nobody was asked about it.
		return "", unknownToolError(action.Tool)
	case action.Source != tool.Source:
		return "", changedToolError(action, "what implements it, such as its server's command, URL or directory")
	case action.Effect.Repeatable() && !tool.effect().Repeatable():
		return "", changedToolError(action, "whether it may run twice")
	}
	ctx = WithCall(ctx, Call{Session: action.Session, Turn: action.Turn, Labels: action.Labels, Workspace: action.Workspace, Key: action.Item})
	output, err := runThrough(ctx, r.agent.AroundTool, tool, json.RawMessage(action.Args))
	if withheld, ok := errors.AsType[*withheldError](err); ok {
		return withheld.Error(), nil
	}
	return output, err
}

func changedToolError(action host.Action, change string) error {
	outcome := "so the call did not run: make it again"
	if action.Effect == event.Idempotent {
		outcome = "so the call was not sent now. It may have been sent before a restart, so its outcome is unknown"
	}
	return fmt.Errorf("since this call was made, the tool %s has changed (%s), %s", action.Tool, change, outcome)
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
