package metrics

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
)

var _ host.RecoveryObserver = (*Metrics)(nil)

// recoveryCounters count how work is kept going.
type recoveryCounters struct {
	takeovers, adoptions, lostLeases, unknownOutcomes prometheus.Counter

	compactions *prometheus.CounterVec
}

func newRecoveryCounters(f promauto.Factory) recoveryCounters {
	return recoveryCounters{
		takeovers:       newCounter(f, "takeovers_total", "Turns carried on after their host died."),
		adoptions:       newCounter(f, "adoptions_total", "Sessions loaded for the pool without being asked."),
		lostLeases:      newCounter(f, "leases_lost_total", "Sessions closed because this host lost their lease."),
		unknownOutcomes: newCounter(f, "unknown_outcomes_total", "Tool calls that may have had their effect and have no result."),
		compactions:     newEndingCounter(f, "compactions_total", "Compactions ended."),
	}
}

// TookOver implements [host.RecoveryObserver].
func (m *Metrics) TookOver() { m.recovery.takeovers.Inc() }

// Adopted implements [host.RecoveryObserver].
func (m *Metrics) Adopted() { m.recovery.adoptions.Inc() }

// LeaseLost implements [host.RecoveryObserver].
func (m *Metrics) LeaseLost() { m.recovery.lostLeases.Inc() }

// OutcomeUnknown implements [host.RecoveryObserver].
func (m *Metrics) OutcomeUnknown() { m.recovery.unknownOutcomes.Inc() }

// CompactionEnded implements [host.RecoveryObserver].
func (m *Metrics) CompactionEnded(status event.Status) {
	m.recovery.compactions.WithLabelValues(string(status)).Inc()
}
