package soak_test

import (
	"context"
	"flag"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/refold/refold/bench/soak"
)

// killsToReachAll is enough that chance does not leave out the rarer events.
const killsToReachAll = 300

var (
	kills   = flag.Int("kills", 30, "how many hosts to stop, with either signal")
	effects = flag.String("serve-tools", "", "be an MCP server that records its effects in this directory")
	limit   = flag.Duration("limit", 5*time.Minute, "fail if the soak takes longer than this")
)

// TestMain lets the test binary be the hosts' MCP server.
func TestMain(m *testing.M) {
	flag.Parse()
	if *effects == "" {
		m.Run()
		return
	}
	if err := soak.ServeTools(context.Background(), *effects); err != nil {
		log.Fatal(err)
	}
}

func TestKills(t *testing.T) {
	binary := filepath.Join(t.TempDir(), "refold")
	if output, err := exec.CommandContext(t.Context(), "go", "build", "-o", binary, "../../cmd/refold").CombinedOutput(); err != nil {
		t.Fatalf("go build: %v\n%s", err, output)
	}
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), *limit)
	defer cancel()
	stats, err := soak.Run(ctx, soak.Config{Binary: binary, ToolServer: []string{self, "-serve-tools"}, Dir: t.TempDir(), Kills: *kills})
	t.Log(stats)
	if err != nil {
		t.Fatal(err)
	}
	required := []*atomic.Int64{&stats.Kills, &stats.Replays, &stats.LeaseConflicts, &stats.CompletedTurns, &stats.Effects}
	if *kills >= killsToReachAll {
		required = append(required, &stats.Drains, &stats.Unanswered, &stats.Adoptions, &stats.Approvals, &stats.Compactions,
			&stats.Reruns, &stats.UnknownOutcomes, &stats.Repeats, &stats.Warnings, &stats.Resolutions, &stats.ModelRefusals, &stats.Expiries)
	}
	if slices.ContainsFunc(required, func(count *atomic.Int64) bool { return count.Load() == 0 }) {
		t.Error("the soak missed a kind of event that it exists to cause")
	}
}
