package metrics

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/refold/refold/host"
)

// catalogTimeout is well below Prometheus's default time for a scrape.
const catalogTimeout = 3 * time.Second

var (
	waitingSessions = prometheus.NewDesc("sessions_waiting",
		"Sessions of the whole store that wait for an approval or an answer, loaded or not.", nil, nil)
	oldestWait = prometheus.NewDesc("oldest_waiting_approval_age_seconds",
		"How long the store's oldest open approval or question has waited, or 0.", nil, nil)
	waitingForKind = prometheus.NewDesc("sessions_waiting_for", "Sessions of the whole store that have a wait of this kind.", []string{"kind"}, nil)

	strandedSessions    = prometheus.NewDesc("sessions_stranded", "Sessions whose work has been due for a minute with no host.", nil, nil)
	unresolvedSessions  = prometheus.NewDesc("sessions_unresolved", "Sessions with a call whose outcome is unknown, and that nobody has resolved.", nil, nil)
	undeliveredSessions = prometheus.NewDesc("sessions_undelivered", "Sessions with an event that a sink has yet to be given.", nil, nil)
)

// Host reports on all the sessions of h's store, loaded or not. Each scrape then makes about ten queries of the catalog.
func (m *Metrics) Host(h *host.Host) { m.store.host.Store(h) }

// storeCollector reads the catalog, because a waiting session is soon unloaded and then no host tells an observer about it.
type storeCollector struct{ host atomic.Pointer[host.Host] }

func (*storeCollector) Describe(descriptions chan<- *prometheus.Desc) {
	for _, description := range []*prometheus.Desc{waitingSessions, oldestWait, waitingForKind, strandedSessions, unresolvedSessions, undeliveredSessions} {
		descriptions <- description
	}
}

// Collect leaves its series out while the store cannot be read. An error would fail
// the whole scrape, just when the other series are needed.
func (c *storeCollector) Collect(series chan<- prometheus.Metric) {
	h := c.host.Load()
	if h == nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), catalogTimeout)
	defer cancel()
	count := func(description *prometheus.Desc, query host.Query, labels ...string) {
		if sessions, err := h.Count(ctx, query); err == nil {
			series <- prometheus.MustNewConstMetric(description, prometheus.GaugeValue, float64(sessions), labels...)
		}
	}
	count(strandedSessions, host.Query{Phase: host.PhaseStranded})
	count(undeliveredSessions, host.Query{Undelivered: true})
	for _, kind := range waitKinds {
		count(waitingForKind, host.Query{WaitsFor: kind}, string(kind))
	}
	if waiting, err := h.Waiting(ctx); err == nil {
		series <- prometheus.MustNewConstMetric(waitingSessions, prometheus.GaugeValue, float64(waiting.Count))
		series <- prometheus.MustNewConstMetric(oldestWait, prometheus.GaugeValue, waiting.Longest.Seconds())
	}
	// This comes last, since it reads the log of each session whose host may have died.
	count(unresolvedSessions, host.Query{Unknown: true})
}
