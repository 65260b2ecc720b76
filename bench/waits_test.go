//go:build unix

package bench

import (
	"context"
	"fmt"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/prometheus/procfs"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
	"github.com/refold/refold/host/runner/agent"
	"github.com/refold/refold/host/runner/agent/agenttest"
)

// sleepers is an agent whose prompt is a time. It sleeps until then, and notes how much later its model is called again.
type sleepers struct {
	mu       sync.Mutex
	lateness []time.Duration
}

func (s *sleepers) config() host.Config {
	type alarm struct{ At time.Time }
	sleeper := agent.Agent{
		Model: agenttest.Model(s.reply),
		Tools: []agent.Tool{agent.Func("sleep", "Sleeps.", func(_ context.Context, a alarm) (string, error) {
			return "", agent.Sleep(time.Until(a.At))
		}, agent.ReadOnly)},
	}
	return host.Config{NewRunner: sleeper.New, Pool: "sleepers", IdleTimeout: 50 * time.Millisecond, Approval: host.Policy{Mode: event.AllowAll}}
}

func (s *sleepers) reply(c agenttest.Conversation) agenttest.Reply {
	if len(c.Results) == 0 {
		return agenttest.Call("sleep", fmt.Sprintf(`{"At": %q}`, c.Prompt))
	}
	due, err := time.Parse(time.RFC3339Nano, c.Prompt)
	if err != nil {
		return agenttest.Fail(agent.Transient, err.Error())
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lateness = append(s.lateness, time.Since(due))
	return agenttest.Say("awake")
}

func (s *sleepers) awake() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.lateness)
}

func (f fleet) openFiles() int {
	self, err := procfs.Self()
	check(f.B, err)
	count, err := self.FileDescriptorsLen()
	check(f.B, err)
	return count
}

// BenchmarkWaitingSessions reports what a host holds and spends while its sessions sleep for a day.
func BenchmarkWaitingSessions(b *testing.B) {
	onEachStore(b, func(f fleet) {
		h, waiting := f.replica(new(sleepers).config()), 0
		tomorrow := time.Now().Add(24 * time.Hour).Format(time.RFC3339Nano)
		for _, sessions := range sized([]int{1000, 100_000}, []int{20}) {
			f.Run(fmt.Sprint("sessions=", sessions), func(b *testing.B) {
				f := fleet{b, f.connect}
				for waiting < sessions {
					waiting += len(f.startTurns(h, min(sessions-waiting, 1000), func(int) string { return tomorrow }))
					f.untilUnloaded(h)
				}
				time.Sleep(sized(10*time.Second, 0)) // The store is still tidying up after the writes.
				runtime.GC()
				f.reportIdleCost()
				f.ReportMetric(float64(runtime.NumGoroutine()), "goroutines")
				f.ReportMetric(float64(f.openFiles()), "descriptors")
			})
		}
	})
}

// BenchmarkTimers puts sessions to sleep, lets them unload, and reports how late they wake:
// when their times are spread out, and when all fall due together.
func BenchmarkTimers(b *testing.B) {
	for _, shape := range []struct {
		name      string
		sessions  int
		lead, gap time.Duration // before the first falls due, and between two
	}{
		{"spread", sized(500, 10), sized(8*time.Second, time.Second), 20 * time.Millisecond},
		{"together", sized(10_000, 10), sized(45*time.Second, time.Second), 0},
	} {
		b.Run(shape.name, func(b *testing.B) {
			onEachStore(b, func(f fleet) {
				for f.Loop() {
					var s sleepers
					cfg := s.config()
					cfg.Pool = host.NewID().String() // The hosts of earlier iterations must not wake these.
					h, first := f.replica(cfg), time.Now().Add(shape.lead)
					f.startTurns(h, shape.sessions, func(i int) string { return first.Add(time.Duration(i) * shape.gap).Format(time.RFC3339Nano) })
					f.untilUnloaded(h)
					if time.Now().After(first) && !testing.Short() {
						f.Fatal("this machine is too slow to put the sessions to sleep before the first is due")
					}
					f.until("all are awake", func() bool { return s.awake() == shape.sessions })
					f.ReportMetric(float64(shape.sessions)/time.Since(first).Seconds(), "woken/s")
					f.ReportMetric(percentile(s.lateness, 50), "p50-late-ms")
					f.ReportMetric(percentile(s.lateness, 99), "p99-late-ms")
				}
			})
		})
	}
}
