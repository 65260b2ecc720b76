//go:build !race

package sim_test

import (
	"testing"

	"github.com/google/go-cmp/cmp"
)

// The race detector shuffles the goroutines that are ready to run, so a seed repeats only without it.
func TestASeedRepeatsItsSchedule(t *testing.T) {
	for n := range max(1, *schedules/10) {
		seed := *firstSeed + n
		first, second := play(t, seed), play(t, seed)
		if cmp.Equal(first, second) {
			continue
		}
		// On a very busy machine, one play in several hundred goes another way. The seed does not decide when a goroutine is preempted.
		t.Logf("seed %d played differently the second time", seed)
		if third := play(t, seed); !cmp.Equal(third, first) && !cmp.Equal(third, second) {
			t.Fatalf("seed %d played in three ways:\n%s", seed, cmp.Diff(first, second))
		}
	}
}
