package sim_test

import (
	"os"
	"testing"
	"testing/cryptotest"
	"testing/synctest"

	"github.com/google/go-cmp/cmp"

	"github.com/refold/refold/bench/sim"
)

// playJournal runs one schedule, in memory where the system offers that.
func playJournal(t *testing.T, seed uint64) (result sim.JournalResult) {
	t.Helper()
	dir, err := os.MkdirTemp("/dev/shm", "refold-sim") //nolint:usetesting // t.TempDir cannot be told where.
	if err != nil {
		dir = t.TempDir()
	}
	defer os.RemoveAll(dir)
	synctest.Test(t, func(t *testing.T) {
		cryptotest.SetGlobalRandom(t, seed)
		result, err = sim.RunJournal(t.Context(), dir, seed)
		if err != nil {
			t.Fatalf("%v\nto repeat it: go test ./bench/sim -run TestJournalSchedules -seed %d -schedules 1", err, seed)
		}
	})
	return result
}

func TestJournalSchedules(t *testing.T) {
	total := map[sim.Reach]int{}
	for n := range *schedules {
		for what, count := range playJournal(t, *firstSeed+n).Reached {
			total[what] += count
		}
	}
	for _, what := range sim.Reaches {
		t.Logf("%10d %s", total[what], what)
		if total[what] == 0 && *schedules >= defaultSchedules {
			t.Errorf("the schedules reached no %s", what)
		}
	}
}

func TestASeedRepeatsItsJournalSchedule(t *testing.T) {
	for n := range max(1, *schedules/20) {
		seed := *firstSeed + n
		if diff := cmp.Diff(playJournal(t, seed), playJournal(t, seed)); diff != "" {
			t.Fatalf("seed %d played differently the second time:\n%s", seed, diff)
		}
	}
}
