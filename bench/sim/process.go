package sim

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"testing/synctest"
	"time"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/disk"
	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/eventlog/ring"
	"github.com/refold/refold/host"
)

// drainTimeout differs from every other delay of a host, so a drain's timer can be told by it.
const drainTimeout = 7 * time.Second

var (
	modes = []event.Mode{event.AllowAll, event.PromptUnmatched, event.DenyUnmatched, event.OnRequest}
	pools = [...]string{"blue", "green"}
)

// modesUnder lists what each ceiling allows. It is written out, so that it shares no mistake with the engine.
var modesUnder = map[event.Mode][]event.Mode{
	event.AllowAll:        modes,
	event.PromptUnmatched: {event.PromptUnmatched, event.DenyUnmatched},
	event.DenyUnmatched:   {event.DenyUnmatched},
	event.OnRequest:       {event.OnRequest},
}

// process is one life of a host.
type process struct {
	world *world
	slot  int
	host  *host.Host
	fs    *faultyFS
	clock *clock

	ceiling   event.Mode
	continues bool
	pool      string

	closing chan error // nil until it shuts down, and then told when it has
}

func (p *process) String() string { return string(rune('A' + p.slot)) }

func (p *process) causeOfDeath() fault { return p.fs.causeOfDeath() }

func (p *process) dead() bool { return p.causeOfDeath() != noFault }

// boot starts a host, with settings that need not be those of the last.
func (w *world) boot(slot int) *process {
	p := &process{world: w, slot: slot, fs: &faultyFS{medium: w.medium}, clock: &clock{now: time.UnixMilli(1 << 40)}}
	p.ceiling = pick(w, pick(w, modes...), pick(w, event.AllowAll, event.PromptUnmatched))
	interrupted := host.End
	switch {
	case w.ephemeral:
	case w.finishing:
		interrupted, p.pool = host.Continue, pools[slot]
	case !w.oneIn(4):
		interrupted, p.pool = host.Continue, pick(w, "", "", pools[0], pools[0], pools[0], pools[1])
	}
	p.continues = interrupted == host.Continue
	mode := pick(w, p.ceiling, pick(w, modesUnder[p.ceiling]...))
	w.note("%s boots: mode %s, ceiling %s, turns %s, pool %q", p, mode, p.ceiling, interrupted, p.pool)
	var err error
	p.host, err = host.New(host.Config{
		Store: w.newStore(p), NewRunner: w.recorder.newRunner, Approval: host.Policy{Mode: mode, Ceiling: p.ceiling},
		Interrupted: interrupted, Pool: p.pool, Clock: p.clock, IdleTimeout: time.Minute, DrainTimeout: drainTimeout,
	})
	w.must("build the host", err)
	p.host.Watch(w.recorder.notice)
	w.processes[slot] = p
	synctest.Wait()
	return p
}

func (w *world) newStore(p *process) eventlog.Store {
	if w.ephemeral {
		return p.inMemory(ring.New(pick[int64](w, 48<<10, 64<<20)))
	}
	store, err := disk.New(w.data, disk.Options{
		FS: p.fs, SegmentSize: pick(w, w.segmentSizes...), OnTornTail: func() { w.stats[TornTails]++ },
		JournalSize: pick(w, -1, 64<<10, 64<<10), JournalAfter: pick(w, 1, 1, 6), SerialSyncs: true,
	})
	w.must("open the store", err)
	return p.onDisk(store)
}

// anyProcess favours one host, so that most steps find their session where they left it.
func (w *world) anyProcess() *process { return pick(w, w.processes[0], pick(w, w.processes...)) }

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

func (w *world) crashNow(_ context.Context, s *session) {
	w.processOf(s).fs.die(pick(w, kill, powerCut))
}

// crashAgainAndAgain stands for a step that kills each host that takes it.
func (w *world) crashAgainAndAgain(ctx context.Context, s *session) {
	if !w.oneIn(4) {
		return
	}
	for i := 0; i <= survivedCrashes && len(s.waitingRunners()) > 0; i++ {
		s.holder.fs.die(kill)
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
}

func (p *process) beginClose(ctx context.Context) {
	if p.closing == nil {
		p.closing = make(chan error, 1)
		go func() { p.closing <- p.host.Close(ctx) }()
	}
}

// expireDrains ends the wait of every drain.
func (w *world) expireDrains() {
	for _, p := range w.processes {
		w.fireTimers(p, func(t *timer) bool { return t.delay == drainTimeout })
	}
}

// fireTimers fires those of a host's timers that are chosen, one after the other.
func (w *world) fireTimers(p *process, chosen func(*timer) bool) {
	for _, t := range p.clock.pending() {
		if chosen(t) {
			p.clock.fire(t)
			w.runHosts()
		}
	}
}

// closeDead stands for the kernel freeing the locks of a dead process, which can no longer write.
func (w *world) closeDead(ctx context.Context, p *process) {
	p.beginClose(ctx)
	w.runHosts()
	w.fireTimers(p, func(t *timer) bool { return t.delay == drainTimeout })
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
	w.injected("close "+p.String(), <-p.closing)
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

// passTime moves a host's clock either way, or not at all, and fires some of its timers.
func (w *world) passTime(_ context.Context, s *session) {
	p, d := w.processOf(s), pick(w, 0, time.Millisecond, time.Minute, -time.Hour)
	w.note("the clock of %s moves by %s, and some timers fire", p, d)
	p.clock.shift(d)
	w.fireTimers(p, func(*timer) bool { return w.oneIn(2) })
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
