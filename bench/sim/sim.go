// Package sim crashes the real host and the real disk store, on schedules that
// follow from a seed, and checks them against a naive model.
//
// Two hosts share a data directory, or one is ephemeral. Each step of a schedule does one thing,
// and the hosts' calls to their stores are then made one at a time, so the seed decides the
// order of events. The model judges each commit before it is stored, and audits hold the disk
// to those that were acknowledged.
//
// The store writes through a shadow of the file system that knows what
// is synced, can fail any system call, and builds what a power cut would leave.
package sim

import (
	"context"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"strings"

	"github.com/refold/refold/host"
)

const (
	minSteps, maxSteps = 30, 90
	maxRoots           = 3
	shownSteps         = 40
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
	seed uint64
	rng  *rand.Rand
	data string

	// These are chosen once for each schedule.
	ephemeral    bool
	padding      int // the most that is added to an input, to make the log grow
	segmentSizes []int

	medium     *medium
	processes  []*process
	auditor    auditor
	witness    *witness
	storeCalls []*storeCall // that wait for their turn

	sessions []*session
	children map[host.ID]*session     // by the item of the call that made each
	sent     map[host.ID]host.Command // by clients, to any session
	effects  map[string]*effect       // by the name that the runner gave the call
	commits  int

	callsNamed     int
	childCallsLeft int

	finishing bool // no more faults are caused
	over      bool // nothing more is checked

	Result
}

// Run plays the schedule of a seed in dir, which must be empty. It must be called in a bubble of
// [synctest.Test]. A seed repeats if crypto/rand does, and GOMAXPROCS is 1. A broken promise is a [*Violation].
func Run(ctx context.Context, dir string, seed uint64) (result Result, err error) {
	w := &world{
		seed: seed, rng: rand.New(rand.NewPCG(seed, 0)), data: filepath.Join(dir, "data"),
		medium: newMedium(dir, rand.New(rand.NewPCG(seed, 1))), witness: &witness{}, childCallsLeft: maxChildren,
		children: map[host.ID]*session{}, sent: map[host.ID]host.Command{}, effects: map[string]*effect{},
	}
	defer func() {
		cause := recover()
		if violation, ok := cause.(*Violation); ok {
			err = violation
		} else if cause != nil {
			panic(cause)
		}
		result = w.result()
		w.stopHosts(ctx)
	}()
	w.play(ctx)
	return result, nil
}

func (w *world) stopHosts(ctx context.Context) {
	w.over = true
	for _, p := range w.processes {
		p.fs.die(kill)
	}
	for _, p := range w.processes {
		w.closeDead(ctx, p)
	}
}

func (w *world) play(ctx context.Context) {
	w.ephemeral = w.oneIn(10)
	w.padding = pick(w, 0, 0, 0, 0, 0, 0, 200, 200, 6<<10)
	w.segmentSizes = pick(w, []int{1, 600, 2000}, []int{600, 2000, 8000}, []int{2000, 8000, 1 << 20}, []int{8000, 1 << 20})
	w.auditor = w.newAuditor()
	// Ephemeral hosts share nothing, so one is enough.
	w.processes = make([]*process, 2)
	if w.ephemeral {
		w.processes = w.processes[:1]
	}
	for slot := range w.processes {
		w.boot(slot)
	}
	deck := w.deal()
	for range minSteps + w.rng.IntN(maxSteps-minSteps) {
		take, s := pick(w, deck...), w.chooseSession()
		if s.promised < s.head() && !w.ephemeral && w.oneIn(5) {
			take = w.readThenCrash
		}
		take(ctx, s)
		w.settle(ctx)
	}
	w.finish(ctx)
}

// step is one thing that a schedule can do to a session.
type step func(context.Context, *session)

// deal returns the steps that a schedule draws from. Each schedule has its own mix, which reaches corners that one fixed mix seldom does.
func (w *world) deal() (deck []step) {
	type weighted struct {
		weight int
		take   step
	}
	steps := []weighted{{80, w.converse}, {2, w.resume}, {1, w.closeSession}, {1, w.release}, {1, w.flood}, {6, w.passTime}, {2, w.crashNow}, {2, w.shutDown}}
	if !w.ephemeral {
		steps = append(steps, []weighted{
			{2, w.fork}, {3, w.prune}, {1, w.remove}, {3, w.read}, {2, w.spoilCache}, {8, w.armFault}, {1, w.crashAgainAndAgain},
		}...)
	}
	for _, step := range steps {
		for range step.weight * pick(w, 1, 1, 1, 3) {
			deck = append(deck, step.take)
		}
	}
	return deck
}

// settle lets the hosts run until nothing moves, checks what they show, and replaces those that have stopped.
func (w *world) settle(ctx context.Context) {
	for moving := true; moving; moving = w.replaceStopped(ctx) {
		w.runHosts()
		for _, p := range w.processes {
			w.checkLoaded(p)
		}
	}
	for _, s := range w.sessions {
		if s.promised == s.head() {
			s.recentModes = append(s.recentModes[:0], s.model.mode)
		}
	}
}

// await makes a client's call, and lets the hosts run. A call may wait for a drain, and for nothing else.
func (w *world) await(call func()) {
	returned := make(chan struct{}, 1)
	go func() {
		call()
		returned <- struct{}{}
	}()
	w.runHosts()
	if len(returned) == 0 {
		w.expireDrains()
	}
	if len(returned) == 0 {
		w.violated("a client's call does not return")
	}
	<-returned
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
func short(id host.ID) string { return hex.EncodeToString(id[:3]) }
