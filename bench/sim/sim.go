// Package sim crashes the real host and the real disk store, on schedules that
// follow from a seed, and checks them against a naive model.
//
// Two hosts share a data directory, or one is ephemeral. Each step of a schedule does one thing,
// and the hosts' calls to their stores are then made one at a time, so the seed decides the
// order of events. The model checks each commit before it is stored, and audits check that the
// disk has every commit that was acknowledged.
//
// The store writes through a shadow of the file system that knows what
// is synced, can fail any system call, and builds what a power cut would leave.
package sim

import (
	"context"
	"encoding/binary"
	"encoding/hex"
	"math/rand/v2"
	"path/filepath"

	"github.com/refold/refold/host"
)

const (
	minSteps, maxSteps = 30, 90
	maxRoots           = 3
)

// Result is what a schedule did.
type Result struct {
	Stats Stats
	Trace []string
}

// world is one schedule in progress.
type world struct {
	tracer
	rng  *rand.Rand
	data string

	// These are chosen once for each schedule.
	ephemeral    bool
	padding      int // the most that is added to an input, to make the log grow
	segmentSizes []int

	medium     *medium
	processes  []*process
	auditor    auditor
	recorder   *recorder
	storeCalls []*storeCall // that wait for their turn

	sessions []*session
	children map[host.ID]*session     // by the item of the call that made each
	sent     map[host.ID]host.Command // by clients, to any session
	effects  map[string]*effect       // by the name that the runner gave the call
	commits  int

	callsNamed     int
	childCallsLeft int

	finishing bool // no more faults are caused
	checksOff bool // nothing more is checked

	stats Stats
}

// Run plays the schedule of a seed in dir, which must be empty. It must be called in a bubble of
// [synctest.Test]. A seed repeats if crypto/rand does, and GOMAXPROCS is 1. A broken guarantee is a [*Violation].
func Run(ctx context.Context, dir string, seed uint64) (result Result, err error) {
	w := &world{
		tracer: tracer{seed: seed}, rng: rand.New(rand.NewPCG(seed, 0)), data: filepath.Join(dir, "data"),
		medium: newMedium(dir, rand.New(rand.NewPCG(seed, 1))), recorder: &recorder{}, childCallsLeft: maxChildren,
		children: map[host.ID]*session{}, sent: map[host.ID]host.Command{}, effects: map[string]*effect{},
	}
	defer func() {
		err = violationOf(recover())
		result = w.result()
		w.stopHosts(ctx)
	}()
	w.play(ctx)
	return result, nil
}

func (w *world) stopHosts(ctx context.Context) {
	w.checksOff = true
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
	stepMix := w.chooseStepMix()
	for range minSteps + w.rng.IntN(maxSteps-minSteps) {
		take, s := pick(w, stepMix...), w.chooseSession()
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

// chooseStepMix returns the steps that a schedule draws from. Each schedule has its own mix, which reaches cases that one fixed mix seldom does.
func (w *world) chooseStepMix() (stepMix []step) {
	type weighted struct {
		weight int
		take   step
	}
	steps := []weighted{{80, w.sendSomeInput}, {2, w.resume}, {1, w.closeSession}, {1, w.release}, {1, w.flood}, {6, w.passTime}, {2, w.crashNow}, {2, w.shutDown}}
	if !w.ephemeral {
		steps = append(steps, []weighted{
			{2, w.fork}, {3, w.prune}, {1, w.remove}, {3, w.read}, {2, w.spoilCache}, {8, w.armFault}, {1, w.crashAgainAndAgain},
		}...)
	}
	for _, step := range steps {
		for range step.weight * pick(w, 1, 1, 1, 3) {
			stepMix = append(stepMix, step.take)
		}
	}
	return stepMix
}

// settle lets the hosts run until nothing moves, checks what they show, and replaces those that have stopped.
func (w *world) settle(ctx context.Context) {
	for {
		w.runHosts()
		for _, p := range w.processes {
			w.checkLoaded(p)
		}
		replacedAny := w.replaceStopped(ctx)
		if !replacedAny {
			break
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
	w.stats.Add(w.medium.stats)
	for path, versions := range w.medium.written {
		switch filepath.Base(path) {
		case "state.cache":
			w.stats[Snapshots] += len(versions)
		case "ledger.cache":
			w.stats[LedgerMerges] += len(versions)
		}
	}
	return Result{Stats: w.stats, Trace: w.trace}
}

func (w *world) oneIn(n int) bool { return w.rng.IntN(n) == 0 }

func pick[T any](w *world, options ...T) T { return choose(w.rng, options...) }

func (w *world) newID() (id host.ID) {
	binary.BigEndian.PutUint64(id[:], w.rng.Uint64())
	binary.BigEndian.PutUint64(id[8:], w.rng.Uint64())
	return id
}

// shortID is enough of an id to follow it through a trace.
func shortID(id host.ID) string { return hex.EncodeToString(id[:3]) }
