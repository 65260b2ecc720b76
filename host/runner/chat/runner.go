package chat

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	openai "github.com/sashabaranov/go-openai"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/host"
)

// runner is one session's [host.Runner].
type runner struct {
	endpoint *Endpoint
	toolbox  *toolbox
}

func (e *Endpoint) newRunner(session host.Binding, servers Servers) *runner {
	return &runner{e, newToolbox(e, session, servers)}
}

// Step implements [host.Runner].
func (r *runner) Step(ctx context.Context, step *host.Step) (host.Reply, error) {
	model := cmp.Or(step.Model, r.endpoint.cfg.Model)
	if model == "" {
		return host.Reply{}, &event.TurnError{Kind: event.ConfigError, Message: "this session has no model: pass --model (REFOLD_MODEL), or select one"}
	}
	history, err := step.Context(ctx)
	if err != nil {
		return host.Reply{}, err
	}
	if step.Summarize {
		history = append(slices.Clip(history), event.Message{Role: event.Engine, Text: summaryRequest})
		answer, err := r.endpoint.complete(ctx, step, newRequest(model, step, history, nil))
		return host.Reply{Usage: answer.usage}, err
	}
	tools, err := r.toolbox.offer(ctx, step)
	if err != nil {
		return host.Reply{}, err
	}
	offered := offer{tools, requiredFinish(step)}
	answer, err := r.endpoint.complete(ctx, step, newRequest(model, step, history, offered.definitions()))
	if err != nil {
		return host.Reply{Usage: answer.usage}, err
	}
	reply := offered.reply(answer.calls)
	reply.Usage = answer.usage
	return reply, nil
}

// Act implements [host.Runner].
func (r *runner) Act(ctx context.Context, action host.Action) (string, error) {
	// Another runner recorded such a call. Nobody may have been asked about it, so it must reach no server.
	if action.Gate != event.Sensitive {
		return "", unknownTool(action.Tool)
	}
	return r.toolbox.call(ctx, action.Call)
}

// Close ends the session's MCP servers, and any call to them.
func (r *runner) Close() error {
	r.toolbox.close()
	return nil
}

// offer is what the model may call in one step.
type offer struct {
	tools  []tool
	finish *fold.Termination // nil unless the turn must end through finish
}

func (o offer) definitions() []openai.Tool {
	var all []openai.Tool
	add := func(f openai.FunctionDefinition) {
		all = append(all, openai.Tool{Type: openai.ToolTypeFunction, Function: &f})
	}
	for _, t := range o.tools {
		add(t.FunctionDefinition)
	}
	add(askUserDefinition)
	if o.finish != nil {
		add(finishDefinition(o.finish))
	}
	return all
}

// reply decides what becomes of the calls that the model made.
func (o offer) reply(drafts draftCalls) host.Reply {
	if len(drafts) == 0 && o.finish != nil {
		return host.Reply{Correction: finishCorrection}
	}
	var reply host.Reply
	for _, draft := range drafts {
		call := event.Call{ID: draft.id, Tool: cmp.Or(draft.name, "unnamed"), Args: event.JSON(draft.args)}
		if strings.TrimSpace(string(call.Args)) == "" {
			call.Args = "{}" // how many servers spell "no arguments"
		}
		var err error
		switch finishes := call.Tool == finishTool && o.finish != nil; {
		case !isObject(call.Args):
			err = fmt.Errorf("the arguments must be one JSON object, and were: %.200s", call.Args)
		case finishes && len(drafts) > 1:
			err = errors.New("finish must be the only call: read the other results, then call it again")
		case finishes:
			if reply.Answer, err = finishValue(o.finish, call.Args); err == nil {
				return reply
			}
		case call.Tool == askUserTool:
			call.Questions, err = questions(call.Args)
		default:
			call.Source, err = o.source(call.Tool)
		}
		if err != nil {
			call.Refusal = err.Error()
		}
		reply.Calls = append(reply.Calls, call)
	}
	return reply
}

func (o offer) source(name string) (string, error) {
	i := slices.IndexFunc(o.tools, func(t tool) bool { return t.Name == name })
	if i < 0 {
		return "", unknownTool(name)
	}
	return o.tools[i].source, nil
}

func unknownTool(name string) error {
	return fmt.Errorf("unknown tool %.100q: call one of the tools on offer", name)
}
