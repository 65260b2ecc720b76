//go:build unix

package bench

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/refold/refold/host"
)

// stopwatchSink does nothing but note how long after its commit began each event came.
type stopwatchSink struct {
	mu     sync.Mutex
	delays []time.Duration
}

func (s *stopwatchSink) take(_ context.Context, d host.Delivery) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.delays = append(s.delays, time.Since(d.Time))
	return nil
}

func (s *stopwatchSink) taken() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.delays)
}

// turnTimer returns a function that shares turns among some new sessions, and says how long that took.
func (f fleet) turnTimer(h *host.Host, sessions int) func(turns int) time.Duration {
	conversations := make([]func(string) error, sessions)
	for i := range conversations {
		var err error
		conversations[i], err = goAPI{h}.NewConversation()
		check(f.B, err)
	}
	return func(turns int) time.Duration {
		took, err := timed(func() error { return shareTurns(conversations, turns) })
		check(f.B, err)
		return took
	}
}

// commits counts those of a host's loaded sessions.
func (f fleet) commits(h *host.Host) (count int) {
	for _, session := range h.Loaded() {
		view, err := h.View(f.Context(), session.Session)
		check(f.B, err)
		for record, err := range view.Records(f.Context(), 1) {
			if check(f.B, err); record.Seq == record.Commit {
				count++
			}
		}
	}
	return count
}

// BenchmarkSinks reports the turn rate with a sink and without, and how soon the sink
// is called. The two hosts take turns in short rounds, so that other load falls on both.
func BenchmarkSinks(b *testing.B) {
	const rounds = 10
	onEachStore(b, func(f fleet) {
		for _, sessions := range sized([]int{1, 64}, []int{2}) {
			f.Run(fmt.Sprint("sessions=", sessions), func(b *testing.B) {
				f, sink := fleet{b, f.connect}, &stopwatchSink{}
				cfg := host.Config{NewRunner: host.StepFunc(answerAtOnce).New, Pool: host.NewID().String()}
				plainHost := f.replica(cfg)
				cfg.Pool, cfg.Sinks = host.NewID().String(), map[string]host.Sink{"stopwatch": sink.take}
				sinkingHost := f.replica(cfg)
				plain, sinking := f.turnTimer(plainHost, sessions), f.turnTimer(sinkingHost, sessions)
				perRound := sized(200+20*sessions, 4)
				var without, with time.Duration
				turns := 0
				for f.Loop() {
					for range rounds {
						without += plain(perRound)
						with += sinking(perRound)
						turns += perRound
					}
				}
				f.until("the sink has had every turn", func() bool { return sink.taken() == turns })
				f.ReportMetric(float64(turns)/without.Seconds(), "turns/s-without")
				f.ReportMetric(float64(turns)/with.Seconds(), "turns/s-with")
				f.ReportMetric(100*(1-without.Seconds()/with.Seconds()), "%-of-rate-lost")
				f.ReportMetric(float64(f.commits(sinkingHost)-f.commits(plainHost))/float64(turns), "more-commits/turn")
				f.ReportMetric(percentile(sink.delays, 50), "p50-ms")
				f.ReportMetric(percentile(sink.delays, 99), "p99-ms")
			})
		}
	})
}
