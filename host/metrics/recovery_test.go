package metrics_test

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"

	"github.com/refold/refold/eventlog/disk"
	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/eventlog/postgres"
	"github.com/refold/refold/eventlog/postgres/pgtest"
	"github.com/refold/refold/host"
	"github.com/refold/refold/host/metrics"
)

// hangingTool calls a tool in a turn's first step. The tool says that it has started, and never ends.
type hangingTool struct{ started chan struct{} }

func (r hangingTool) New(context.Context, host.Binding) (host.Runner, error) { return r, nil }

func (hangingTool) Step(_ context.Context, step *host.Step) (host.Reply, error) {
	if step.Number == 1 && !step.Summarize {
		return host.Reply{Calls: []event.Call{{Tool: "refund"}}}, nil
	}
	step.Say("some text")
	return host.Reply{}, nil
}

func (r hangingTool) Act(ctx context.Context, _ host.Action) (string, error) {
	r.started <- struct{}{}
	<-ctx.Done()
	return "", ctx.Err()
}

// awaitSeries waits for series that a host's own goroutines set, of which it sends no notice.
func awaitSeries(t *testing.T, registry *prometheus.Registry, series map[string]float64) {
	t.Helper()
	deadline := time.Now().Add(time.Minute)
	for name, value := range series {
		for values(registry)["refold_"+name] != value && time.Now().Before(deadline) {
			time.Sleep(10 * time.Millisecond)
		}
	}
	want(t, registry, series)
}

func TestTheSeriesFollowATakeover(t *testing.T) {
	ctx, cluster, tool := t.Context(), pgtest.Start(t), hangingTool{make(chan struct{}, 1)}
	newReplica := func(url string) (*host.Host, *prometheus.Registry) {
		registry := prometheus.NewPedanticRegistry()
		store := must(postgres.Connect(ctx, url, postgres.Options{LeaseTimeout: 2 * time.Second}))
		h := must(host.New(host.Config{
			Store: store, NewRunner: tool.New, Observer: metrics.New(registry), Pool: "support", Approval: host.Policy{Mode: event.AllowAll},
		}))
		t.Cleanup(func() {
			_ = h.Close(context.WithoutCancel(ctx))
			_ = store.Close()
		})
		return h, registry
	}
	proxy := must(pgtest.NewProxy(cluster.Addr()))
	old, oldSeries := newReplica(pgtest.URL(proxy.Addr(), "postgres"))
	successor, successorSeries := newReplica(cluster.URL())
	s := must(old.Start(ctx, host.StartOptions{}))
	must(s.Submit(ctx, host.NewID(), host.StartTurn{Input: host.Input{Text: "refund it"}}))
	<-tool.started
	must(0, proxy.Close())

	awaitSeries(t, oldSeries, map[string]float64{"leases_lost_total": 1, "sessions_loaded": 0})
	awaitSeries(t, successorSeries, map[string]float64{
		"takeovers_total": 1, "adoptions_total": 1, "unknown_outcomes_total": 1, "turns_total completed": 1, "leases_lost_total": 0,
	})
	must(successor.Submit(ctx, s.ID(), host.NewID(), host.Compact{}))
	awaitSeries(t, successorSeries, map[string]float64{"compactions_total completed": 1})
}

// laterClock is the system's clock, set ahead.
type laterClock struct{ ahead atomic.Int64 }

func (c *laterClock) Now() time.Time { return time.Now().Add(time.Duration(c.ahead.Load())) }

func (*laterClock) AfterFunc(d time.Duration, f func()) func() bool { return time.AfterFunc(d, f).Stop }

func TestTheOldestApprovalCountsWhileItsSessionIsUnloaded(t *testing.T) {
	ctx, dir, registry, clock := t.Context(), t.TempDir(), prometheus.NewPedanticRegistry(), new(laterClock)
	m := metrics.New(registry)
	h := must(host.New(host.Config{Store: must(disk.New(dir, disk.Options{})), NewRunner: hangingTool{}.New, Observer: m, Clock: clock}))
	defer h.Close(ctx)
	m.Host(h)
	wantWaiting := func(sessions float64, age time.Duration) {
		t.Helper()
		awaitSeries(t, registry, map[string]float64{"sessions_waiting": sessions})
		got, present := values(registry)["refold_oldest_waiting_approval_age_seconds"]
		if !present || got < age.Seconds() || got > (age+10*time.Minute).Seconds() {
			t.Errorf("the oldest approval is %v seconds old, want %v", got, age)
		}
	}
	wantWaiting(0, 0)
	var sessions, turns []host.ID
	for i := range 2 {
		s := must(h.Start(ctx, host.StartOptions{}))
		ack := must(s.Submit(ctx, host.NewID(), host.StartTurn{Input: host.Input{Text: "refund it"}}))
		sessions, turns = append(sessions, s.ID()), append(turns, ack.Subject)
		awaitSeries(t, registry, map[string]float64{"sessions_waiting": float64(i + 1)})
		must(0, s.Release(ctx))
		clock.ahead.Add(int64(time.Hour))
	}
	want(t, registry, map[string]float64{"sessions_loaded": 0})
	wantWaiting(2, 2*time.Hour)
	must(h.Submit(ctx, sessions[0], host.NewID(), host.Cancel{Turn: turns[0]}))
	wantWaiting(1, time.Hour)
	if problems := must(testutil.GatherAndLint(registry)); len(problems) > 0 {
		t.Error(problems)
	}
}
