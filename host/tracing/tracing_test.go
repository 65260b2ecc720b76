package tracing_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"go.opentelemetry.io/otel/attribute"
	sdk "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
	"github.com/refold/refold/host/runner/agent"
	"github.com/refold/refold/host/runner/agent/agenttest"
	"github.com/refold/refold/host/tracing"
)

const (
	callersTrace = "4bf92f3577b34da6a3ce929d0e0e4736"
	callersSpan  = "00f067aa0ba902b7"
)

var caller = event.Trace{Parent: "00-" + callersTrace + "-" + callersSpan + "-01", State: "vendor=1"}

type order struct {
	Order string `json:"order"`
}

// traced is a host whose spans are kept.
type traced struct {
	*agenttest.Host
	t        *testing.T
	tracer   *tracing.Tracer
	exporter *tracetest.InMemoryExporter
}

func newTraced(t *testing.T, a agent.Agent, config tracing.Config, allow ...string) *traced {
	h := &traced{t: t, exporter: tracetest.NewInMemoryExporter()}
	if config.Exporter == nil {
		config.Exporter = h.exporter
	}
	h.tracer = tracing.New(config)
	t.Cleanup(func() { _ = h.tracer.Shutdown(context.Background()) })
	h.Host = agenttest.NewHost(t, host.Config{NewRunner: a.New, Tracer: h.tracer, Approval: host.Policy{Allow: allow}})
	return h
}

func (h *traced) prompt(ctx context.Context, session, id host.ID) host.Ack {
	h.t.Helper()
	ack, err := h.Submit(ctx, session, id, host.StartTurn{Input: host.Input{Text: "a private question"}})
	if err != nil {
		h.t.Fatal(err)
	}
	return ack
}

func (h *traced) spans() tracetest.SpanStubs {
	h.t.Helper()
	if err := h.tracer.Flush(h.t.Context()); err != nil {
		h.t.Fatal(err)
	}
	return h.exporter.GetSpans()
}

func attributeOf(span tracetest.SpanStub, key attribute.Key) string {
	set := attribute.NewSet(span.Attributes...)
	if value, ok := set.Value(key); ok {
		return value.String()
	}
	return ""
}

func named(t *testing.T, spans tracetest.SpanStubs, name string) tracetest.SpanStub {
	t.Helper()
	i := slices.IndexFunc(spans, func(span tracetest.SpanStub) bool { return span.Name == name })
	if i < 0 {
		t.Fatalf("there is no span %q", name)
	}
	return spans[i]
}

// wantTree checks that the spans are exactly one tree under root, whose siblings are in the order in which they ended.
func wantTree(t *testing.T, spans tracetest.SpanStubs, root string, want ...string) {
	t.Helper()
	var got []string
	var draw func(parent, indent string)
	draw = func(parent, indent string) {
		for _, span := range spans {
			if span.Parent.SpanID().String() == parent && span.SpanContext.TraceID() == spans[0].SpanContext.TraceID() {
				got = append(got, strings.TrimRight(indent+span.Name+" "+attributeOf(span, "error.type"), " "))
				draw(span.SpanContext.SpanID().String(), indent+"  ")
			}
		}
	}
	draw(root, "")
	if diff := cmp.Diff(want, got); diff != "" || len(got) != len(spans) {
		t.Errorf("%d of %d spans are in the tree, which differs:\n%s", len(got), len(spans), diff)
	}
}

func TestATurnWithAChildAnApprovalAndACrashIsOneTree(t *testing.T) {
	var toolsSpan atomic.Value
	refund := agent.Func("refund", "Refund an order.", func(ctx context.Context, _ order) (string, error) {
		toolsSpan.Store(trace.SpanContextFromContext(ctx))
		return "a private result", nil
	})
	clerk := agent.Agent{Tools: []agent.Tool{refund}, Model: agenttest.Script(agenttest.Call("refund", `{"order":"private"}`), agenttest.Say("private"))}
	h := newTraced(t, agent.Agent{
		Tools: []agent.Tool{agent.Child("clerk", "Does refunds.", clerk)},
		Model: agenttest.Script(agenttest.Call("clerk", `{"prompt":"private"}`), agenttest.Say("a private answer")),
	}, tracing.Config{Agent: "support"}, "clerk")
	session := h.NewSession(host.Labels{"tenant": "private"})
	turn := h.prompt(host.WithTrace(t.Context(), caller), session, host.NewID()).Subject

	approval := h.Pending(session)
	h.Restart()
	h.Advance(time.Hour)
	h.CrashAt(agenttest.AfterTool("refund"))
	h.Do(session, host.DecideApproval{Approval: approval.Approval.Approval, Choice: host.AllowOnce})
	h.AwaitCrash()
	h.Restart()
	h.Result(session, turn)

	spans := h.spans()
	wantTree(t, slices.DeleteFunc(slices.Clone(spans), func(span tracetest.SpanStub) bool { return span.Name == "no host" }), callersSpan,
		"invoke_agent support",
		"  chat scripted",
		"  execute_tool clerk",
		"    wait approval",
		"    invoke_agent clerk",
		"      chat scripted",
		"      wait approval",
		"      execute_tool refund outcomeUnknown",
		"      chat scripted",
		"  chat scripted")
	if gap := named(t, spans, "no host"); attributeOf(gap, "error.type") != "crash" || gap.SpanContext.TraceID().String() != callersTrace {
		t.Errorf("the crash shows as %+v", gap)
	}
	if wait := named(t, spans, "wait approval"); wait.EndTime.Sub(wait.StartTime) < time.Hour {
		t.Errorf("an hour's wait took %v", wait.EndTime.Sub(wait.StartTime))
	}
	if got, want := toolsSpan.Load().(trace.SpanContext), named(t, spans, "execute_tool refund").SpanContext; got.SpanID() != want.SpanID() ||
		got.TraceID().String() != callersTrace || got.TraceState().String() != caller.State {
		t.Errorf("the tool ran in %v, and its span is %v", got, want)
	}
	if all := fmt.Sprint(spans); strings.Contains(all, "private") {
		t.Errorf("the spans hold a user's text: %s", all)
	}
}

func TestAModelCallIsOneSpanOverItsRetriesAndHosts(t *testing.T) {
	var attempts atomic.Int32
	h := newTraced(t, agent.Agent{Model: agenttest.Model(func(agenttest.Conversation) agenttest.Reply {
		if attempts.Add(1) == 1 {
			return agenttest.Reply{Err: &agent.ModelError{Class: agent.Transient, Status: 429, Message: "private", RetryAfter: 5 * time.Minute}}
		}
		return agenttest.Reply{Text: "done", Response: agent.Response{Usage: &event.Usage{Input: 30, Cached: 20, Output: 7}}}
	})}, tracing.Config{})
	session := h.NewSession(nil)
	turn := h.prompt(t.Context(), session, host.NewID()).Subject
	h.Waiting(session)
	h.Restart()
	h.Advance(10 * time.Minute)
	h.Result(session, turn)

	spans := h.spans()
	wantTree(t, spans, trace.SpanID{}.String(), "invoke_agent agent", "  chat scripted", "    wait retry")
	chat := named(t, spans, "chat scripted")
	if took := chat.EndTime.Sub(chat.StartTime); took < 10*time.Minute || chat.SpanKind != trace.SpanKindClient {
		t.Errorf("it is a %v span of %v", chat.SpanKind, took)
	}
	for key, want := range map[attribute.Key]string{
		"gen_ai.usage.input_tokens": "30", "gen_ai.usage.cache_read.input_tokens": "20", "gen_ai.usage.output_tokens": "7",
		"gen_ai.conversation.id": session.String(), "gen_ai.response.finish_reasons": `["stop"]`, "gen_ai.provider.name": "agenttest",
	} {
		if got := attributeOf(chat, key); got != want {
			t.Errorf("%s is %q, and not %q", key, got, want)
		}
	}
}

func TestAFailedTurnNamesItsKindOfError(t *testing.T) {
	h := newTraced(t, agent.Agent{Model: agenttest.Script(agenttest.Fail(agent.Permanent, "private"))}, tracing.Config{})
	session := h.NewSession(nil)
	h.Result(session, h.prompt(t.Context(), session, host.NewID()).Subject)
	wantTree(t, h.spans(), trace.SpanID{}.String(), "invoke_agent agent modelError", "  chat scripted modelError")
}

func TestARetryFromAnotherSpanIsTheSameCommand(t *testing.T) {
	h := newTraced(t, agent.Agent{Model: agenttest.Script(agenttest.Say("done"))}, tracing.Config{})
	session, id := h.NewSession(nil), host.NewID()
	ctx, span := sdk.NewTracerProvider().Tracer("service").Start(host.WithTrace(t.Context(), caller), "request")
	h.Result(session, h.prompt(ctx, session, id).Subject)
	if !h.prompt(host.WithTrace(t.Context(), caller), session, id).Replayed {
		t.Error("the retry was not a replay")
	}
	wantTree(t, h.spans(), span.SpanContext().SpanID().String(), "invoke_agent agent", "  chat scripted")
}

func TestACallerThatIsNotValidIsLeftOutAndOneThatIsNotSampledIsObeyed(t *testing.T) {
	h := newTraced(t, agent.Agent{Model: agenttest.Script(agenttest.Say("done"))}, tracing.Config{})
	session := h.NewSession(nil)
	for _, parent := range []string{strings.TrimSuffix(caller.Parent, "01") + "00", "private\x00" + strings.Repeat("x", 1<<20)} {
		h.Result(session, h.prompt(host.WithTrace(t.Context(), event.Trace{Parent: parent}), session, host.NewID()).Subject)
	}
	wantTree(t, h.spans(), trace.SpanID{}.String(), "invoke_agent agent", "  chat scripted")
}

func TestARatioSamplesWholeTurns(t *testing.T) {
	const turns = 200
	h := newTraced(t, agent.Agent{Model: agenttest.Script(agenttest.Say("done"))}, tracing.Config{Sampler: sdk.ParentBased(sdk.TraceIDRatioBased(0.25))})
	session := h.NewSession(nil)
	for range turns {
		h.Result(session, h.Prompt(session, "hello"))
	}
	sizes := map[trace.TraceID]int{}
	for _, span := range h.spans() {
		sizes[span.SpanContext.TraceID()]++
	}
	for id, size := range sizes {
		if size != 2 {
			t.Errorf("trace %s has %d spans", id, size)
		}
	}
	if len(sizes) < 15 || len(sizes) > 90 { // more than six standard deviations from 50
		t.Errorf("%d of %d turns were sampled", len(sizes), turns)
	}
}

func TestContentIsSentOnlyIfAskedFor(t *testing.T) {
	look := agent.Func("look", "Looks.", func(context.Context, order) (string, error) { return "shipped", nil }, agent.ReadOnly)
	h := newTraced(t, agent.Agent{Tools: []agent.Tool{look}, Model: agenttest.Script(agenttest.Call("look", `{"order":"7"}`), agenttest.Say("It has shipped."))},
		tracing.Config{Content: true}, "look")
	session := h.NewSession(nil)
	h.Result(session, h.Prompt(session, "Where is it?"))
	spans := h.spans()
	got := []string{
		attributeOf(spans[0], "gen_ai.input.messages"), attributeOf(spans[1], "gen_ai.tool.call.arguments"),
		attributeOf(spans[1], "gen_ai.tool.call.result"), attributeOf(spans[2], "gen_ai.output.messages"),
	}
	want := []string{
		`[{"role":"user","parts":[{"type":"text","content":"Where is it?"}]}]`, `{"order":"7"}`,
		"shipped", `[{"role":"assistant","parts":[{"type":"text","content":"It has shipped."}],"finish_reason":"stop"}]`,
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

// stuckExporter takes nothing until it is released.
type stuckExporter struct {
	*tracetest.InMemoryExporter
	released chan struct{}
}

func (e stuckExporter) ExportSpans(ctx context.Context, spans []sdk.ReadOnlySpan) error {
	<-e.released
	return e.InMemoryExporter.ExportSpans(context.WithoutCancel(ctx), spans)
}

func TestAStuckCollectorDelaysNoTurnAndItsBacklogIsBounded(t *testing.T) {
	t.Setenv("OTEL_BSP_MAX_QUEUE_SIZE", "8")
	t.Setenv("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", "2")
	stuck := stuckExporter{tracetest.NewInMemoryExporter(), make(chan struct{})}
	h := newTraced(t, agent.Agent{Model: agenttest.Script(agenttest.Say("done"))}, tracing.Config{Exporter: stuck})
	h.exporter = stuck.InMemoryExporter
	session := h.NewSession(nil)
	for range 30 {
		h.Result(session, h.Prompt(session, "hello"))
	}
	close(stuck.released)
	if kept := len(h.spans()); kept == 0 || kept > 8+2 {
		t.Errorf("%d of 60 spans were kept", kept)
	}
}
