package main

import (
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"syscall"
	"time"

	"github.com/refold/refold/bench"
)

// scale is the size of every workload.
type scale struct {
	rounds               int           // odd, so that a median is a sample
	load, longLoad       time.Duration // of one store in one round; the long one fills the journal
	flushesBetweenStores bool          // collects garbage and flushes the disk after each store, so that the next does not pay for that
	turnLoads            []turnLoad
	slowTurnLoads        []turnLoad    // shorter, since a peer that shares no sync takes several of them for a turn
	longSession          int           // turns
	pause                time.Duration // before an ack of an idle session
	unaskedWait          time.Duration // for a restarted runtime to carry a turn on
	timers               int           // that fall due together
	timerLead            time.Duration // the first guess at how long setting them takes
	shortLog, longLog    int           // events
	sessions             int
	ring                 int64 // the budget that eviction is measured under
	floods               []bench.Flood
	streams              streamScale
	largePrompts         int // that one process is sent

	smallInputs, largeInputs featureSize
}

var (
	full = scale{
		rounds: 5, load: 300 * time.Millisecond, longLoad: time.Second, flushesBetweenStores: true,
		turnLoads: []turnLoad{{1, 200}, {64, 20}, firstTurn}, slowTurnLoads: []turnLoad{{1, 50}, {64, 4}, firstTurn},
		longSession: 5000, pause: 2 * time.Second, unaskedWait: 2 * time.Second, timers: 10_000, timerLead: 20 * time.Second,
		shortLog: 10_000, longLog: 1_000_000, sessions: 1000, ring: 64 << 20,
		smallInputs: featureSize{300, 10, 10}, largeInputs: featureSize{1 << 20, 1000, 1000},
		streams: streamScale{counts: []int{500, 2000}, tokens: 300, firstTokens: 40}, largePrompts: 50,
		floods: append(bench.Floods(16<<20, 16<<10),
			bench.Flood{Limit: 64 << 20, PromptBytes: 64 << 10, InFlight: 256},
			bench.Flood{Limit: 64 << 20, PromptBytes: 64 << 10, Turns: 4, InFlight: 256}),
	}
	quick = scale{
		rounds: 1, load: 10 * time.Millisecond, longLoad: 10 * time.Millisecond,
		turnLoads: []turnLoad{{1, 5}, {4, 2}}, slowTurnLoads: []turnLoad{{4, 2}},
		longSession: 20, pause: 10 * time.Millisecond, unaskedWait: 500 * time.Millisecond, timers: 20, timerLead: time.Second,
		shortLog: 1000, longLog: 10_000, sessions: 20, ring: 1 << 20,
		smallInputs: featureSize{300, 1, 1}, largeInputs: featureSize{1000, 3, 3},
		streams: streamScale{counts: []int{4}, tokens: 3, firstTokens: 1}, largePrompts: 2,
		floods: bench.Floods(1<<20, 16<<10),
	}
)

// suite is one run, and what it has measured so far.
type suite struct {
	scale
	dir      string
	binary   bench.Binary
	released string         // the path of an earlier release's binary, if one was given
	filter   *regexp.Regexp // picks runs by their "load/store"
	stopped  func() error   // fails once a signal has come

	ratios *table   // of the part that is running
	tables []*table // that have rows, in the order of their first
	rows   map[*table][][]string
	charts map[string]chart
}

func (s *suite) selects(load, store string) bool { return s.filter.MatchString(load + "/" + store) }

// interleaved yields each item once a round, so that a slow spell of the machine
// falls on all alike. Each round starts one item later than the one before.
func interleaved[T any](items []T, rounds int) iter.Seq[T] {
	return func(yield func(T) bool) {
		for round := range rounds {
			for i := range items {
				if !yield(items[(i+round)%len(items)]) {
					return
				}
			}
		}
	}
}

// inNewDir calls use with an empty directory, removes it, and returns how much disk it had taken.
func (s *suite) inNewDir(use func(dir string) error) (bytes int64, err error) {
	dir, err := os.MkdirTemp(s.dir, "store")
	if err != nil {
		return 0, err
	}
	useErr := use(dir)
	bytes, sizeErr := diskUse(dir)
	err = errors.Join(useErr, sizeErr, os.RemoveAll(dir))
	if !s.flushesBetweenStores {
		return bytes, err
	}
	runtime.GC()
	return bytes, errors.Join(err, exec.Command("sync", "-f", s.dir).Run())
}

// diskUse returns the bytes of the blocks that are allocated under dir.
func diskUse(dir string) (bytes int64, err error) {
	const blockSize = 512
	err = filepath.Walk(dir, func(_ string, info fs.FileInfo, err error) error {
		if err == nil {
			bytes += info.Sys().(*syscall.Stat_t).Blocks * blockSize
		}
		return err
	})
	return bytes, err
}

// timing is a workload that keeps its own time.
type timing func() (time.Duration, error)

func timed(do func() error) (time.Duration, error) {
	began := time.Now()
	err := do()
	return time.Since(began), err
}

// race runs two workloads in turn, and records the ratio of their times.
func (s *suite) race(measure string, rounds int, a, b timing) error {
	var seconds [2]samples
	for range rounds {
		for i, run := range []timing{a, b} {
			took, err := run()
			if err != nil {
				return fmt.Errorf("%s: %w", measure, err)
			}
			seconds[i] = append(seconds[i], took.Seconds())
		}
	}
	s.compare(measure, duration, seconds[0], seconds[1])
	return nil
}
