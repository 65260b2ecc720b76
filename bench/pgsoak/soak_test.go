//go:build unix

package pgsoak_test

import (
	"flag"
	"os"
	"runtime"
	"testing"

	"github.com/refold/refold/bench/pgsoak"
	"github.com/refold/refold/eventlog/postgres/pgtest"
)

// faultsToReachAll is enough that chance does not leave out the rarer events.
const faultsToReachAll = 100

var faults = flag.Int("faults", 20, "the least number of faults to inject")

func TestMain(m *testing.M) {
	pgsoak.ServeIfChild()
	os.Exit(m.Run())
}

func TestFaults(t *testing.T) { soak(t, pgsoak.Config{Faults: *faults}) }

func TestFaultsOnDisk(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux lets the soak fill the disk of one process")
	}
	soak(t, pgsoak.Config{Faults: *faults / 2, OnDisk: true})
}

func soak(t *testing.T, cfg pgsoak.Config) {
	cfg.Dir = t.ArtifactDir()
	stats, err := pgsoak.Run(t.Context(), cfg)
	t.Log(stats)
	pgtest.Require(t, err)
	required := append(cfg.FaultKinds(), pgsoak.Turns, pgsoak.Effects)
	if *faults >= faultsToReachAll {
		required = append(required, pgsoak.Children, pgsoak.UnknownOutcomes, pgsoak.Repeats, pgsoak.Warnings,
			pgsoak.Resolutions, pgsoak.LateResults, pgsoak.Waits, pgsoak.Expiries, pgsoak.ModelRefusals)
	}
	for _, counter := range required {
		if stats.Count(counter) == 0 {
			t.Errorf("the soak had no %s", counter)
		}
	}
}
