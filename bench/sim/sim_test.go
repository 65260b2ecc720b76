package sim_test

import (
	"flag"
	"log/slog"
	"os"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"testing"
	"testing/cryptotest"
	"testing/synctest"

	"github.com/refold/refold/bench/sim"
)

const defaultSchedules, schedulesToReachAll = 300, 2000

// rareCounters are those that chance can keep the default schedules from reaching.
var rareCounters = []sim.Counter{sim.LedgerMerges, sim.FourthCrashes, sim.CallsDrained, sim.ChildrenFoundAgain}

var (
	firstSeed = flag.Uint64("seed", 1, "the first schedule's seed")
	schedules = flag.Uint64("schedules", defaultSchedules, "how many schedules to play")
)

// TestMain runs one goroutine at a time, so that a seed repeats. That is also faster, and so is collecting less often.
//
// Collections follow a fixed size and not the live heap. A host's sync.Pool keeps a finished schedule alive
// for one more collection, so each rare collection would make the next one later, without end.
func TestMain(m *testing.M) {
	slog.SetDefault(slog.New(slog.DiscardHandler)) // The stores warn of each fault.
	runtime.GOMAXPROCS(1)
	debug.SetGCPercent(-1)
	debug.SetMemoryLimit(256 << 20)
	m.Run()
}

// play runs one schedule, in memory where the system offers that. Syncs are modelled, so real ones only cost time.
func play(t *testing.T, seed uint64) (result sim.Result) {
	t.Helper()
	dir, err := os.MkdirTemp("/dev/shm", "refold-sim") //nolint:usetesting // t.TempDir cannot be told where.
	if err != nil {
		dir = t.TempDir()
	}
	defer os.RemoveAll(dir)
	passed := false
	defer func() { // A bubble that deadlocks ends in a panic.
		if !passed {
			t.Logf("to repeat it: go test ./bench/sim -run TestSchedules -seed %d -schedules 1", seed)
		}
	}()
	synctest.Test(t, func(t *testing.T) {
		cryptotest.SetGlobalRandom(t, seed) // The ids of calls and children are random, and so are a journal's name and keys.
		result, err = sim.Run(t.Context(), dir, seed)
		if *schedules == 1 && testing.Verbose() {
			t.Log(strings.Join(result.Trace, "\n"))
		}
		if err != nil {
			t.Fatal(err)
		}
	})
	passed = true
	return result
}

func TestSchedules(t *testing.T) {
	var total sim.Stats
	for n := range *schedules {
		total.Add(play(t, *firstSeed+n).Stats)
		if (n+1)%10_000 == 0 {
			t.Logf("%d schedules played", n+1)
		}
	}
	t.Logf("%d schedules reached:\n%s", *schedules, &total)
	for counter, n := range total {
		isRare := slices.Contains(rareCounters, sim.Counter(counter))
		if n == 0 && (*schedules >= schedulesToReachAll || *schedules >= defaultSchedules && !isRare) {
			t.Errorf("the schedules reached no %s", sim.Counter(counter))
		}
	}
}
