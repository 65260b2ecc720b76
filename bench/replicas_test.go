//go:build unix

package bench

import (
	"context"
	"os"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/prometheus/procfs"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/disk"
	"github.com/refold/refold/eventlog/postgres"
	"github.com/refold/refold/eventlog/postgres/pgtest"
	"github.com/refold/refold/host"
)

// fleet starts hosts that share nothing but a data directory or a database.
type fleet struct {
	*testing.B
	connect func() eventlog.Store
}

// onEachStore runs a benchmark on a fleet of each durable store.
func onEachStore(b *testing.B, run func(f fleet)) {
	b.Run("disk", func(b *testing.B) {
		dir := b.TempDir()
		run(fleet{b, func() eventlog.Store {
			store, err := disk.New(dir, disk.Options{})
			check(b, err)
			return store
		}})
	})
	b.Run("postgres", func(b *testing.B) {
		cluster := pgtest.Start(b)
		run(fleet{b, func() eventlog.Store {
			store, err := postgres.Connect(b.Context(), cluster.URL(), postgres.Options{})
			check(b, err)
			b.Cleanup(func() { check(b, store.Close()) })
			return store
		}})
	})
}

// replica returns a host that is closed when the benchmark ends.
func (f fleet) replica(cfg host.Config) *host.Host {
	cfg.Store = f.connect()
	cfg.DrainTimeout = -1
	h, err := host.New(cfg)
	check(f.B, err)
	f.Cleanup(func() { check(f.B, h.Close(context.Background())) })
	return h
}

// startedTurn is a turn and its session.
type startedTurn struct{ session, id host.ID }

// startTurns makes sessions, and starts a turn in each with the prompt for its number.
func (f fleet) startTurns(h *host.Host, count int, prompt func(i int) string) []startedTurn {
	const clients = 64
	turns := make([]startedTurn, count)
	check(f.B, runConcurrently(clients, func(first int) error {
		for i := first; i < count; i += clients {
			session, err := h.Create(f.Context(), host.StartOptions{})
			if err != nil {
				return err
			}
			turns[i] = startedTurn{session, host.NewID()}
			if _, err := h.Submit(f.Context(), session, turns[i].id, host.StartTurn{Input: host.Input{Text: prompt(i)}}); err != nil {
				return err
			}
		}
		return nil
	}))
	return turns
}

func usualPrompt(int) string { return commandText }

// until polls for a state that no event announces.
func (f fleet) until(what string, holds func() bool) {
	for deadline := time.Now().Add(sized(3*time.Minute, 20*time.Second)); !holds(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			f.Fatalf("gave up waiting until %s", what)
		}
	}
}

func (f fleet) untilUnloaded(h *host.Host) {
	f.until("the sessions have unloaded", func() bool { return len(h.Loaded()) == 0 })
}

// reportIdleCost lets a period pass in each iteration, and reports the percentage
// of a core that this process used meanwhile, and the same for the database.
func (f fleet) reportIdleCost() {
	began, own, database := time.Now(), f.ownCPU(), f.databaseCPU()
	for f.Loop() {
		time.Sleep(sized(10*time.Second, 100*time.Millisecond))
	}
	percent := func(used time.Duration) float64 { return 100 * used.Seconds() / time.Since(began).Seconds() }
	f.ReportMetric(percent(f.ownCPU()-own), "host-%core")
	f.ReportMetric(percent(f.databaseCPU()-database), "database-%core")
}

func (f fleet) ownCPU() time.Duration {
	var usage syscall.Rusage
	check(f.B, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// databaseCPU returns the time used by this process's children and theirs, which are a database's server and its backends.
func (f fleet) databaseCPU() time.Duration {
	const tick = 10 * time.Millisecond
	processes, err := procfs.AllProcs()
	check(f.B, err)
	byParent := map[int][]procfs.ProcStat{}
	for _, process := range processes {
		if stat, err := process.Stat(); err == nil { // Otherwise it has just ended.
			byParent[stat.PPID] = append(byParent[stat.PPID], stat)
		}
	}
	var used time.Duration
	for _, server := range byParent[os.Getpid()] {
		for _, stat := range append(byParent[server.PID], server) {
			used += tick * time.Duration(int(stat.UTime+stat.STime)+stat.CUTime+stat.CSTime)
		}
	}
	return used
}

// percentile sorts durations, and returns the one that p percent of them do not pass, in milliseconds.
func percentile(durations []time.Duration, p int) float64 {
	slices.Sort(durations)
	return Result{Latencies: durations}.Percentile(p).Seconds() * 1000
}
