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

	"github.com/refold/refold/eventlog/disk"
	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
)

var modes = []event.Mode{event.AllowAll, event.PromptUnmatched, event.DenyUnmatched, event.OnRequest}

// modesUnder lists what each ceiling allows. It is written out, so that it shares no mistake with the engine.
var modesUnder = map[event.Mode][]event.Mode{
	event.AllowAll:        modes,
	event.PromptUnmatched: {event.PromptUnmatched, event.DenyUnmatched},
	event.DenyUnmatched:   {event.DenyUnmatched},
	event.OnRequest:       {event.OnRequest},
}

// process is one life of a host.
type process struct {
	name    string
	host    *host.Host
	fs      *faultyFS
	ceiling event.Mode
}

// boot starts a host, with settings that need not be those of the last.
func (w *world) boot(slot int) {
	p := &process{name: string(rune('A' + slot)), fs: &faultyFS{medium: w.medium}, ceiling: pick(w, modes...)}
	if w.oneIn(2) {
		p.ceiling = pick(w, event.AllowAll, event.PromptUnmatched)
	}
	segmentSize := pick(w, 1, 600, 600, 2000, 2000, 8000, 1<<20)
	store, err := disk.New(w.data, disk.Options{
		FS: p.fs, SegmentSize: segmentSize, OnTornTail: func() { w.Stats[TornTails]++ },
		JournalSize: pick(w, -1, 64<<10, 64<<10), JournalAfter: pick(w, 1, 1, 6),
	})
	w.must("open the store", err)
	p.host, err = host.New(host.Config{Interrupted: host.End,
		Store: store, NewRunner: w.witness.newRunner, Clock: w.clock, IdleTimeout: time.Minute,
		Approval: host.Policy{Mode: pick(w, modesUnder[p.ceiling]...), Ceiling: p.ceiling},
	})
	w.must("build the host", err)
	w.processes[slot] = p
	w.note("%s boots: ceiling %s, segments of %d", p.name, p.ceiling, segmentSize)
}

// anyProcess favours one host, so that most steps find their session where they left it.
func (w *world) anyProcess() *process { return w.processes[pick(w, 0, 0, 0, 1)] }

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
	p := w.anyProcess()
	if s.loaded() {
		p = s.holder
	}
	w.arm(p, w.rng.IntN(pick(w, 2, 6, 20)))
}

func (w *world) arm(p *process, fuse int) {
	what := pick(w, ioError, ioError, kill, powerCut)
	p.fs.arm(what, fuse, pick(w, 0, 0, 0, 1, 5))
	w.note("%s will meet %s in %d calls", p.name, what, fuse)
}

func (w *world) crashNow(context.Context, *session) {
	w.anyProcess().fs.die(pick(w, kill, powerCut))
}

// restart shuts a host down cleanly, as far as the disk lets it.
func (w *world) restart(ctx context.Context, _ *session) {
	slot := w.rng.IntN(len(w.processes))
	p := w.processes[slot]
	w.note("%s shuts down", p.name)
	// A host closes its sessions in parallel, which would leave it to chance where a fault falls.
	for _, s := range w.sessions {
		if s.holder == p {
			w.closeSession(ctx, s)
		}
	}
	if p.fs.die(noFault) == noFault {
		w.must("close the host", p.host.Close(ctx))
		w.boot(slot)
	}
}

// bury replaces each dead process. After a power cut it audits what is left.
func (w *world) bury(ctx context.Context) {
	cut := slices.ContainsFunc(w.processes[:], func(p *process) bool { return p.fs.die(noFault) == powerCut })
	for slot, p := range w.processes {
		if cut {
			p.fs.die(powerCut)
		}
		cause := p.fs.die(noFault)
		if cause == noFault {
			continue
		}
		w.note("%s dies of %s", p.name, cause)
		// Closing stands for the kernel freeing its locks. It can no longer write.
		w.injected("close a dead host", p.host.Close(ctx))
		synctest.Wait()
		w.boot(slot)
		if cause == kill {
			w.Stats[Kills]++
		}
		if w.oneIn(3) {
			w.processes[slot].fs.arm(pick(w, powerCut, powerCut, kill, ioError), w.rng.IntN(12), 0)
		}
	}
	if cut {
		w.Stats[PowerCuts]++
		w.must("build the image of a power cut", w.medium.powerCut())
		for _, s := range w.sessions {
			w.audit(ctx, s)
		}
	}
}

// passTime moves the clock either way, or not at all, and fires a timer.
func (w *world) passTime(context.Context, *session) {
	d := pick(w, 0, time.Millisecond, time.Minute, -time.Hour)
	w.clock.shift(d)
	w.clock.fire(w.rng.IntN(1 << 16))
	w.note("the clock moves by %s and a timer fires", d)
}

// spoilCache deletes or damages one of a session's caches, or puts an older version back.
func (w *world) spoilCache(_ context.Context, s *session) {
	folder := w.folder(s)
	paths := slices.DeleteFunc(slices.Sorted(maps.Keys(w.medium.written)), func(path string) bool { return !strings.HasPrefix(path, folder) })
	if len(paths) == 0 {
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
	w.Stats[SpoiledCaches]++
	w.note("%s: %s is %s", s, filepath.Base(path), how)
}

func (w *world) folder(s *session) string { return filepath.Join(w.data, "sessions", s.id.String()) }
