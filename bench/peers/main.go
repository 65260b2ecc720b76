// Command peers measures Refold beside the stores and agent runtimes that people use
// instead, and prints the tables of docs/performance.md. It needs Linux, a C compiler, npm, strace and user namespaces.
//
//	go run -C bench/peers . -only turns -page ../../docs/performance.md
//	go run -C bench/peers . -only crash
//	go run -C bench/peers . -only acks -rows '^256.*/Refold$' -cpuprofile cpu.out
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"regexp"
	"runtime/pprof"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/refold/refold/bench"
)

// part is a group of measurements that can be run alone.
type part struct {
	name        string
	measure     func(*suite) error
	needsBinary bool
}

var parts = []part{
	{name: "acks", measure: (*suite).measureAcks},
	{name: "ack-bounds", measure: (*suite).measureAckBounds},
	{name: "slow-acks", measure: (*suite).measureSlowAcks},
	{name: "pause", measure: (*suite).measurePause},
	{name: "turns", measure: (*suite).measureTurns},
	{name: "slow-turns", measure: (*suite).measureSlowTurns},
	{name: "long-session", measure: (*suite).measureLongSession},
	{name: "spawn", measure: (*suite).measureSpawn, needsBinary: true},
	{name: "postgres", measure: (*suite).measurePostgres},
	{name: "postgres-turns", measure: (*suite).measurePostgresTurns},
	{name: "timers", measure: (*suite).measureTimers},
	{name: "streams", measure: (*suite).measureStreams},
	{name: "adk-streams", measure: (*suite).measureADKStreams},
	{name: "first-token", measure: (*suite).measureFirstToken},
	{name: "large-prompt", measure: (*suite).measureLargePrompts},
	{name: "crash", measure: (*suite).measureCrashes},
	{name: "features", measure: (*suite).measureFeatures, needsBinary: true},
	{name: "operations", measure: (*suite).measureOperations, needsBinary: true},
	{name: "eviction", measure: (*suite).measureEviction},
	{name: "log", measure: (*suite).measureLongLog, needsBinary: true},
	{name: "list", measure: (*suite).measureLists, needsBinary: true},
	{name: "idle", measure: (*suite).measureIdle, needsBinary: true},
	{name: "flood", measure: (*suite).measureFloods, needsBinary: true},
}

var (
	quickFlag    = flag.Bool("quick", false, "run every workload once, too small for its figures to mean anything")
	dirFlag      = flag.String("dir", "/var/tmp", "a `directory` on the disk to measure; needs 2 GB for the length of the run")
	pageFlag     = flag.String("page", "", "put the tables into this Markdown `file`, and the charts beside it")
	onlyFlag     = flag.String("only", "", "run only these `parts`, with commas between: "+partNames())
	rowsFlag     = flag.String("rows", "", "of acks, turns, timers, crashes, streams and large prompts, run only those whose \"load/store\" matches this `regexp`, such as '^16 .*/(Refold|Pebble)$'")
	roundsFlag   = flag.Int("rounds", 0, "the `number` of rounds (default 5)")
	releasedFlag = flag.String("released", "", "the `path` of a released refold, to compare the time of refold run with")
	profileFlag  = flag.String("cpuprofile", "", "write a CPU profile of this process to `file`")

	serverProfileFlag = flag.String("serverprofile", "", "of streams and large prompts, write a CPU profile of the last server's process to `file`")
)

func partNames() string {
	var names []string
	for _, p := range parts {
		names = append(names, p.name)
	}
	return strings.Join(names, ", ")
}

func main() {
	becomeIfIsolated()
	bench.ServeIfChild()
	crashIfChild()
	serveIfChild()
	flag.Parse()
	exitOnError(run())
}

func exitOnError(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, "peers:", err)
		os.Exit(1)
	}
}

func run() (err error) {
	chosen, err := chooseParts(*onlyFlag)
	if err != nil {
		return err
	}
	s, err := suiteFromFlags()
	if err != nil {
		return err
	}
	disk, err := fileSystem(*dirFlag)
	if err != nil {
		return err
	}
	if disk == "tmpfs" && !*quickFlag {
		return fmt.Errorf("%s is in memory, where an fsync costs nothing: name a real disk with -dir", *dirFlag)
	}
	s.dir, err = os.MkdirTemp(*dirFlag, "refold-bench")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(s.dir)) }()
	// A signal ends the run at the next store or part, so that its files are removed.
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	s.stopped = ctx.Err

	// What was measured before a failure is still printed.
	err = profiled(*profileFlag, func() error { return s.measure(chosen) })
	fmt.Println(describeMachine(disk))
	s.print(os.Stdout)
	if *pageFlag == "" || err != nil {
		return err
	}
	return s.updatePage(*pageFlag)
}

func chooseParts(names string) ([]part, error) {
	if names == "" {
		return parts, nil
	}
	var chosen []part
	for name := range strings.SplitSeq(names, ",") {
		i := slices.IndexFunc(parts, func(p part) bool { return p.name == name })
		if i < 0 {
			return nil, fmt.Errorf("there is no part %q: choose from %s", name, partNames())
		}
		chosen = append(chosen, parts[i])
	}
	return chosen, nil
}

func suiteFromFlags() (*suite, error) {
	filter, err := regexp.Compile(*rowsFlag)
	if err != nil {
		return nil, fmt.Errorf("-rows: %w", err)
	}
	if *pageFlag != "" && *quickFlag {
		return nil, errors.New("the figures of a quick run mean nothing: leave out -page or -quick")
	}
	s := &suite{scale: full, filter: filter, released: *releasedFlag, rows: map[*table][][]string{}, charts: map[string]chart{}}
	if *quickFlag {
		s.scale = quick
	}
	if *roundsFlag > 0 {
		s.rounds = *roundsFlag
	}
	return s, nil
}

// profiled calls do, under the CPU profiler if path is not empty.
func profiled(path string, do func() error) (err error) {
	if path == "" {
		return do()
	}
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	if err := pprof.StartCPUProfile(file); err != nil {
		return err
	}
	defer pprof.StopCPUProfile()
	return do()
}

func (s *suite) measure(chosen []part) (err error) {
	if slices.ContainsFunc(chosen, func(p part) bool { return p.needsBinary }) {
		s.binary, err = bench.Build(s.dir)
		if err != nil {
			return err
		}
	}
	for _, p := range chosen {
		s.ratios = ratiosOf(p)
		took, err := timed(func() error { return p.measure(s) })
		if err := errors.Join(err, s.stopped()); err != nil {
			return fmt.Errorf("%s: %w", p.name, err)
		}
		fmt.Fprintf(os.Stderr, "measured %s in %v\n", p.name, took.Round(time.Second))
	}
	return nil
}
