package agent

import (
	"cmp"
	"context"
	"slices"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
)

// reply takes one step of a turn, unless the context must be compacted first.
func (c *modelCall) reply(ctx context.Context, history []event.Message, tools *stepTools) (host.Reply, error) {
	r, step, meter := c.runner, c.step, c.meter
	messages, historySize := r.rendered.render(history, c.rendering(event.ContextRefused{}))
	whole := draft{Request: c.newRequest(systemPrompt(step, r.agent.Instructions, tools), messages), history: history, needsFinish: tools.finish != nil}
	whole.Tools = tools.specs()
	if step.Settings.Generation != nil {
		whole.Generation = *step.Settings.Generation
	}
	whole.Generation.MaxTokens = cmp.Or(whole.Generation.MaxTokens, r.agent.MaxOutputTokens)

	size := measureRequest(&whole.Request, historySize, len(step.Input))
	if meter.exceedsStatedWindow(size.total) {
		return compactOrFail(step, meter, size, "")
	}
	if step.Compactions == 0 && meter.wantsCompaction(size, whole.Generation.MaxTokens) {
		return host.Reply{Compact: true}, nil
	}
	answer, err := c.complete(ctx, whole)
	if err != nil {
		return c.replyToFailure(history, size, err)
	}

	reply := tools.reply(answer.Calls)
	reply.Refused = answer.omitted.context
	// The state of a reply that ends through finish would bring back a call that has no result.
	if len(answer.State) > 0 && reply.Answer == "" {
		reply.State = &event.ProviderState{API: c.info.API, Model: c.calledName, Data: event.JSON(answer.State)}
	}
	// Some servers know a model's window only once a call has loaded it.
	meter.stateWindow(c.statedWindow(ctx))
	meter.recordReply(size.total, answer)
	reply.Context = meter.usage()
	return reply, nil
}

func (c *modelCall) newRequest(system string, messages []event.Message) Request {
	return Request{
		Session: c.runner.session.Session, Model: c.name, System: system, Messages: messages,
		Effort: cmp.Or(c.step.Effort, c.runner.agent.Effort),
	}
}

// statedWindow returns the window that the agent's settings or the endpoint state, or 0.
func (c *modelCall) statedWindow(ctx context.Context) int64 {
	if window := c.runner.agent.ContextWindow; window > 0 {
		return window
	}
	if reporter, ok := c.model.(WindowReporter); ok {
		return max(0, reporter.ContextWindow(ctx, c.name))
	}
	return 0
}

func (c *modelCall) rendering(omitted event.ContextRefused) event.Rendering {
	return event.Rendering{API: c.info.API, Model: c.name, ResultLimit: c.meter.resultLimit(), Omitted: omitted}
}

// draft is a request before anything has been left out of it.
type draft struct {
	Request
	history     []event.Message // that its messages were rendered from; nil for a summary
	needsFinish bool            // the turn must end through the finish tool
}

// without returns the draft's request less the omitted parts.
func (c *modelCall) without(whole draft, omitted omissions) *Request {
	request := whole.Request
	if omitted.context != (event.ContextRefused{}) {
		request.Messages, _ = c.runner.rendered.render(whole.history, c.rendering(omitted.context))
	}
	if omitted.effort {
		request.Effort = ""
	}
	if omitted.allTools {
		request.Tools = nil
	} else if len(omitted.tools) > 0 {
		request.Tools = slices.DeleteFunc(slices.Clone(request.Tools), func(tool ToolSpec) bool { return omitted.leavesOut(tool.Name) })
	}
	return &request
}
