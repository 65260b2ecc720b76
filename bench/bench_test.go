package bench

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"testing"
	"time"
)

func TestMain(m *testing.M) {
	ServeIfChild()
	os.Exit(m.Run())
}

// sized returns full, or small under -short.
func sized[T any](full, small T) T {
	if testing.Short() {
		return small
	}
	return full
}

func check(b *testing.B, err error) {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
}

func fill(b *testing.B, sessions, events int, ending Ending) Stored {
	b.Helper()
	stored, err := Fill(b.TempDir(), sessions, events, ending)
	check(b, err)
	return stored
}

func build(b *testing.B) Binary {
	b.Helper()
	binary, err := Build(b.TempDir())
	check(b, err)
	return binary
}

// report runs a workload that keeps its own time.
func report(b *testing.B, name string, measure func() (time.Duration, error)) {
	b.Run(name, func(b *testing.B) {
		var total time.Duration
		for b.Loop() {
			took, err := measure()
			check(b, err)
			total += took
		}
		b.ReportMetric(float64(total)/float64(b.N), "ns/op")
	})
}

func BenchmarkAcks(b *testing.B) {
	stores := []struct {
		name string
		open func(dir string) (Store, error)
	}{{"durable", Durable}, {"ephemeral", Ephemeral}, {"stdio", Stdio}}
	for _, s := range stores {
		for _, shape := range []Shape{{1, 1}, {16, 1}, {256, 1}, {1, 64}} {
			b.Run(fmt.Sprintf("%s/sessions=%d/inflight=%d", s.name, shape.Sessions, shape.InFlight), func(b *testing.B) {
				store, err := s.open(b.TempDir())
				check(b, err)
				defer func() { check(b, store.Close()) }()
				sessions, err := NewSessions(store, shape.Sessions)
				check(b, err)
				b.ReportAllocs()
				b.ResetTimer()
				result, err := Drive(sessions, shape.InFlight, Limit{b.N, time.Hour})
				b.StopTimer()
				check(b, err)
				b.ReportMetric(result.Rate(), "acks/s")
				b.ReportMetric(float64(result.Percentile(50)), "p50-ns")
				b.ReportMetric(float64(result.Percentile(99)), "p99-ns")
			})
		}
	}
}

func BenchmarkEviction(b *testing.B) {
	var before, after float64
	for b.Loop() {
		filling, evicting, err := AroundEviction(sized[int64](64<<20, 1<<20))
		check(b, err)
		before, after = before+filling, after+evicting
	}
	b.ReportMetric(before/float64(b.N), "acks/s-before")
	b.ReportMetric(after/float64(b.N), "acks/s-after")
}

func BenchmarkReplay(b *testing.B) {
	stored, lines := fill(b, 1, sized(1_000_000, 10_000), Closed), filepath.Join(b.TempDir(), "events.jsonl")
	check(b, stored.WriteJSONLines(lines))
	report(b, "log", stored.Replay)
	report(b, "jsonlines", func() (time.Duration, error) { return DecodeJSONLines(lines) })
}

func BenchmarkColdSession(b *testing.B) {
	binary := build(b)
	for _, events := range sized([]int{10_000, 1_000_000}, []int{10_000}) {
		stored := fill(b, 1, events, Closed)
		report(b, fmt.Sprintf("page/events=%d", events), func() (time.Duration, error) { return binary.Page(stored) })
		report(b, fmt.Sprintf("resume/events=%d", events), func() (time.Duration, error) { return binary.Resume(stored) })
		report(b, fmt.Sprintf("resume-killed/events=%d", events), func() (time.Duration, error) {
			if err := stored.Kill(1000); err != nil {
				return 0, err
			}
			return binary.Resume(stored)
		})
	}
}

func BenchmarkList(b *testing.B) {
	binary := build(b)
	for _, sessions := range sized([]int{1000, 10_000}, []int{100}) {
		for _, ending := range []Ending{Closed, Killed} {
			stored := fill(b, sessions, 20, ending)
			report(b, fmt.Sprintf("sessions=%d/killed=%t", sessions, ending), func() (time.Duration, error) { return binary.List(stored) })
		}
	}
}

func needProc(b *testing.B) {
	if runtime.GOOS != "linux" {
		b.Skip("resident memory is read from /proc")
	}
}

func mib(bytes int64) float64 { return float64(bytes) / (1 << 20) }

func BenchmarkIdleMemory(b *testing.B) {
	needProc(b)
	binary, stored := build(b), fill(b, sized(1000, 20), EventsIn100KB, Closed)
	for b.Loop() {
		memory, err := binary.Idle(stored)
		check(b, err)
		b.ReportMetric(mib(memory.Now), "MiB")
	}
}

// BenchmarkEphemeralMemory fails if a process outgrows its allowance, which no load on the machine excuses.
func BenchmarkEphemeralMemory(b *testing.B) {
	needProc(b)
	binary, floods := build(b), Floods(1<<20, 16<<10)
	if !testing.Short() {
		// Small prompts fill the budget with what cannot be evicted: the ledger, or the sessions.
		floods = slices.Concat(Floods(16<<20, 16<<10), Floods(256<<20, 64<<10), Floods(16<<20, CommandBytes),
			[]Flood{{Limit: 64 << 20, PromptBytes: CommandBytes, InFlight: 256}})
	}
	for _, f := range floods {
		b.Run(fmt.Sprintf("limit=%dMiB/prompt=%d/turns=%d/inflight=%d", f.Limit>>20, f.PromptBytes, f.Turns, f.InFlight), func(b *testing.B) {
			for b.Loop() {
				result, err := binary.Flood(f)
				check(b, err)
				reportPeak(b, result.Peak, f.Allowance())
				b.ReportMetric(100*result.Refused, "%refused")
			}
		})
	}
	tools := ToolFlood{Limit: 16 << 20, Turns: sized(50, 10), Calls: 4, ResultBytes: 1 << 20}
	b.Run(fmt.Sprintf("limit=%dMiB/results=%dx%d/turns=%d", tools.Limit>>20, tools.Calls, tools.ResultBytes, tools.Turns), func(b *testing.B) {
		for b.Loop() {
			memory, err := binary.FloodTools(tools)
			check(b, err)
			reportPeak(b, memory.Peak, tools.Allowance())
		}
	})
}

func reportPeak(b *testing.B, peak, allowance int64) {
	if peak >= allowance {
		b.Errorf("peak resident memory is %.0f MiB, want under %.0f", mib(peak), mib(allowance))
	}
	b.ReportMetric(mib(peak), "peak-MiB")
}
