// Package metrics shows a host's work to Prometheus. No label holds a session
// id or a user's text. docs/operating.md lists the series; a Grafana dashboard
// and alert rules lie beside this file.
package metrics

import (
	"errors"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/eventlog/ring"
	"github.com/refold/refold/host"
)

// Metrics is the collectors of one host. Set it as the host's Observer, pass the store
// through [Metrics.Disk] or [Metrics.Ring] if it is one of those, and give the host to [Metrics.Host].
type Metrics struct {
	commands, turns *prometheus.CounterVec

	ack, fsync, load                        prometheus.Histogram
	commitEvents, commitBytes, loadedEvents prometheus.Histogram

	sessions, approvals prometheus.Gauge

	ceiling, conflicts, gaps             prometheus.Counter
	tornTails, corruption, appendFailure prometheus.Counter

	recovery recoveryCounters
	work     *workSeries
	store    storeCollector
	ring     atomic.Pointer[ring.Store]
}

// New registers the collectors. Like MustRegister, it panics if registry already has them.
func New(registry prometheus.Registerer) *Metrics {
	registry = prometheus.WrapRegistererWithPrefix("refold_", registry)
	f := promauto.With(registry)
	histogram := func(name, help string, start, factor float64, count int) prometheus.Histogram {
		return f.NewHistogram(prometheus.HistogramOpts{Name: name, Help: help, Buckets: prometheus.ExponentialBuckets(start, factor, count)})
	}
	m := &Metrics{
		commands: f.NewCounterVec(prometheus.CounterOpts{Name: "commands_total", Help: "Commands and opens answered."}, []string{"method", "outcome"}),
		turns:    newEndingCounter(f, "turns_total", "Turns ended."),
		recovery: newRecoveryCounters(f),
		work:     newWorkSeries(f),

		ack:          histogram("ack_duration_seconds", "Time from a command's arrival to its answer.", 25e-6, 2, 19),
		fsync:        histogram("fsync_duration_seconds", "Time to sync a log, a file or a directory.", 25e-6, 2, 19),
		load:         histogram("load_duration_seconds", "Time to fold a stored session.", 100e-6, 2, 18),
		commitEvents: histogram("commit_events", "Events in a commit.", 1, 2, 12),
		commitBytes:  histogram("commit_bytes", "Size of a commit's events.", 128, 4, 10),
		loadedEvents: histogram("load_replayed_events", "Events folded to load a session, after its snapshot.", 1, 4, 12),

		sessions:  f.NewGauge(prometheus.GaugeOpts{Name: "sessions_loaded", Help: "Sessions open in this host."}),
		approvals: f.NewGauge(prometheus.GaugeOpts{Name: "approvals_pending", Help: "Approvals of loaded sessions that wait for a decision."}),

		ceiling:       newCounter(f, "ceiling_refusals_total", "Approval modes refused by the ceiling."),
		conflicts:     newCounter(f, "pin_conflicts_total", "Statements refused by a pinned fact."),
		gaps:          newCounter(f, "view_gaps_total", "Gaps sent to clients that fell behind."),
		tornTails:     newCounter(f, "torn_tails_total", "Torn last commits set aside at load."),
		corruption:    newCounter(f, "corruption_errors_total", "Reads and loads that met a corrupt log."),
		appendFailure: newCounter(f, "append_failures_total", "Appends that failed and closed their session."),
	}
	registry.MustRegister(&m.store)
	f.NewGaugeFunc(prometheus.GaugeOpts{Name: "ring_bytes", Help: "Ephemeral memory in use."}, func() float64 { return float64(m.ringStats().Used) })
	f.NewGaugeFunc(prometheus.GaugeOpts{Name: "ring_limit_bytes", Help: "Ephemeral memory budget."}, func() float64 { return float64(m.ringStats().Limit) })
	f.NewCounterFunc(prometheus.CounterOpts{Name: "ring_evicted_events_total", Help: "Events evicted from ephemeral sessions."},
		func() float64 { return float64(m.ringStats().Evicted) })
	return m
}

func newCounter(f promauto.Factory, name, help string) prometheus.Counter {
	return f.NewCounter(prometheus.CounterOpts{Name: name, Help: help})
}

// newEndingCounter counts by how something ended. Each series starts at zero, so that its first increase shows.
func newEndingCounter(f promauto.Factory, name, help string) *prometheus.CounterVec {
	counters := f.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, []string{"terminal"})
	for _, terminal := range []event.Status{event.Completed, event.Failed, event.Cancelled} {
		counters.WithLabelValues(string(terminal))
	}
	return counters
}

// Ring reports on an ephemeral store, and returns it.
func (m *Metrics) Ring(store *ring.Store) *ring.Store {
	m.ring.Store(store)
	return store
}

func (m *Metrics) ringStats() ring.Stats {
	if store := m.ring.Load(); store != nil {
		return store.Stats()
	}
	return ring.Stats{}
}

// Gap counts a view/gap. It is the OnGap of package msp's options.
func (m *Metrics) Gap() { m.gaps.Inc() }

// Answered implements [host.Observer].
func (m *Metrics) Answered(method event.Method, replayed bool, err error, took time.Duration) {
	outcome := "accepted"
	if replayed {
		outcome = "replayed"
	} else if err != nil {
		outcome = "rejected"
	}
	m.commands.WithLabelValues(string(method), outcome).Inc()
	m.ack.Observe(max(0, took.Seconds()))
	if rejection, ok := errors.AsType[*host.Rejection](err); ok && !replayed {
		switch rejection.Reason {
		case event.AboveCeiling:
			m.ceiling.Inc()
		case event.RlmConfigConflict, event.FactConflict:
			m.conflicts.Inc()
		}
	}
}

// Committed implements [host.Observer].
func (m *Metrics) Committed(events, bytes int) {
	m.commitEvents.Observe(float64(events))
	m.commitBytes.Observe(float64(bytes))
}

// Loaded implements [host.Observer].
func (m *Metrics) Loaded(events int, took time.Duration) {
	m.loadedEvents.Observe(float64(events))
	m.load.Observe(max(0, took.Seconds()))
}

// TurnEnded implements [host.Observer].
func (m *Metrics) TurnEnded(terminal event.Status) { m.turns.WithLabelValues(string(terminal)).Inc() }

// Sessions implements [host.Observer].
func (m *Metrics) Sessions(delta int) { m.sessions.Add(float64(delta)) }

// PendingApprovals implements [host.Observer].
func (m *Metrics) PendingApprovals(delta int) { m.approvals.Add(float64(delta)) }

// AppendFailed implements [host.Observer].
func (m *Metrics) AppendFailed() { m.appendFailure.Inc() }

// CorruptionFound implements [host.Observer].
func (m *Metrics) CorruptionFound() { m.corruption.Inc() }
