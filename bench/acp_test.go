package bench

import (
	"testing"

	"github.com/refold/refold/host"
)

func BenchmarkACP(b *testing.B) { compareWithGoAPI(b, ACP) }

// compareWithGoAPI reports an adapter's turns a second with 64 sessions, beside those of the Go API.
func compareWithGoAPI(b *testing.B, adapter func(*host.Host) (Frontend, error)) {
	const sessions = 64
	turns := sized(6400, 128)
	var direct, adapted float64
	for b.Loop() {
		rate, err := TurnRate(b.TempDir(), GoAPI, sessions, turns)
		check(b, err)
		direct += rate
		rate, err = TurnRate(b.TempDir(), adapter, sessions, turns)
		check(b, err)
		adapted += rate
	}
	b.ReportMetric(adapted/float64(b.N), "turns/s")
	b.ReportMetric(direct/float64(b.N), "go-turns/s")
	b.ReportMetric(adapted/direct, "x-go")
}
