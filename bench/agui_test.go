package bench

import (
	"fmt"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/refold/refold/eventlog/disk"
	"github.com/refold/refold/host"
	"github.com/refold/refold/host/runner/echo"
)

func BenchmarkAGUI(b *testing.B) { compareWithGoAPI(b, AGUI) }

// newThreads returns a way to make threads on a durable host, whose clients send their whole history as real ones do.
func newThreads(b *testing.B) func(turns int) *aguiConversation {
	store, err := disk.New(b.TempDir(), disk.Options{})
	check(b, err)
	h, err := host.New(host.Config{Store: store, NewRunner: echo.New})
	check(b, err)
	frontend, err := AGUI(h)
	check(b, err)
	b.Cleanup(func() { check(b, frontend.Close()) })
	return func(turns int) *aguiConversation {
		c, err := frontend.(*aguiFrontend).connect()
		check(b, err)
		c.keepsAll = true
		for turn := range turns {
			check(b, c.runTurn(fmt.Sprint(turn, " ", commandText)))
		}
		return c
	}
}

// BenchmarkAGUIOldHistory reports all that is allocated for a request with 100 MB of old messages, which is more than is held at any one time.
func BenchmarkAGUIOldHistory(b *testing.B) {
	for _, messageBytes := range []int{100, 100_000, 3_600_000, 100_000_000} {
		b.Run(fmt.Sprintf("message=%dB", messageBytes), func(b *testing.B) {
			c := newThreads(b)(2)
			const emptyMessage = `{"id":"old","role":"user","content":""},`
			old := strings.Replace(emptyMessage, `""`, `"`+strings.Repeat("a", messageBytes-len(emptyMessage))+`"`, 1)
			c.history = slices.Concat([]byte(strings.Repeat(old, max(1, sized(100_000_000, 1)/messageBytes))), c.history)
			c.history = slices.Grow(c.history, 1<<20) // The client shares this process, and must allocate little.

			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			for b.Loop() {
				check(b, c.runTurn(commandText))
			}
			runtime.ReadMemStats(&after)
			b.ReportMetric(mib(int64(after.TotalAlloc-before.TotalAlloc))/float64(b.N), "MiB/request")
		})
	}
}

// BenchmarkAGUIRunStart reports the median time from a request to its first event, on a long thread and on short ones in turn.
func BenchmarkAGUIRunStart(b *testing.B) {
	newThread := newThreads(b)
	long := newThread(sized(1000, 20))
	var shortTimes, longTimes []time.Duration
	for b.Loop() {
		short := newThread(10)
		check(b, short.runTurn(commandText))
		check(b, long.runTurn(commandText))
		shortTimes, longTimes = append(shortTimes, short.started), append(longTimes, long.started)
	}
	median := func(times []time.Duration) float64 {
		slices.Sort(times)
		return float64(times[len(times)/2].Microseconds())
	}
	b.ReportMetric(median(shortTimes), "µs@10")
	b.ReportMetric(median(longTimes), "µs@1000")
	b.ReportMetric(median(longTimes)/median(shortTimes), "x")
}
