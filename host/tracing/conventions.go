package tracing

import (
	"cmp"
	"strings"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/projections"
)

// The GenAI conventions are unstable, and OpenTelemetry's Go module no longer carries them. So all their names are
// in this file, as version 0.1.0 of open-telemetry/semantic-conventions-genai has them.

const (
	invokeAgent = "invoke_agent"
	chat        = "chat"
	executeTool = "execute_tool"

	keyOperation     attribute.Key = "gen_ai.operation.name"
	keyAgent         attribute.Key = "gen_ai.agent.name"
	keyConversation  attribute.Key = "gen_ai.conversation.id"
	keyProvider      attribute.Key = "gen_ai.provider.name"
	keyRequestModel  attribute.Key = "gen_ai.request.model"
	keyResponseModel attribute.Key = "gen_ai.response.model"
	keyFinishReasons attribute.Key = "gen_ai.response.finish_reasons"
	keyFirstChunk    attribute.Key = "gen_ai.response.time_to_first_chunk"
	keyInputTokens   attribute.Key = "gen_ai.usage.input_tokens"
	keyOutputTokens  attribute.Key = "gen_ai.usage.output_tokens"
	keyCacheRead     attribute.Key = "gen_ai.usage.cache_read.input_tokens"
	keyCacheWrite    attribute.Key = "gen_ai.usage.cache_write.input_tokens"
	keyReasoning     attribute.Key = "gen_ai.usage.reasoning.output_tokens"
	keyTool          attribute.Key = "gen_ai.tool.name"
	keyCallID        attribute.Key = "gen_ai.tool.call.id"
	keyErrorType     attribute.Key = "error.type"

	keyInput     attribute.Key = "gen_ai.input.messages"
	keyOutput    attribute.Key = "gen_ai.output.messages"
	keyArguments attribute.Key = "gen_ai.tool.call.arguments"
	keyResult    attribute.Key = "gen_ai.tool.call.result"

	// These are Refold's own.
	keyTurn     attribute.Key = "refold.turn.id"
	keyStep     attribute.Key = "refold.step"
	keyCall     attribute.Key = "refold.call.id"
	keyStatus   attribute.Key = "refold.status"
	keyWaitKind attribute.Key = "refold.wait.kind"
)

// description is a span in OpenTelemetry's terms.
type description struct {
	name       string
	kind       trace.SpanKind
	status     codes.Code
	attributes []attribute.KeyValue
}

func (d *description) add(attributes ...attribute.KeyValue) {
	d.attributes = append(d.attributes, attributes...)
}

func (d *description) setOperation(operation, subject string) {
	d.name = strings.TrimSpace(operation + " " + subject)
	d.add(keyOperation.String(operation))
}

func (d *description) addUsage(u event.Usage) {
	if u != (event.Usage{}) {
		d.add(keyInputTokens.Int64(u.Input), keyOutputTokens.Int64(u.Output))
	}
	for _, part := range [...]attribute.KeyValue{keyCacheRead.Int64(u.Cached), keyCacheWrite.Int64(u.CacheWrite), keyReasoning.Int64(u.Reasoning)} {
		if part.Value.AsInt64() != 0 {
			d.add(part)
		}
	}
}

type describer struct {
	agent   string
	content bool
}

func (by describer) describe(session *fold.Header, span *projections.Span) description {
	const usualAttributes = 10
	d := description{kind: trace.SpanKindInternal, attributes: make([]attribute.KeyValue, 0, usualAttributes)}
	d.add(keyConversation.String(span.Turn.Session.String()))
	if span.Status != event.Completed {
		d.add(keyStatus.String(string(span.Status)))
	}
	switch span.Kind {
	case projections.TurnSpan:
		agent := by.agentOf(session)
		d.setOperation(invokeAgent, agent)
		d.add(keyAgent.String(agent), keyTurn.String(span.Turn.ID.String()))
		d.addUsage(span.Usage)
	case projections.ModelSpan:
		by.describeModelCall(&d, span)
	case projections.ToolSpan:
		d.setOperation(executeTool, span.Name)
		d.add(keyTool.String(span.Name), keyCallID.String(span.Call.ID), keyCall.String(span.Item.String()))
		if by.content && len(span.Content) > 0 {
			d.add(keyArguments.String(cut(string(span.Content[0].Call.Args))), keyResult.String(cut(span.Content[0].Text)))
		}
	case projections.WaitSpan:
		d.name = "wait " + string(span.WaitsFor)
		d.add(keyWaitKind.String(string(span.WaitsFor)))
		if span.Name != "" {
			d.add(keyTool.String(span.Name), keyCall.String(span.Item.String()))
		}
	case projections.NoHostSpan:
		d.name = "no host"
	}
	if span.Status == event.Failed || span.Failure != "" {
		d.status = codes.Error
		d.add(keyErrorType.String(cmp.Or(span.Failure, "_OTHER")))
	}
	return d
}

func (by describer) agentOf(session *fold.Header) string {
	if len(session.Roles) == 0 {
		return by.agent
	}
	return session.Roles[len(session.Roles)-1]
}

func (by describer) describeModelCall(d *description, span *projections.Span) {
	model := cmp.Or(span.Name, span.AnsweredBy)
	d.setOperation(chat, model)
	d.kind = trace.SpanKindClient
	d.add(keyRequestModel.String(model), keyStep.Int(span.Step), keyFinishReasons.StringSlice([]string{finishReason(span)}))
	if span.AnsweredBy != "" {
		d.add(keyResponseModel.String(span.AnsweredBy))
	}
	d.addUsage(span.Usage)
	if request := span.Request; request != nil {
		d.add(keyProvider.String(cmp.Or(providers[request.Rendering.API], request.Rendering.API)))
		if request.FirstToken != 0 {
			d.add(keyFirstChunk.Float64(timeOf(request.FirstToken).Sub(timeOf(request.Began)).Seconds()))
		}
	}
	if by.content {
		input, output := messagesOf(span)
		d.add(keyInput.String(input), keyOutput.String(output))
	}
}

// providers names who defined each API, which is what the conventions ask for.
var providers = map[string]string{"chat": "openai", "responses": "openai"}

func finishReason(span *projections.Span) string {
	switch {
	case span.Stop == event.OutputLimit:
		return "length"
	case span.Stop == event.ContentRefused:
		return "content_filter"
	case span.Status != event.Completed:
		return "error"
	case span.MadeCalls:
		return "tool_call"
	}
	return "stop"
}
