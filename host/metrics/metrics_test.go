package metrics_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"

	"github.com/refold/refold/eventlog/disk"
	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/eventlog/ring"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/host"
	"github.com/refold/refold/host/metrics"
	"github.com/refold/refold/host/runner/echo"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// values returns each series under its name and label values. A histogram gives its count.
func values(registry *prometheus.Registry) map[string]float64 {
	all := map[string]float64{}
	for _, family := range must(registry.Gather()) {
		for _, m := range family.GetMetric() {
			name := family.GetName()
			for _, label := range m.GetLabel() {
				name += " " + label.GetValue()
			}
			all[name] = m.GetCounter().GetValue() + m.GetGauge().GetValue() + float64(m.GetHistogram().GetSampleCount())
		}
	}
	return all
}

func want(t *testing.T, registry *prometheus.Registry, series map[string]float64) {
	t.Helper()
	got := values(registry)
	for name, value := range series {
		if got["refold_"+name] != value {
			t.Errorf("%s is %v, want %v", name, got["refold_"+name], value)
		}
	}
}

// fullDisk fails the first append to a log that was opened.
type fullDisk struct{ disk.OS }

func (fullDisk) WriteAt(string, int64, []byte) error { return errors.New("no space") }

func TestTheSeriesFollowADurableHost(t *testing.T) {
	ctx, dir, registry := t.Context(), t.TempDir(), prometheus.NewPedanticRegistry()
	m := metrics.New(registry)
	calling := host.StepFunc(func(context.Context, *host.Step) (host.Reply, error) {
		return host.Reply{Calls: []event.Call{{Tool: "secret-tool"}}}, nil
	})
	newHost := func(opts disk.Options) *host.Host {
		return must(host.New(host.Config{Store: must(disk.New(dir, m.Disk(opts))), NewRunner: calling.New, Observer: m, Interrupted: host.End}))
	}
	h := newHost(disk.Options{})
	s, id := must(h.Start(ctx, host.StartOptions{})), host.NewID()
	for range 2 {
		must(s.Submit(ctx, id, host.StartTurn{Input: host.Input{Text: "secret text"}}))
		_, _ = s.Submit(ctx, host.ID{1}, host.SetApprovalMode{Mode: event.AllowAll})
	}
	_, _ = h.Resume(ctx, s.ID(), host.OpenOptions{Plugins: host.RlmSessionConfig{Dialect: new(fold.TypeScript)}.Options()})
	for e, err := range s.Subscribe(ctx, host.Cursor{}) {
		if _, parked := e.Fact.(*event.ApprovalRequested); parked || err != nil {
			break
		}
	}
	want(t, registry, map[string]float64{
		"commands_total turn/start accepted": 1, "commands_total turn/start replayed": 1, "commands_total session/setApprovalMode rejected": 1,
		"ack_duration_seconds": 6, "ceiling_refusals_total": 1, "pin_conflicts_total": 1, "sessions_loaded": 1, "approvals_pending": 1,
	})
	if err := h.Close(ctx); err != nil {
		t.Fatal(err)
	}
	want(t, registry, map[string]float64{"turns_total cancelled": 1, "sessions_loaded": 0, "approvals_pending": 0})

	segment := must(filepath.Glob(filepath.Join(s.Summary().Location, "wal", "*")))[0]
	_ = os.WriteFile(segment, append(must(os.ReadFile(segment)), "torn"...), 0o600)
	_, _ = newHost(disk.Options{FS: fullDisk{}}).Resume(ctx, s.ID(), host.OpenOptions{})
	_ = os.WriteFile(segment, nil, 0o600)
	_, _ = newHost(disk.Options{}).Read(ctx, s.ID())
	m.Gap()
	want(t, registry, map[string]float64{
		"torn_tails_total": 1, "append_failures_total": 1, "corruption_errors_total": 1, "view_gaps_total": 1, "load_duration_seconds": 1, "load_replayed_events": 1,
	})

	all := values(registry)
	for name := range all {
		if !strings.HasPrefix(name, "refold_") || strings.Contains(name, "secret") || strings.Contains(name, s.ID().String()) {
			t.Errorf("there is a series %q", name)
		}
	}
	if all["refold_fsync_duration_seconds"] < all["refold_commit_events"] || all["refold_commit_bytes"] < 3 {
		t.Errorf("commits and syncs are not counted: %v", all)
	}
	if problems := must(testutil.GatherAndLint(registry)); len(problems) > 0 {
		t.Error(problems)
	}
}

func TestTheSeriesFollowARing(t *testing.T) {
	ctx, registry := t.Context(), prometheus.NewPedanticRegistry()
	m := metrics.New(registry)
	h := must(host.New(host.Config{Store: m.Ring(ring.New(64 << 10)), NewRunner: echo.New, Observer: m}))
	defer h.Close(ctx)
	s := must(h.Start(ctx, host.StartOptions{}))
	for range 20 {
		ack := must(s.Submit(ctx, host.NewID(), host.StartTurn{Input: host.Input{Text: strings.Repeat("x", 4<<10)}}))
		must(s.Await(ctx, ack.Subject))
	}
	want(t, registry, map[string]float64{"turns_total completed": 20, "ring_limit_bytes": 64 << 10, "fsync_duration_seconds": 0})
	if all := values(registry); all["refold_ring_evicted_events_total"] == 0 || all["refold_ring_bytes"] < 32<<10 {
		t.Errorf("the ring shows as %v", all)
	}
}

func TestDiskKeepsTheCallersHookForTornTails(t *testing.T) {
	registry, calls := prometheus.NewPedanticRegistry(), 0
	opts := metrics.New(registry).Disk(disk.Options{OnTornTail: func() { calls++ }})

	opts.OnTornTail()

	want(t, registry, map[string]float64{"torn_tails_total": 1})
	if calls != 1 {
		t.Errorf("the caller's hook was called %d times, want 1", calls)
	}
}
