// Command peers measures Refold beside the stores that people use instead, and
// prints the tables of docs/performance.md. It needs Linux and a C compiler.
//
//	go run -C bench/peers . -chart ../../docs/performance.svg
//
// A missed target is reported and is no error.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"syscall"
	"time"

	"github.com/refold/refold/bench"
)

// scale is the size of every workload.
type scale struct {
	rounds            int           // odd, so that a median is a sample
	load              time.Duration // of one store under one shape, in one round
	shortLog, longLog int           // events
	sessions          int
	ring              int64 // the budget that eviction is measured under
	floods            []bench.Flood
}

var (
	full = scale{
		rounds: 5, load: 300 * time.Millisecond, shortLog: 10_000, longLog: 1_000_000, sessions: 1000, ring: 64 << 20,
		floods: append(bench.Floods(16<<20, 16<<10),
			bench.Flood{Limit: 64 << 20, PromptBytes: 64 << 10, InFlight: 256},
			bench.Flood{Limit: 64 << 20, PromptBytes: 64 << 10, Turns: 4, InFlight: 256}),
	}
	quick = scale{
		rounds: 1, load: 10 * time.Millisecond, shortLog: 1000, longLog: 10_000, sessions: 20, ring: 1 << 20,
		floods: bench.Floods(1<<20, 16<<10),
	}
)

// suite is one run, and what it has measured so far.
type suite struct {
	scale
	dir     string
	binary  bench.Binary
	stopped func() error // fails once a signal has come

	acks             ackTable
	targets, flooded [][]string
}

var parts = []struct {
	name    string
	measure func(*suite) error
}{
	{"acks", (*suite).measureAcks},
	{"postgres", (*suite).measurePostgres},
	{"eviction", (*suite).measureEviction},
	{"log", (*suite).measureLongLog},
	{"list", (*suite).measureLists},
	{"idle", (*suite).measureIdle},
	{"flood", (*suite).measureFloods},
}

var (
	quickFlag = flag.Bool("quick", false, "run every workload once, too small for its figures to mean anything")
	dirFlag   = flag.String("dir", "/var/tmp", "a `directory` on the disk to measure; needs 2 GB for the length of the run")
	chartFlag = flag.String("chart", "", "write the chart of acks to this SVG `file`")
	onlyFlag  = flag.String("only", "", "run one `part`: acks, postgres, eviction, log, list, idle or flood")
)

func main() {
	bench.ServeIfChild()
	flag.Parse()
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "peers:", err)
		os.Exit(1)
	}
}

func run() (err error) {
	s := &suite{scale: full}
	if *quickFlag {
		s.scale = quick
	}
	disk, err := fileSystem(*dirFlag)
	if err != nil {
		return err
	}
	if disk == "tmpfs" && !*quickFlag {
		return fmt.Errorf("%s is in memory, where an fsync costs nothing: name a real disk with -dir", *dirFlag)
	}
	if s.dir, err = os.MkdirTemp(*dirFlag, "refold-bench"); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(s.dir)) }()
	// A signal ends the run at the next store or part, so that its files are removed.
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	s.stopped = ctx.Err
	if err := s.measure(*onlyFlag); err != nil {
		return err
	}
	fmt.Println(describeMachine(disk))
	s.print(os.Stdout)
	if *chartFlag == "" || s.acks == nil {
		return nil
	}
	return os.WriteFile(*chartFlag, s.acks.chart(), 0o644)
}

func (s *suite) measure(only string) (err error) {
	if s.binary, err = bench.Build(s.dir); err != nil {
		return err
	}
	for _, part := range parts {
		if only != "" && only != part.name {
			continue
		}
		began := time.Now()
		if err := errors.Join(part.measure(s), s.stopped()); err != nil {
			return fmt.Errorf("%s: %w", part.name, err)
		}
		fmt.Fprintf(os.Stderr, "measured %s in %.0f s\n", part.name, time.Since(began).Seconds())
	}
	if s.targets == nil && s.flooded == nil {
		return fmt.Errorf("there is no part %q: see -help", only)
	}
	return nil
}

// discard removes a store's files and garbage now, so that the next store does not pay for that.
func (s *suite) discard(dir string) error {
	runtime.GC()
	return errors.Join(os.RemoveAll(dir), exec.Command("sync", "-f", s.dir).Run())
}
