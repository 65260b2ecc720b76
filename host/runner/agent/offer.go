package agent

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/host"
	"github.com/refold/refold/host/runner/agent/secret"
	"github.com/refold/refold/projections"
)

// stepTools is what the model may call in one step.
type stepTools struct {
	tools        []Tool
	instructions []string
	pageTools    []ToolSpec // that the user's own page runs
	canAsk       bool
	finish       Output                  // nil unless the turn must end through finish
	format       *fold.FinalAnswerFormat // of an answer that is not given through finish; may be nil
	secrets      secret.Set
}

// listTools gathers the agent's own tools, those of its toolsets and then the page's. Of two with one name, the first is offered.
func (r *runner) listTools(ctx context.Context, step *host.Step, rlm fold.RlmSessionConfig) (*stepTools, error) {
	output, err := r.agent.outputFor(rlm)
	if err != nil {
		return nil, &event.TurnError{Kind: event.ConfigError, Message: err.Error()}
	}
	offered := &stepTools{tools: slices.Clip(r.agent.Tools), canAsk: !r.agent.NoQuestions, finish: output, format: rlm.FinalAnswerFormat, secrets: r.secrets}
	toolsets, err := r.toolsets.forWorkspace(ctx, step.Workspace)
	if err != nil {
		return nil, r.listingError(err)
	}
	if len(toolsets) == 0 && len(step.PageTools) == 0 {
		return offered, nil
	}
	taken := builtInToolNames()
	for _, tool := range r.agent.Tools {
		for _, name := range tool.names() {
			taken[name] = true
		}
	}
	for _, toolset := range toolsets {
		offer, err := toolset.List(ctx, step)
		if err != nil {
			return nil, cmp.Or(ctx.Err(), r.listingError(err))
		}
		offered.instructions = append(offered.instructions, r.secrets.Redact(offer.Instructions))
		for _, tool := range offer.Tools {
			if taken[tool.Name] {
				r.warn("a tool is left out, because another has its name", "tool", tool.Name)
				continue
			}
			taken[tool.Name] = true
			offered.tools = append(offered.tools, tool)
		}
	}
	for _, tool := range step.PageTools {
		if !taken[tool.Name] {
			taken[tool.Name] = true
			offered.pageTools = append(offered.pageTools, ToolSpec{Name: tool.Name, Description: tool.Description, Schema: json.RawMessage(tool.Schema)})
		}
	}
	return offered, nil
}

func (r *runner) listingError(err error) error {
	failure := event.TurnError{Kind: event.EnvironmentError, Retryable: true}
	if stated, ok := errors.AsType[*event.TurnError](err); ok {
		failure = *stated
	}
	failure.Message = r.secrets.RedactFailure(err.Error())
	return &failure
}

func (s *stepTools) specs() []ToolSpec {
	var specs []ToolSpec
	for _, tool := range s.tools {
		specs = append(specs, tool.ToolSpec)
	}
	if s.canAsk {
		specs = append(specs, askUserSpec)
	}
	if s.finish != nil {
		specs = append(specs, finishSpec(s.finish))
	}
	return append(specs, s.pageTools...)
}

// reply decides what becomes of the calls that the model made. One that cannot run is recorded with a refusal.
func (s *stepTools) reply(calls []event.Call) host.Reply {
	if len(calls) == 0 && s.finish != nil {
		return host.Reply{Correction: finishCorrection}
	}
	var reply host.Reply
	for _, written := range calls {
		call := event.Call{ID: written.ID, Tool: cmp.Or(written.Tool, "unnamed"), Args: written.Args}
		if isBlank(string(call.Args)) {
			call.Args = "{}" // this is how many servers spell "no arguments"
		}
		isFinish := call.Tool == finishTool && s.finish != nil
		var refusal error
		switch {
		case !projections.IsObject(call.Args):
			refusal = notAnObjectError(call.Args)
		case isFinish && len(calls) > 1:
			refusal = errors.New("finish must be the only call: read the other results, then call it again")
		case isFinish:
			value, err := finishValue(s.finish, call.Args)
			if err == nil {
				return host.Reply{Answer: value}
			}
			refusal = err
		case call.Tool == askUserTool && s.canAsk:
			call.Questions, refusal = parseQuestions(call.Args)
		case slices.ContainsFunc(s.pageTools, func(tool ToolSpec) bool { return tool.Name == call.Tool }):
			call.ByClient = true
		default:
			call, refusal = s.declare(call)
		}
		if refusal != nil {
			call.Refusal = s.secrets.RedactFailure(refusal.Error())
		}
		reply.Calls = append(reply.Calls, call)
	}
	return reply
}

// declare checks a call of one of the tools, whose arguments are an object, and adds what its tool declares.
func (s *stepTools) declare(call event.Call) (event.Call, error) {
	i := slices.IndexFunc(s.tools, func(t Tool) bool { return t.isNamed(call.Tool) })
	if i < 0 {
		return call, unknownToolError(call.Tool)
	}
	tool := s.tools[i]
	if tool.Name != call.Tool { // The model has seen the old name in its history.
		return call, fmt.Errorf("this tool is now called %s: call that", tool.Name)
	}
	if err := tool.validate(call.Args); err != nil {
		return call, fmt.Errorf("the call did not run: %w", err)
	}
	return tool.declare(call), nil
}
