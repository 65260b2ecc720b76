//go:build linux

package bench

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/refold/refold/eventlog/disk"
	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
)

// stepBytes is the size of each message and tool result in a session that grows.
const stepBytes = 4 << 10

// stepper is a runner whose turns each have the same number of model calls, all but the last with a tool call.
type stepper struct{ stepsPerTurn, steps int }

func (s *stepper) Step(context.Context, *host.Step) (host.Reply, error) {
	s.steps++
	reply := host.Reply{Answer: prose(stepBytes)}
	if s.steps%s.stepsPerTurn != 0 {
		reply.Calls = []event.Call{{Tool: "read", Gate: event.Exempt}}
	}
	return reply, nil
}

func (*stepper) Act(context.Context, host.Action) (string, error) { return prose(stepBytes), nil }

// grown is a stored session, and its first turn.
type grown struct {
	host          *host.Host
	dir           string
	session, turn host.ID
}

func grow(b *testing.B, steps, stepsPerTurn int) grown {
	g, ctx := grown{dir: b.TempDir(), turn: host.NewID()}, b.Context()
	store, err := disk.New(g.dir, disk.Options{FS: new(fixtureFS)})
	check(b, err)
	runner := &stepper{stepsPerTurn: stepsPerTurn}
	g.host, err = host.New(host.Config{Store: store, NewRunner: func(context.Context, host.Binding) (host.Runner, error) { return runner, nil }})
	check(b, err)
	b.Cleanup(func() { check(b, g.host.Close(context.Background())) })
	s, err := g.host.Start(ctx, host.StartOptions{OpenOptions: host.OpenOptions{Settings: event.Settings{TurnBudget: stepsPerTurn}}})
	check(b, err)
	for turn := g.turn; steps > 0; turn, steps = host.NewID(), steps-stepsPerTurn {
		_, err = s.Submit(ctx, turn, host.StartTurn{Input: host.Input{Text: "go on"}})
		check(b, err)
		_, err = s.Await(ctx, turn)
		check(b, err)
	}
	check(b, s.Close(ctx))
	g.session = s.ID()
	return g
}

// BenchmarkGrowth runs each command and call on a session of a usual size, and of ten and a hundred
// times that. No time should grow faster than the session, and no command's memory should follow it.
func BenchmarkGrowth(b *testing.B) {
	binary := build(b)
	for _, shape := range []string{"turns", "one-turn"} {
		for _, steps := range sized([]int{200, 2000, 20_000}, []int{20}) {
			b.Run(fmt.Sprintf("%s/steps=%d", shape, steps), func(b *testing.B) {
				g := grow(b, steps, map[string]int{"turns": 2, "one-turn": steps}[shape])
				g.benchmarkCalls(b)
				g.benchmarkCommands(b, binary)
			})
		}
	}
}

func (g grown) benchmarkCalls(b *testing.B) {
	onView := func(name string, call func(*host.View) error) {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				view, err := g.host.Read(b.Context(), g.session)
				check(b, err)
				check(b, call(view))
			}
		})
	}
	onView("Read", func(*host.View) error { return nil })
	onView("Context", func(v *host.View) error { _, err := v.Context(b.Context()); return err })
	onView("Result", func(v *host.View) error { _, err := v.Result(b.Context(), g.turn); return err })
	onView("Result-unknown", func(v *host.View) error {
		if _, err := v.Result(b.Context(), host.NewID()); !errors.As(err, new(*host.TurnNotFoundError)) {
			return fmt.Errorf("an unknown turn gave %w", err)
		}
		return nil
	})
	onView("Resume", func(*host.View) error {
		s, err := g.host.Resume(b.Context(), g.session, host.OpenOptions{})
		if err != nil {
			return err
		}
		return s.Close(b.Context())
	})
}

func (g grown) benchmarkCommands(b *testing.B, binary Binary) {
	export := filepath.Join(b.TempDir(), "export.jsonl")
	file, err := os.Create(export)
	check(b, err)
	defer file.Close()
	_, err = binary.run(g.dir, file, "export", g.session.String())
	check(b, err)

	for _, line := range []string{
		"ls", "show ID", "show --json ID", "events ID", "export ID", "export --markdown ID", "verify ID",
		"fork ID", "repair ID", "import FILE", "prune --keep-turns=0 --yes ID", "run --session ID hello", "rm --yes ID",
	} {
		args := strings.Fields(strings.NewReplacer("ID", g.session.String(), "FILE", export).Replace(line))
		b.Run(line, func(b *testing.B) {
			for b.Loop() {
				b.StopTimer()
				dir := b.TempDir()
				if args[0] != "import" {
					check(b, os.CopyFS(dir, os.DirFS(g.dir)))
				}
				b.StartTimer()
				peak, err := binary.run(dir, io.Discard, args...)
				check(b, err)
				b.ReportMetric(mib(peak), "peak-MiB")
			}
		})
	}
}

// run runs a command on a data directory, and returns the most memory that it was seen to have.
// That is polled, since the figure from wait4 includes the memory of the parent.
func (b Binary) run(dir string, stdout io.Writer, args ...string) (peak int64, err error) {
	var stderr strings.Builder
	cmd := exec.Command(string(b), args...)
	cmd.Env, cmd.Stdout, cmd.Stderr = []string{"HOME=" + dir, "REFOLD_DATA_DIR=" + dir}, stdout, &stderr
	if err := cmd.Start(); err != nil {
		return 0, err
	}
	done := make(chan error, 1)
	go func() { done <- cmd.Wait() }()
	for ticks := time.Tick(2 * time.Millisecond); ; {
		select {
		case <-ticks:
			memory, _ := memoryOf(cmd.Process)
			peak = max(peak, memory.Peak)
		case err := <-done:
			if err != nil {
				err = fmt.Errorf("refold %s: %w\n%s", args[0], err, &stderr)
			}
			return peak, err
		}
	}
}
