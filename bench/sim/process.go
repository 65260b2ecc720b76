package sim

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"math"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing/synctest"
	"time"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/disk"
	"github.com/refold/refold/eventlog/ring"
	"github.com/refold/refold/host"
)

// process is one life of a host.
type process struct {
	world *world
	slot  int
	host  *host.Host
	fs    *faultyFS
	clock *clock

	settings

	factoryIsDown atomic.Bool

	hasRunFor map[*session]bool // the roots in whose families it has called a runner, or had a commit fail

	stopped bool
	closing chan error // nil until it shuts down, and then told when it has
}

func (p *process) String() string { return string(rune('A' + p.slot)) }

func (p *process) causeOfDeath() fault { return p.fs.causeOfDeath() }

func (p *process) dead() bool { return p.causeOfDeath() != noFault }

func (w *world) boot(slot int) *process {
	p := &process{world: w, slot: slot, settings: w.chooseSettings(slot), fs: &faultyFS{medium: w.medium}, clock: &clock{now: w.now}, hasRunFor: map[*session]bool{}}
	w.note("%s boots: %s", p, p.describe())
	config := p.config()
	config.Store, config.Clock, config.Logger = w.newStore(p), p.clock, slog.New(slog.DiscardHandler)
	config.IdleTimeout = pick(w, 0, 0, time.Minute)
	if p.hasRunner {
		config.NewRunner = p.newRunner
	}
	if p.hasRunner && w.hasSink {
		config.Sinks = map[string]host.Sink{"sim": p.sink}
	}
	var err error
	p.host, err = host.New(config)
	w.must("build the host", err)
	p.host.Watch(p.notice)
	w.processes[slot] = p
	synctest.Wait()
	return p
}

func (w *world) newStore(p *process) eventlog.Store {
	if w.ephemeral {
		return scheduledStore{ring.New(pick[int64](w, 48<<10, 64<<20)), p}
	}
	store, err := disk.New(w.data, disk.Options{
		FS: p.fs, SegmentSize: pick(w, w.segmentSizes...), OnTornTail: func() { w.stats[TornTails]++ },
		JournalSize: pick(w, -1, 64<<10, 64<<10), JournalAfter: pick(w, 1, 1, 6), SerialSyncs: true,
	})
	w.must("open the store", err)
	return scheduledStore{store, p}
}

// anyProcess favours one host, so that most steps find their session where they left it.
func (w *world) anyProcess() *process { return pick(w, w.processes[0], pick(w, w.processes...)) }

// runnerFor returns a host in which a client can open the session, if there is one: the one that has it, or else any.
func (w *world) runnerFor(s *session) *process {
	fit := slices.DeleteFunc(slices.Clone(w.processes), func(p *process) bool {
		return !p.hasRunner || s.isForeignTo(p) || !p.agreesWithPins(s.model)
	})
	switch {
	case slices.Contains(fit, s.holder):
		return s.holder
	case len(fit) == 0:
		return w.anyProcess()
	}
	return pick(w, fit[0], pick(w, fit...))
}

// processOf usually returns the host that has a session, if one does.
func (w *world) processOf(s *session) *process {
	if s.holder != nil && !w.oneIn(5) {
		return s.holder
	}
	return w.anyProcess()
}

// injected reports whether err is a fault of the simulation's. Any other error is a violation.
func (w *world) injected(what string, err error) bool {
	if err != nil && !errors.Is(err, errInjected) {
		w.violated("%s: %v", what, err)
	}
	return err != nil
}

func outcome(err error) string {
	if errors.Is(err, errInjected) {
		return "struck by a fault"
	}
	if err != nil {
		return fmt.Sprintf("%T", err)
	}
	return "ok"
}

func (w *world) armFault(_ context.Context, s *session) {
	w.arm(w.processOf(s), w.rng.IntN(pick(w, 2, 6, 20)))
}

func (w *world) arm(p *process, callsBeforeFault int) {
	what := pick(w, ioError, ioError, kill, powerCut)
	p.fs.arm(what, callsBeforeFault, pick(w, 0, 0, 0, 1, 5))
	w.note("%s will meet %s in %d calls", p, what, callsBeforeFault)
}

// fillDisk has each of a host's writes fail for a while, and then makes room.
func (w *world) fillDisk(_ context.Context, s *session) {
	p := w.processOf(s)
	w.note("%s finds the disk full", p)
	w.stats[FullDisks]++
	p.fs.arm(ioError, w.rng.IntN(3), math.MaxInt)
	for range 1 + w.rng.IntN(4) {
		if len(s.waitingRunners()) > 0 {
			w.instructSomeRunner(s)
		}
		w.elapse(pick(w, time.Second, moment))
	}
	p.fs.arm(noFault, 0, 0)
	w.note("%s has room again", p)
	w.elapse(moment)
}

func (w *world) crashNow(_ context.Context, s *session) {
	w.processOf(s).fs.die(pick(w, kill, powerCut))
}

// crashAgainAndAgain stands for a step that kills each host that takes it.
func (w *world) crashAgainAndAgain(ctx context.Context, s *session) {
	if w.oneIn(2) {
		return
	}
	for i := 0; i <= survivedCrashes && len(s.waitingRunners()) > 0; i++ {
		s.waitingRunners()[0].process.fs.die(kill) // After a failed append, a call runs on with no lease.
		w.settle(ctx)
		if s.holder == nil && !s.mayBeGone {
			w.resume(ctx, s)
		}
	}
}

// shutDown begins to drain a host. Until its runners have returned or its timer has fired, later steps find it draining.
func (w *world) shutDown(ctx context.Context, s *session) {
	p := w.processOf(s)
	if p.closing != nil {
		return
	}
	w.note("%s shuts down", p)
	w.stats[Drains]++
	p.beginClose(ctx)
	w.runHosts()
	for _, s := range w.sessions {
		s.draining = s.draining || s.holder == p
	}
	if len(s.waitingRunners()) > 0 && w.oneIn(2) {
		w.instructSomeRunner(s)
	}
}

func (p *process) beginClose(ctx context.Context) {
	if p.closing == nil {
		p.closing = make(chan error, 1)
		go func() { p.closing <- p.host.Close(ctx) }()
	}
}

// endsDrain tells a drain's timer by its delay, which no other timer of a host has.
func (p *process) endsDrain(t *timer) bool { return t.delay == p.host.DrainTimeout() }

// expireDrains ends the wait of every drain.
func (w *world) expireDrains() {
	for _, p := range w.processes {
		w.fireTimers(p, p.endsDrain)
	}
}

// closeDead stands for the kernel freeing the locks of a dead process, which can no longer write.
func (w *world) closeDead(ctx context.Context, p *process) {
	w.abandonRequestsTo(p)
	p.beginClose(ctx)
	w.runHosts()
	w.fireTimers(p, func(*timer) bool { return true }) // Whatever was backing off then finds the store gone.
}

// replaceStopped replaces each process that has died or shut down, and reports whether there was one. After a power cut it audits what is left.
func (w *world) replaceStopped(ctx context.Context) bool {
	cut := slices.ContainsFunc(w.processes, func(p *process) bool { return p.causeOfDeath() == powerCut })
	var stopped []*process
	for _, p := range w.processes {
		if cut {
			p.fs.die(powerCut)
		}
		if p.dead() || len(p.closing) > 0 {
			stopped = append(stopped, p)
		}
	}
	for _, p := range stopped {
		w.awaitStopped(ctx, p)
	}
	if cut {
		w.cutPower(ctx)
	}
	for _, old := range stopped {
		p := w.boot(old.slot)
		if old.dead() && !w.finishing && w.oneIn(3) {
			p.fs.arm(pick(w, powerCut, powerCut, kill, ioError), w.rng.IntN(12), 0)
		}
	}
	return len(stopped) > 0
}

func (w *world) awaitStopped(ctx context.Context, p *process) {
	if p.dead() {
		w.note("%s dies of %s", p, p.causeOfDeath())
		w.stats.addIf(Kills, p.causeOfDeath() == kill)
		w.closeDead(ctx, p)
	}
	if len(p.closing) == 0 {
		w.violated("%s does not close", p)
	}
	if err := <-p.closing; !is[*host.LeaseLostError](err) { // It may have held a session that was erased.
		w.injected("close "+p.String(), err)
	}
	w.abandonRequestsTo(p)
	p.stopped = true
	for _, s := range w.sessions {
		s.mayBeGone = s.mayBeGone || w.ephemeral
	}
}

func (w *world) cutPower(ctx context.Context) {
	if w.ephemeral {
		return
	}
	w.stats[PowerCuts]++
	w.must("build the image of a power cut", w.medium.powerCut())
	// Whoever settles a journal writes to the folders of all its sessions.
	journals := w.medium.find(filepath.Join(w.data, "journals"))
	hasJournal := journals != nil && len(journals.entries) > 0
	for _, s := range w.sessions {
		if s.changed || w.finishing {
			w.audit(ctx, s)
			s.changed = hasJournal
		}
	}
}

// spoilCache deletes or damages one of a session's caches, or puts an older version back.
func (w *world) spoilCache(_ context.Context, s *session) {
	folder := w.folder(s)
	paths := slices.DeleteFunc(slices.Sorted(maps.Keys(w.medium.written)), func(path string) bool { return !strings.HasPrefix(path, folder) })
	if len(paths) == 0 || w.medium.find(folder) == nil {
		return
	}
	path, fs := pick(w, paths...), &faultyFS{medium: w.medium}
	version, how := slices.Clone(pick(w, w.medium.written[path]...)), pick(w, "made stale", "made stale", "garbled", "deleted")
	if how == "garbled" {
		version[w.rng.IntN(len(version))] ^= 1
	}
	w.must("replace a cache", fs.WriteFile(path, version))
	if how == "deleted" {
		w.must("delete a cache", fs.RemoveAll(path))
	}
	s.changed = true
	w.stats[SpoiledCaches]++
	w.note("%s: %s is %s", s, filepath.Base(path), how)
}

func (w *world) folder(s *session) string { return filepath.Join(w.data, "sessions", s.id.String()) }
