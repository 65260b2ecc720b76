//go:build unix

package pgsoak_test

import (
	"flag"
	"os"
	"testing"

	"github.com/refold/refold/bench/pgsoak"
	"github.com/refold/refold/eventlog/postgres/pgtest"
)

var faults = flag.Int("faults", 20, "the least number of faults to inject")

func TestMain(m *testing.M) {
	pgsoak.ServeIfChild()
	os.Exit(m.Run())
}

func TestFaults(t *testing.T) {
	stats, err := pgsoak.Run(t.Context(), pgsoak.Config{Dir: t.ArtifactDir(), Faults: *faults})
	t.Log(stats)
	pgtest.Require(t, err)
	for _, counter := range append(pgsoak.Faults, pgsoak.Turns, pgsoak.UndeclaredRuns) {
		if stats.Count(counter) == 0 {
			t.Errorf("the soak had no %s", counter)
		}
	}
}
