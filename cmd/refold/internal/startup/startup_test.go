package startup

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"strconv"
	"testing"
	"time"
)

func TestGOGCHoldsAfterTheFirstCollection(t *testing.T) {
	gcPercent := func() int {
		sample := []metrics.Sample{{Name: "/gc/gogc:percent"}}
		metrics.Read(sample)
		return int(int64(sample[0].Value.Uint64()))
	}
	// The package's own call must be undone first, or that could fall among the cases.
	for os.Getenv("GOGC") != strconv.Itoa(startingPercent) && gcPercent() == startingPercent {
		runtime.GC()
	}
	defer debug.SetGCPercent(gcPercent())
	for _, configured := range []int{50, 100, 400, -1} {
		debug.SetGCPercent(configured)
		putOffFirstCollection()
		for deadline := time.Now().Add(time.Minute); gcPercent() != configured; runtime.GC() {
			if time.Now().After(deadline) {
				t.Fatalf("GOGC is still %d, want %d", gcPercent(), configured)
			}
		}
	}
}
