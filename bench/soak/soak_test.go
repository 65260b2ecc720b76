package soak_test

import (
	"context"
	"flag"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/refold/refold/bench/soak"
)

var (
	kills = flag.Int("kills", 30, "how many hosts to kill")
	limit = flag.Duration("limit", 5*time.Minute, "fail if the soak takes longer than this")
)

func TestKills(t *testing.T) {
	binary := filepath.Join(t.TempDir(), "refold")
	if output, err := exec.CommandContext(t.Context(), "go", "build", "-o", binary, "../../cmd/refold").CombinedOutput(); err != nil {
		t.Fatalf("go build: %v\n%s", err, output)
	}
	ctx, cancel := context.WithTimeout(t.Context(), *limit)
	defer cancel()
	stats, err := soak.Run(ctx, soak.Config{Binary: binary, Dir: t.TempDir(), Kills: *kills})
	t.Log(stats)
	if err != nil {
		t.Fatal(err)
	}
	if stats.Kills.Load() != int64(*kills) || stats.Unanswered.Load() == 0 || stats.Replays.Load() == 0 || stats.LeaseConflicts.Load() == 0 {
		t.Error("the soak missed a kind of event that it exists to cause")
	}
}
