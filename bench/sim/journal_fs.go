package sim

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/disk"
)

func (f *faultyFS) CreateJournal(path string) (disk.JournalFile, error) {
	if err := f.WriteFile(path, nil); err != nil {
		return nil, err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	return &faultyJournal{f, path, f.find(path)}, nil
}

// faultyJournal makes a write and a sync of each synced write, so that a fault can fall between them.
type faultyJournal struct {
	fs   *faultyFS
	path string
	node *node
}

func (j *faultyJournal) WriteSynced(offset int64, data []byte) error {
	f := j.fs
	f.mu.Lock()
	defer f.mu.Unlock()
	if offset < int64(len(j.node.cached)) {
		f.stats[JournalBatches]++
	}
	err := f.call(len(data), func(part int) error {
		j.node.write(int(offset), data[:part])
		if f.find(j.path) != j.node {
			return nil // The file has been deleted, and is still open.
		}
		return f.real.WriteAt(j.path, offset, data[:part])
	})
	if err != nil {
		return err
	}
	return f.sync(j.node)
}

func (*faultyJournal) Close() error { return nil }

// callScheduler holds each call to a wal or a journal until the schedule lets it pass.
// That puts concurrent appends in an order that follows from the seed.
type callScheduler struct {
	mu      sync.Mutex
	holding bool
	waiting []waitingCall
}

type waitingCall struct {
	file string
	pass chan struct{}
}

func (t *callScheduler) setHolding(holding bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.holding = holding
}

func (t *callScheduler) wait(file string) {
	t.mu.Lock()
	if !t.holding {
		t.mu.Unlock()
		return
	}
	call := waitingCall{file, make(chan struct{})}
	t.waiting = append(t.waiting, call)
	t.mu.Unlock()
	<-call.pass
}

func (t *callScheduler) hasWaiting() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.waiting) > 0
}

// releaseOne lets one of the waiting calls go on.
func (t *callScheduler) releaseOne(rng *rand.Rand) {
	t.mu.Lock()
	defer t.mu.Unlock()
	slices.SortFunc(t.waiting, func(a, b waitingCall) int { return strings.Compare(a.file, b.file) })
	// A journal sorts before the wals. It is mostly left for last, so that its next batch grows.
	i := choose(rng, rng.IntN(len(t.waiting)), len(t.waiting)-1)
	close(t.waiting[i].pass)
	t.waiting = slices.Delete(t.waiting, i, i+1)
}

// watchedFS sends a process's calls through the call scheduler, and notes what the store was doing when a fault struck.
type watchedFS struct {
	*faultyFS
	world *journalWorld
}

// watch makes a call, and counts a power cut that strikes during it under the given activity.
func (f watchedFS) watch(doing activity, call func() error) error {
	wasAlive := f.causeOfDeath() == noFault
	err := call()
	if wasAlive && f.causeOfDeath() == powerCut && doing != "" {
		f.world.reach(Reach("power cuts while " + doing))
	}
	return err
}

type activity string

const (
	joining      activity = "joining"
	leaving      activity = "leaving"
	reusingSpace activity = "reusing space"
	settling     activity = "settling a dead journal"
)

// isCatalog reports whether a file is one of the catalog's. Here a write to it can fail or be the last before a crash, but is
// never torn. Its bytes include real file times, so a seed would not decide whether a tear spoils it. [Run] does tear it.
func isCatalog(path string) bool { return filepath.Base(filepath.Dir(path)) == "catalog" }

func (f watchedFS) WriteFile(path string, data []byte) error {
	if isCatalog(path) {
		return f.change(func() error { return f.replace(path, data) }, func() { f.find(path).sync() })
	}
	return f.faultyFS.WriteFile(path, data)
}

func (f watchedFS) WriteAt(path string, offset int64, data []byte) error {
	if isCatalog(path) {
		return f.change(func() error { return f.real.WriteAt(path, offset, data) }, func() {
			file := f.find(path)
			file.write(int(offset), data)
			file.sync()
		})
	}
	var doing activity
	if dir := filepath.Dir(resolve(path)); filepath.Base(dir) == "wal" && !f.world.isHeld(filepath.Dir(dir)) {
		doing = settling
	}
	return f.watch(doing, func() error { return f.faultyFS.WriteAt(path, offset, data) })
}

func (f watchedFS) OpenWAL(dir string, segmentSize int) (disk.WAL, error) {
	wal, err := f.faultyFS.OpenWAL(dir, segmentSize)
	return &watchedWAL{WAL: wal, fs: f, dir: resolve(dir)}, err
}

type watchedWAL struct {
	disk.WAL
	fs    watchedFS
	dir   string
	doing activity // as the last entry shows
}

func (w *watchedWAL) Write(index uint64, frame []byte) error {
	switch payload := frame[eventlog.FrameHeaderSize:]; {
	case bytes.HasPrefix(payload, []byte("joined")):
		w.doing = joining
	case bytes.HasPrefix(payload, []byte("left")):
		w.doing = leaving
		if w.fs.world.isIdle(filepath.Dir(w.dir)) {
			w.fs.world.reach(Evictions)
		}
	default:
		w.doing = ""
	}
	w.fs.world.callScheduler.wait(w.dir)
	return w.fs.watch(w.doing, func() error { return w.WAL.Write(index, frame) })
}

func (w *watchedWAL) Sync() error {
	w.fs.world.callScheduler.wait(w.dir)
	return w.fs.watch(w.doing, w.WAL.Sync)
}

func (f watchedFS) CreateJournal(path string) (disk.JournalFile, error) {
	file, err := f.faultyFS.CreateJournal(path)
	return &watchedJournal{JournalFile: file, fs: f, path: path}, err
}

type watchedJournal struct {
	disk.JournalFile
	fs     watchedFS
	path   string
	passes int // over the file, of which the first writes zeros
}

func (j *watchedJournal) WriteSynced(offset int64, data []byte) error {
	if offset == 0 {
		j.passes++
	}
	var doing activity
	if j.passes > 2 {
		doing = reusingSpace
		j.fs.world.reach(ReusedBlocks)
	}
	j.fs.world.callScheduler.wait(j.path)
	err := j.fs.watch(doing, func() error { return j.JournalFile.WriteSynced(offset, data) })
	if errors.Is(err, errInjected) && j.passes > 1 && j.fs.causeOfDeath() == noFault {
		j.fs.world.reach(FailedJournalWrites)
	}
	if j.fs.world.sessionsIn(data) > 1 {
		j.fs.world.reach(SharedBatches)
	}
	return err
}
