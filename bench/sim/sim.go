// Package sim crashes the real host and the real disk store, on schedules that
// follow from a seed, and checks them against a naive model.
//
// Two hosts share a data directory. Each step of a schedule does one thing and
// then waits until every goroutine is blocked, so the seed decides the order of
// events. The store writes through a shadow of the file system that knows what
// is synced, can fail any system call, and builds what a power cut would leave.
package sim

import (
	"context"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"strings"
	"testing/synctest"
	"time"

	"github.com/refold/refold/host"
)

const (
	minSteps, maxSteps = 30, 90
	maxSessions        = 3
	shownSteps         = 25
)

// Result is what a schedule did.
type Result struct {
	Stats Stats
	Trace []string
}

// Violation is a broken promise.
type Violation struct {
	Seed    uint64
	Problem string
	Trace   []string
}

func (v *Violation) Error() string {
	last := v.Trace[max(0, len(v.Trace)-shownSteps):]
	return fmt.Sprintf("seed %d: %s\nafter:\n  %s", v.Seed, v.Problem, strings.Join(last, "\n  "))
}

// world is one schedule in progress.
type world struct {
	seed    uint64
	rng     *rand.Rand
	data    string
	padding int // the most that is added to an input, to make the log grow

	medium    *medium
	clock     *clock
	processes [2]*process
	auditor   *host.Host
	sessions  []*session
	witness   *witness

	Result
}

// Run plays the schedule of a seed in dir, which must be empty. It must be
// called in a bubble of [synctest.Test]. A broken promise is a [*Violation].
func Run(ctx context.Context, dir string, seed uint64) (result Result, err error) {
	w := &world{
		seed: seed, rng: rand.New(rand.NewPCG(seed, 0)), data: filepath.Join(dir, "data"),
		medium: newMedium(dir, rand.New(rand.NewPCG(seed, 1))), clock: &clock{now: time.UnixMilli(1 << 40)}, witness: &witness{},
	}
	w.padding = pick(w, 0, 0, 0, 0, 200, 6<<10)
	defer func() {
		cause := recover()
		if violation, ok := cause.(*Violation); ok {
			err = violation
		} else if cause != nil {
			panic(cause)
		}
		for _, p := range w.processes {
			if p != nil {
				p.fs.die(kill)
				_ = p.host.Close(ctx) // It is dead, so closing fails.
			}
		}
		result = w.result()
	}()
	w.play(ctx)
	return result, nil
}

func (w *world) play(ctx context.Context) {
	w.auditor = w.newAuditor()
	for slot := range w.processes {
		w.boot(slot)
	}
	steps := []struct {
		weight int
		take   func(context.Context, *session)
	}{
		{70, w.converse}, {3, w.resume}, {3, w.closeSession}, {2, w.fork}, {4, w.prune}, {1, w.remove}, {1, w.flood},
		{4, w.read}, {4, w.passTime}, {3, w.spoilCache}, {12, w.armFault}, {2, w.crashNow}, {1, w.restart},
	}
	var deck []func(context.Context, *session)
	for _, step := range steps {
		// Each schedule has its own mix, which reaches corners that one fixed mix seldom does.
		for range step.weight * pick(w, 1, 1, 1, 3) {
			deck = append(deck, step.take)
		}
	}
	for range minSteps + w.rng.IntN(maxSteps-minSteps) {
		pick(w, deck...)(ctx, w.chooseSession())
		w.settle(ctx)
	}
	w.finish(ctx)
}

// settle waits until nothing moves, checks what clients were told, and buries dead processes.
func (w *world) settle(ctx context.Context) {
	synctest.Wait()
	w.hear()
	w.checkLoaded()
	w.bury(ctx)
}

// finish cuts the power once more, and then has every session complete its work on a healthy disk.
func (w *world) finish(ctx context.Context) {
	w.processes[0].fs.die(powerCut)
	w.settle(ctx)
	for _, p := range w.processes {
		p.fs.arm(noFault, 0, 0)
	}
	for _, s := range w.sessions {
		if !s.retired && s.born {
			w.drain(ctx, s)
		}
	}
}

func (w *world) result() Result {
	w.Stats.Add(w.medium.stats)
	for path, versions := range w.medium.written {
		switch filepath.Base(path) {
		case "state.cache":
			w.Stats[Snapshots] += len(versions)
		case "ledger.cache":
			w.Stats[LedgerMerges] += len(versions)
		}
	}
	return w.Result
}

func (w *world) note(format string, args ...any) {
	w.Trace = append(w.Trace, fmt.Sprintf(format, args...))
}

// violated ends the schedule. It is called only from the goroutine of [Run].
func (w *world) violated(format string, args ...any) {
	panic(&Violation{w.seed, fmt.Sprintf(format, args...), w.Trace})
}

func (w *world) must(what string, err error) {
	if err != nil {
		w.violated("%s: %v", what, err)
	}
}

func (w *world) oneIn(n int) bool { return w.rng.IntN(n) == 0 }

func pick[T any](w *world, options ...T) T { return options[w.rng.IntN(len(options))] }

func (w *world) newID() (id host.ID) {
	binary.BigEndian.PutUint64(id[:], w.rng.Uint64())
	binary.BigEndian.PutUint64(id[8:], w.rng.Uint64())
	return id
}

// short is enough of an id to follow it through a trace.
func short(id host.ID) string { return fmt.Sprintf("%x", id[:3]) }
