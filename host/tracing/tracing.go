// Package tracing sends a host's turns to OpenTelemetry, as traces that follow its conventions for generative AI.
//
//	tracer := tracing.New(tracing.Config{Exporter: exporter, Agent: "support"})
//	defer tracer.Shutdown(ctx) // after the host has closed
//	h, err := host.New(host.Config{Store: store, NewRunner: support.New, Tracer: tracer})
//
// A turn is one tree, under the span of the context that submitted it. A span is sent once the commit that ends it is
// stored, with ids and times from the log, so the tree is whole even if the turn has spanned hosts and days. That takes
// a provider of the tracer's own, since only a provider can choose a span's id.
package tracing

import (
	"cmp"
	"context"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/sdk/resource"
	sdk "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/host"
	"github.com/refold/refold/projections"
)

const (
	scopeName = "github.com/refold/refold/host/tracing"

	// maxTraceState is as much of a caller's tracestate as W3C Trace Context asks to have passed on. A longer one is dropped.
	maxTraceState = 512
)

// Config builds a [Tracer]. Only Exporter is required.
type Config struct {
	// Exporter is given spans in batches, off the sessions' loops. If it falls behind by
	// OTEL_BSP_MAX_QUEUE_SIZE spans, further ones are dropped.
	Exporter sdk.SpanExporter
	// Resource describes the service. Default: the SDK's, which reads OTEL_SERVICE_NAME.
	Resource *resource.Resource
	// Sampler must decide by the trace id and the parent alone, so that all hosts agree. Default: the SDK's, which reads OTEL_TRACES_SAMPLER.
	Sampler sdk.Sampler

	// Agent names the agent of the sessions that are no children. A child's is its role. Default: "agent".
	Agent string
	// Content puts users' and models' text, and tools' arguments and results, into the spans.
	Content bool
}

// Tracer is a [host.Tracer]. Several hosts can share one.
type Tracer struct {
	describer describer
	provider  *sdk.TracerProvider
	sending   trace.Tracer
	sampling  trace.Tracer // sends nothing

	// recent has the latest turn for each last byte of an id, since every step of a turn asks for its context again.
	recent [256]atomic.Pointer[turnContext]
}

type turnContext struct {
	turn projections.TurnRef
	span trace.SpanContext
}

var _ host.Tracer = (*Tracer)(nil)

// New returns a tracer, which must be shut down.
func New(c Config) *Tracer {
	ids, sampler := sdk.WithIDGenerator(chosenIDs{}), sdk.WithSampler(c.Sampler)
	provider := sdk.NewTracerProvider(ids, sampler, sdk.WithBatcher(c.Exporter), sdk.WithResource(cmp.Or(c.Resource, resource.Default())))
	return &Tracer{
		describer: describer{agent: cmp.Or(c.Agent, "agent"), content: c.Content},
		provider:  provider,
		sending:   provider.Tracer(scopeName),
		sampling:  sdk.NewTracerProvider(ids, sampler).Tracer(scopeName),
	}
}

// Flush sends the spans that have ended.
func (t *Tracer) Flush(ctx context.Context) error { return t.provider.ForceFlush(ctx) }

// Shutdown sends what it can before ctx ends, and stops the exporter.
func (t *Tracer) Shutdown(ctx context.Context) error { return t.provider.Shutdown(ctx) }

// Caller implements [host.Tracer].
func (*Tracer) Caller(ctx context.Context) event.Trace {
	if !trace.SpanContextFromContext(ctx).IsValid() {
		ctx = inside(host.TraceOf(ctx))
	}
	return traceOf(ctx)
}

// Enter implements [host.Tracer].
func (t *Tracer) Enter(ctx context.Context, turn projections.TurnRef, span host.ID) context.Context {
	ctx = trace.ContextWithSpanContext(ctx, t.contextOf(turn).WithSpanID(spanID(span)))
	return host.WithTrace(ctx, traceOf(ctx))
}

// Ended implements [host.Tracer].
func (t *Tracer) Ended(session *fold.Header, spans []projections.Span) {
	for i := range spans {
		span := &spans[i]
		turn := t.contextOf(span.Turn)
		if !turn.IsSampled() {
			continue
		}
		var parent context.Context
		if span.Kind == projections.TurnSpan {
			parent = inside(span.Turn.Caller)
		} else {
			parent = trace.ContextWithSpanContext(context.Background(), turn.WithSpanID(spanID(span.Parent())))
		}
		d := t.describer.describe(session, span)
		_, sent := t.sending.Start(withID(parent, span.ID()), d.name, trace.WithTimestamp(timeOf(span.Began)), trace.WithSpanKind(d.kind))
		sent.SetAttributes(d.attributes...)
		sent.SetStatus(d.status, "")
		// Jaeger takes a span of no length for a faulty one.
		sent.End(trace.WithTimestamp(timeOf(span.Ended).Add(time.Microsecond)))
	}
}

// contextOf returns the ids of a turn's own span, and whether it is sampled.
func (t *Tracer) contextOf(turn projections.TurnRef) trace.SpanContext {
	recent := &t.recent[turn.ID[len(turn.ID)-1]]
	if known := recent.Load(); known != nil && known.turn == turn {
		return known.span
	}
	_, span := t.sampling.Start(withID(inside(turn.Caller), turn.SpanID()), invokeAgent)
	defer span.End()
	recent.Store(&turnContext{turn, span.SpanContext()})
	return span.SpanContext()
}

// inside returns a context that is in a span of another process, or in none if that is not valid.
func inside(span event.Trace) context.Context {
	if span.Parent == "" {
		return context.Background()
	}
	return propagation.TraceContext{}.Extract(context.Background(), propagation.MapCarrier{"traceparent": span.Parent, "tracestate": span.State})
}

func traceOf(ctx context.Context) event.Trace {
	headers := propagation.MapCarrier{}
	propagation.TraceContext{}.Inject(ctx, headers)
	if len(headers["tracestate"]) > maxTraceState {
		delete(headers, "tracestate")
	}
	return event.Trace{Parent: headers["traceparent"], State: headers["tracestate"]}
}

func timeOf(t event.Time) time.Time { return time.UnixMilli(int64(t)) }
