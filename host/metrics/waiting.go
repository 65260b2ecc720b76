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
)

// Host reports on the sessions of h's store that wait for a person. Each scrape then makes one query of the catalog.
func (m *Metrics) Host(h *host.Host) { m.waiting.host.Store(h) }

// waitingCollector reads the catalog, because a parked session is soon unloaded and then no host tells an observer about it.
type waitingCollector struct{ host atomic.Pointer[host.Host] }

func (*waitingCollector) Describe(descriptions chan<- *prometheus.Desc) {
	descriptions <- waitingSessions
	descriptions <- oldestWait
}

// Collect leaves its series out while the store cannot be read. An error would fail
// the whole scrape, just when the other series are needed.
func (c *waitingCollector) Collect(series chan<- prometheus.Metric) {
	h := c.host.Load()
	if h == nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), catalogTimeout)
	defer cancel()
	waiting, err := h.Waiting(ctx)
	if err != nil {
		return
	}
	series <- prometheus.MustNewConstMetric(waitingSessions, prometheus.GaugeValue, float64(waiting.Count))
	series <- prometheus.MustNewConstMetric(oldestWait, prometheus.GaugeValue, waiting.Longest.Seconds())
}
