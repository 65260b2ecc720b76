package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/host"
	"github.com/refold/refold/host/runner/agent/secret"
)

// runner is one session's [host.Runner].
type runner struct {
	agent    Agent // with its defaults filled in
	session  host.Binding
	toolsets toolsets
	secrets  secret.Set

	// These only save work, so a new runner does without them.
	rendered renderCache
	lacks    modelLacks
	summary  summaryProgress
}

// Step implements [host.Runner]. It puts the step to each of the agent's models in turn, until one is available.
func (r *runner) Step(ctx context.Context, step *host.Step) (host.Reply, error) {
	calls := r.modelCalls(step)
	if calls[0].name == "" {
		return host.Reply{}, &event.TurnError{Kind: event.ConfigError, Message: "this session has no model: pass --model (REFOLD_MODEL), or select one"}
	}
	if len(calls) > 1 {
		calls = restingLast(calls)
	}
	take, err := r.prepare(ctx, step)
	if err != nil {
		return host.Reply{}, err
	}
	var otherUsage []fold.ModelUsage
	var unavailable *ModelError
	for i := 0; ; i++ {
		call := calls[i]
		call.meter = newMeter(call.name, call.statedWindow(ctx), step.Measured)
		reply, err := take(ctx, call)
		reply.Model, reply.Usage, reply.OtherUsage = call.calledName, call.usage, otherUsage
		failure, isModelError := errors.AsType[*ModelError](err)
		if !isModelError {
			return reply, err
		}
		if !call.modelFailed || !failure.isUnavailable() {
			return reply, stepError(failure)
		}
		unavailable = moreHopeful(unavailable, failure)
		if i == len(calls)-1 {
			return reply, stepError(unavailable)
		}
		if call.usage != nil {
			otherUsage = append(otherUsage, fold.ModelUsage{Model: call.calledName, Usage: *call.usage})
		}
		call.announce(fmt.Sprintf("%s is called instead of %s", calls[i+1].name, call.name), failure)
	}
}

// modelCalls returns a call for each of the agent's models. A child prefers its first model's own name
// to the session's, because a host states one name for all sessions, and a child may use another API.
func (r *runner) modelCalls(step *host.Step) []*modelCall {
	models := modelsOf(r.agent.Model)
	calls := make([]*modelCall, len(models))
	for i, model := range models {
		info := model.Info()
		name := cmp.Or(step.Model, info.Name)
		if i > 0 || len(r.session.Roles) > 0 {
			name = cmp.Or(info.Name, step.Model)
		}
		calls[i] = &modelCall{
			runner: r, step: step, model: model, info: info, name: name, calledName: name, hasStandIn: len(models) > 1,
			key: info.API + " " + info.Account + " " + name,
		}
	}
	return calls
}

// prepare gathers what is the same for every model, and returns the function that takes the step with one of them.
func (r *runner) prepare(ctx context.Context, step *host.Step) (func(context.Context, *modelCall) (host.Reply, error), error) {
	history, err := step.Context(ctx)
	if err != nil {
		return nil, err
	}
	if step.Summarize {
		return func(ctx context.Context, call *modelCall) (host.Reply, error) { return call.summarize(ctx, history) }, nil
	}
	tools, err := r.listTools(ctx, step, step.Pins.Rlm())
	if err != nil {
		return nil, err
	}
	return func(ctx context.Context, call *modelCall) (host.Reply, error) { return call.reply(ctx, history, tools) }, nil
}

// stepError returns how a failure that the agent cannot mend ends its step. The session decides how long to go on trying.
func stepError(failure *ModelError) error {
	ended := &event.TurnError{Kind: event.ModelError, Message: failure.Message}
	postponed := fold.Postponed{Patience: fold.Outage, After: failure.RetryAfter, Reason: failure.Message, HTTPStatus: failure.Status}
	switch failure.Class {
	case Transient:
		return postponed
	case Garbled:
		postponed.Patience = fold.Glitch
		return postponed
	case Unauthorized:
		ended.Kind = event.AuthRequired
	case Misconfigured:
		ended.Kind = event.ConfigError
	case StateRefused:
		ended.Kind = event.ReasoningReplayRefused
	case OutputCut:
		ended.Stop = event.OutputLimit
	case Filtered:
		ended.Stop = event.ContentRefused
	}
	return ended
}

// warn logs a problem that the agent works around.
func (r *runner) warn(message string, attributes ...any) {
	r.agent.Logger.With("session", r.session.Session).Warn(message, attributes...)
}

// Close ends the session's toolsets.
func (r *runner) Close() error {
	if err := r.toolsets.close(); err != nil {
		return r.redactError(err)
	}
	return nil
}
