package metrics

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/host"
	"github.com/refold/refold/host/stored"
	"github.com/refold/refold/projections"
)

var _ host.CommitObserver = (*Metrics)(nil)

var waitKinds = []host.WaitKind{host.ForApproval, host.ForQuestion, host.ForCall, host.ForTimer, host.ForRetry}

// workSeries describe what turns spend their tokens and their time on.
type workSeries struct {
	tokens, retries, waits          *prometheus.CounterVec
	modelTime, firstToken, toolTime *prometheus.HistogramVec
	expiredRequests, droppedEvents  prometheus.Counter

	models, tools names
}

func newWorkSeries(f promauto.Factory) *workSeries {
	counters := func(name, help string, labels ...string) *prometheus.CounterVec {
		return f.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
	}
	durations := func(name, help string, labels ...string) *prometheus.HistogramVec {
		return f.NewHistogramVec(prometheus.HistogramOpts{Name: name, Help: help, Buckets: prometheus.ExponentialBuckets(0.01, 2, 17)}, labels)
	}
	w := &workSeries{
		tokens:     counters("tokens_total", "Tokens of model calls. Cached and cache_write are parts of input, and reasoning is part of output.", "model", "type"),
		retries:    counters("retries_total", "Failed attempts that will be made again, at a step or at a call.", "of"),
		waits:      counters("waits_total", "Waits begun.", "kind"),
		modelTime:  durations("model_duration_seconds", "Time of a model call's last attempt.", "model"),
		firstToken: durations("model_first_token_seconds", "Time from the start of that attempt to its first token.", "model"),
		toolTime:   durations("tool_duration_seconds", "Time from a call's first permission to its end.", "tool", "terminal"),

		expiredRequests: newCounter(f, "requests_expired_total", "Approvals and questions that nobody answered in time."),
		droppedEvents:   newCounter(f, "events_dropped_total", "Events that a sink was never given."),
	}
	// These start at zero, so that their first increase shows.
	w.retries.WithLabelValues("step")
	w.retries.WithLabelValues("call")
	for _, kind := range waitKinds {
		w.waits.WithLabelValues(string(kind))
	}
	return w
}

// Models lets labels hold the given names of models. A model that a client has chosen for its
// session is otherwise counted as "other", unless the host also uses it by default: its name may be any text.
func (m *Metrics) Models(names ...string) {
	for _, name := range names {
		m.work.models.label(name, true)
	}
}

// ObserveCommit implements [host.CommitObserver].
func (m *Metrics) ObserveCommit(commit stored.Commit) {
	for _, e := range commit.Events {
		m.work.countEvent(commit.State, e)
	}
	for i := range commit.Spans {
		m.work.timeSpan(commit.State, &commit.Spans[i])
	}
}

// countEvent leaves out what a parent repeats from its child's log.
func (w *workSeries) countEvent(state *fold.State, e event.Event) {
	switch e := e.(type) {
	case *event.UsageReported:
		if e.Child == (event.ID{}) {
			w.countTokens(w.modelLabel(state, e.Model), e.Usage)
		}
	case *event.ApprovalRequested:
		countIf(e.Child == event.ID{}, w.waits.WithLabelValues(string(host.ForApproval)))
	case *event.PromptRequested:
		countIf(e.Child == event.ID{}, w.waits.WithLabelValues(string(host.ForQuestion)))
	case *event.WaitBegan:
		call, _ := state.CallOf(fold.Work{ID: e.Item})
		countIf(call.Child == "", w.waits.WithLabelValues(string(e.For)))
		countIf(e.Failed && e.Item == event.ID{}, w.retries.WithLabelValues("step"))
		countIf(e.Item != event.ID{} && (e.Failed || e.Lost && !e.Reconcile), w.retries.WithLabelValues("call"))
	case *event.ApprovalResolved:
		countIf(e.Expired, w.expiredRequests)
	case *event.PromptSettled:
		countIf(e.Expired, w.expiredRequests)
	case *event.SinkAdvanced:
		countIf(e.Dropped != "", w.droppedEvents)
	}
}

func (w *workSeries) modelLabel(state *fold.State, model string) string {
	return w.models.label(model, !state.Header.Model.Chosen)
}

func countIf(condition bool, counter prometheus.Counter) {
	if condition {
		counter.Inc()
	}
}

func (w *workSeries) countTokens(model string, usage event.Usage) {
	add := func(kind string, tokens int64) { w.tokens.WithLabelValues(model, kind).Add(float64(max(0, tokens))) }
	add("input", usage.Input)
	add("output", usage.Output)
	add("cached", usage.Cached)
	add("cache_write", usage.CacheWrite)
	add("reasoning", usage.Reasoning)
}

func (w *workSeries) timeSpan(state *fold.State, span *projections.Span) {
	switch {
	case span.Kind == projections.ModelSpan && span.Request != nil:
		model := w.modelLabel(state, span.Name)
		w.modelTime.WithLabelValues(model).Observe(secondsBetween(span.Request.Began, span.Ended))
		if span.Request.FirstToken != 0 {
			w.firstToken.WithLabelValues(model).Observe(secondsBetween(span.Request.Began, span.Request.FirstToken))
		}
	case span.Kind == projections.ToolSpan:
		// A name that the model has made up is refused, and so has no span. A page names its own tools.
		tool := w.tools.label(span.Name, !span.Call.ByClient)
		w.toolTime.WithLabelValues(tool, string(span.Status)).Observe(secondsBetween(span.Began, span.Ended))
	}
}

func secondsBetween(from, to event.Time) float64 { return max(0, to.Time().Sub(from.Time()).Seconds()) }
