// Package sim crashes the real host and the real disk store, on schedules that
// follow from a seed, and checks them against a naive model.
//
// Up to four hosts share a data directory, or one is ephemeral. Each step of a schedule does one thing,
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
	"slices"
	"time"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
)

const (
	minSteps, maxSteps = 20, 70
	maxRoots           = 3
)

// start is the time at which each schedule begins.
var start = time.UnixMilli(1 << 40)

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
	ephemeral            bool
	fleet                fleet
	toolsNameTheirEffect bool
	hasSink              bool
	padding              int // the most that is added to an input, to make the log grow
	segmentSizes         []int

	medium     *medium
	processes  []*process
	auditor    auditor
	recorder   *recorder
	storeCalls []*storeCall // that wait for their turn

	sessions []*session
	children map[host.ID]*session     // by the item of the call that made each
	sent     map[host.ID]host.Command // by clients, to any session
	commands map[host.ID]*command     // those commands, with what else is known of them
	requests []*request               // that are under way
	askedBy  map[string]*runnerCall   // the model call that gave each tool call its name
	stubborn []*runnerCall            // tools that take no notice of a cancel, and have not returned
	effects  []*effect                // in the order in which their calls first ran
	commits  int

	callsNamed     int
	childCallsLeft int

	now              time.Time  // as a clock that is right would tell it
	latest           event.Time // of any commit, by a clock that may have been ahead
	modelIsDown      bool
	factoryHasFailed bool // of any host, ever

	ended     chan struct{} // closed when the schedule has
	finishing bool          // no more faults are caused
	checksOff bool          // nothing more is checked

	stats Stats
}

// Run plays the schedule of a seed in dir, which must be empty. It must be called in a bubble of
// [synctest.Test]. A seed repeats if crypto/rand does, GOMAXPROCS is 1 and the race detector is off. A broken guarantee is a [*Violation].
func Run(ctx context.Context, dir string, seed uint64) (result Result, err error) {
	w := &world{
		tracer: tracer{seed: seed}, rng: rand.New(rand.NewPCG(seed, 0)), data: filepath.Join(dir, "data"),
		medium: newMedium(dir, rand.New(rand.NewPCG(seed, 1))), recorder: &recorder{}, childCallsLeft: maxChildren,
		children: map[host.ID]*session{}, sent: map[host.ID]host.Command{}, commands: map[host.ID]*command{},
		askedBy: map[string]*runnerCall{}, now: start, ended: make(chan struct{}),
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
	close(w.ended)
	w.processes = slices.DeleteFunc(w.processes, func(p *process) bool { return p == nil })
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
	w.toolsNameTheirEffect = w.oneIn(3)
	w.hasSink = w.seed%4 == 0
	w.auditor = w.newAuditor()
	w.fleet = w.chooseFleet()
	w.processes = make([]*process, w.runnerSlots())
	if w.fleet.hasOperator {
		w.processes = append(w.processes, nil)
	}
	for slot := range w.processes {
		w.boot(slot)
	}
	stepMix := w.chooseStepMix()
	for range minSteps + w.rng.IntN(maxSteps-minSteps) {
		take, s := pick(w, stepMix...), w.chooseSession()
		if s.promised < s.head() && !w.ephemeral && w.oneIn(3) {
			take = pick(w, w.readThenCrash, w.retryElsewhere)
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
	steps := []weighted{{60, w.sendSomeInput}, {8, w.pressOn}, {12, w.callByID}, {2, w.resume}, {1, w.closeSession}, {1, w.release}, {1, w.flood}, {9, w.passTime}, {3, w.returnLate}, {2, w.toggleModel},
		{2, w.crashNow}, {2, w.shutDown}}
	if !w.ephemeral {
		steps = append(steps, []weighted{
			{2, w.fork}, {3, w.prune}, {1, w.remove}, {2, w.erase}, {3, w.read}, {2, w.spoilCache}, {6, w.armFault}, {2, w.fillDisk}, {1, w.breakFactory}, {1, w.crashAgainAndAgain},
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
		w.checkLetGo(s)
		isSought := slices.ContainsFunc(w.requests, func(r *request) bool { return r.session == s && r.intent == closes })
		mayBeWakingParent := s.parent != nil && s.holder != nil // The close's commit then outlasts its caller.
		s.closeRequested = isSought || s.closeRequested && mayBeWakingParent
		if s.promised == s.head() {
			s.recentModes, s.restedAt = append(s.recentModes[:0], s.model.mode), s.head()
		}
	}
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
