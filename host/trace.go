package host

import (
	"context"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/host/internal/loop"
	"github.com/refold/refold/projections"
)

// Tracer turns what a host commits into traces. Package tracing has one for OpenTelemetry. Its methods must not block.
type Tracer interface {
	// Caller returns the span that ctx is in, or failing that its [TraceOf], if that is valid. A turn that ctx submits is stored with it.
	Caller(ctx context.Context) event.Trace
	// Enter returns a context that is in one of a turn's spans, which has yet to end.
	Enter(ctx context.Context, turn projections.TurnRef, span ID) context.Context
	// Ended is given the spans that a commit of the session has ended.
	Ended(session *fold.Header, spans []projections.Span)
}

type traceKey struct{}

// WithTrace returns a context whose turns are traced under a span of another process, as a traceparent header names it.
// That has no effect on a host with no [Config.Tracer].
func WithTrace(ctx context.Context, caller event.Trace) context.Context {
	return context.WithValue(ctx, traceKey{}, caller)
}

// TraceOf returns the span that a traced tool call or model call runs in, to be passed on to another process.
func TraceOf(ctx context.Context) event.Trace {
	trace, _ := ctx.Value(traceKey{}).(event.Trace)
	return trace
}

// callerOf returns the span under which a turn that ctx submits is traced.
func (h *Host) callerOf(ctx context.Context) event.Trace {
	if h.cfg.Tracer == nil {
		return event.Trace{}
	}
	return h.cfg.Tracer.Caller(ctx)
}

// traceJob puts a job's context in the span of its work.
func (h *Host) traceJob(job *loop.Job, state *fold.State) {
	if h.cfg.Tracer == nil {
		return
	}
	turn, span := projections.RunningTurn(state), job.Work.ID
	switch {
	case job.Work.Kind == fold.CallModel:
		span = turn.StepSpanID(job.Work.Step)
	case job.Work.Kind == fold.Summarize:
		span = state.Compaction.ID
	case state.Turn == nil || state.Turn.Call(span) == nil:
		return // The call has ended, and perhaps its turn.
	}
	job.SetContext(h.cfg.Tracer.Enter(job.Context(), turn, span))
}
