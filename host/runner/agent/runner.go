package agent

import (
	"cmp"
	"context"
	"sync"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
	"github.com/refold/refold/host/runner/agent/secret"
)

// runner is one session's [host.Runner].
type runner struct {
	agent    Agent // with its defaults filled in
	session  host.Binding
	toolsets toolsets
	secrets  secret.Set
	rendered renderCache

	// omissionsByModel remembers what each model has said that it does not take, which saves a refused request at each step.
	mu               sync.Mutex
	omissionsByModel map[string]omissions
}

// Step implements [host.Runner].
func (r *runner) Step(ctx context.Context, step *host.Step) (host.Reply, error) {
	model := r.modelName(step)
	if model == "" {
		return host.Reply{}, &event.TurnError{Kind: event.ConfigError, Message: "this session has no model: pass --model (REFOLD_MODEL), or select one"}
	}
	history, err := step.Context(ctx)
	if err != nil {
		return host.Reply{}, err
	}
	meter := newMeter(model, r.statedWindow(ctx, model), step.Measured)
	if step.Summarize {
		return r.summarize(ctx, step, history, meter)
	}
	return r.reply(ctx, step, history, meter)
}

// modelName returns the model to call. A child prefers its own to the session's,
// because a host states one name for all sessions, and a child may use another API.
func (r *runner) modelName(step *host.Step) string {
	own := r.agent.Model.Info().Name
	if len(r.session.Roles) > 0 {
		return cmp.Or(own, step.Model)
	}
	return cmp.Or(step.Model, own)
}

// statedWindow returns the window that the agent's settings or the endpoint state, or 0.
func (r *runner) statedWindow(ctx context.Context, model string) int64 {
	if r.agent.ContextWindow > 0 {
		return r.agent.ContextWindow
	}
	if reporter, ok := r.agent.Model.(WindowReporter); ok {
		return max(0, reporter.ContextWindow(ctx, model))
	}
	return 0
}

// reply makes one model call of a turn, unless the context must be compacted first.
func (r *runner) reply(ctx context.Context, step *host.Step, history []event.Message, meter *meter) (host.Reply, error) {
	rlm := step.Pins.Rlm()
	tools, err := r.listTools(ctx, step, rlm)
	if err != nil {
		return host.Reply{}, err
	}
	api := r.agent.Model.Info().API
	messages, historySize := r.rendered.render(history, event.Rendering{API: api, Model: meter.model, ResultLimit: meter.resultLimit()})
	request := &Request{
		Session:  r.session.Session,
		Model:    meter.model,
		System:   systemPrompt(step, r.agent.Instructions, tools),
		Messages: messages,
		Tools:    tools.specs(),
		Effort:   cmp.Or(step.Effort, r.agent.Effort),
	}
	if step.Settings.Generation != nil {
		request.Generation = *step.Settings.Generation
	}
	request.Generation.MaxTokens = cmp.Or(request.Generation.MaxTokens, r.agent.MaxOutputTokens)
	size := measureRequest(request, historySize, len(step.Input))
	if meter.exceedsStatedWindow(size.total) {
		return compactOrFail(step, meter, size, "")
	}
	if step.Compactions == 0 && meter.wantsCompaction(size, request.Generation.MaxTokens) {
		return host.Reply{Compact: true}, nil
	}

	call := &modelCall{runner: r, step: step, needsTools: tools.finish != nil}
	answer, err := call.complete(ctx, request)
	if err != nil {
		reply, err := replyToFailure(call, meter, size, err)
		reply.Usage = call.usage
		return reply, err
	}

	reply := tools.reply(answer.Calls)
	reply.Usage = call.usage
	reply.Refused = event.ContextRefused{Images: answer.omitted.images, State: answer.omitted.state}
	// The state of a reply that ends through finish would bring back a call that has no result.
	if len(answer.State) > 0 && reply.Answer == "" {
		reply.State = &event.ProviderState{API: api, Model: meter.model, Data: event.JSON(answer.State)}
	}
	// Some servers know a model's window only once a call has loaded it.
	meter.stateWindow(r.statedWindow(ctx, meter.model))
	meter.recordReply(size.total, answer)
	reply.Context = meter.usage()
	return reply, nil
}

// Close ends the session's toolsets.
func (r *runner) Close() error {
	if err := r.toolsets.close(); err != nil {
		return r.redactError(err)
	}
	return nil
}
