package sim

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing/synctest"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/disk"
	"github.com/refold/refold/eventlog/event"
)

// The schedules of [Run] have few sessions and commits, so they seldom fill a
// journal. Those of [RunJournal] drive two disk stores directly: many logs append at once,
// through journals so small that they are reused every dozen batches.

// Reach is a kind of thing that a schedule of [RunJournal] can reach.
type Reach string

// The situations that are counted. If many schedules never reach one, it is untested.
const (
	Acks                Reach = "commits acknowledged"
	SharedBatches       Reach = "batches shared by sessions"
	ReusedBlocks        Reach = "batches written over older ones"
	Evictions           Reach = "idle logs made to leave"
	FailedJournalWrites Reach = "failed writes and syncs of a journal"
	LostJournals        Reach = "journals deleted under their host"
	HolesFilled         Reach = "logs read whole only with a journal"
	ReadsBeforeRecovery Reach = "reads beside an unsettled journal"
	OpensElsewhere      Reach = "opens by the other host beside an unsettled journal"
	ReusedIDs           Reach = "session ids used again beside a journal"
	CutsWhileJoining    Reach = "power cuts while " + Reach(joining)
	CutsWhileLeaving    Reach = "power cuts while " + Reach(leaving)
	CutsWhileReusing    Reach = "power cuts while " + Reach(reusingSpace)
	CutsWhileSettling   Reach = "power cuts while " + Reach(settling)
)

// Reaches lists them all.
var Reaches = []Reach{
	Acks, SharedBatches, ReusedBlocks, Evictions, FailedJournalWrites, LostJournals, HolesFilled, ReadsBeforeRecovery,
	OpensElsewhere, ReusedIDs, CutsWhileJoining, CutsWhileLeaving, CutsWhileReusing, CutsWhileSettling,
}

// JournalResult is what a schedule of [RunJournal] did.
type JournalResult struct {
	Reached map[Reach]int
	Trace   []string
}

// journalWorld is one schedule in progress.
type journalWorld struct {
	tracer
	rng           *rand.Rand
	data          string
	medium        *medium
	callScheduler callScheduler
	stores        [2]*storeProcess
	auditor       *disk.Store
	logs          []*modelLog
	serial        int // of the last payload

	mu       sync.Mutex // guards reached and warnings
	warnings bytes.Buffer
	reached  map[Reach]int
}

// storeProcess is one life of a process that has a store.
type storeProcess struct {
	slot  int
	store *disk.Store
	fs    *faultyFS
}

// modelLog is what the outside world knows of the session with one id.
type modelLog struct {
	id       event.ID
	sent     [][]byte // the payload of each commit that may be stored; each has one event
	promised int      // how many of them were acknowledged, or shown by a reader
	prunable int      // the highest floor that was asked for
	inDoubt  bool     // a create or a delete failed, so the session may or may not exist

	holder    *storeProcess
	log       eventlog.Log
	lastSlot  int
	appending bool
}

func (l *modelLog) String() string { return fmt.Sprint("log ", l.id[0]) }

// RunJournal plays the schedule of a seed in dir, which must be empty. It must be called in a bubble
// of [synctest.Test], and repeats exactly if crypto/rand does. A broken guarantee is a [*Violation].
func RunJournal(ctx context.Context, dir string, seed uint64) (result JournalResult, err error) {
	w := &journalWorld{
		tracer: tracer{seed: seed}, rng: rand.New(rand.NewPCG(seed, 2)), data: filepath.Join(dir, "data"),
		medium: newMedium(dir, rand.New(rand.NewPCG(seed, 3))), reached: map[Reach]int{},
	}
	defer func() {
		err = violationOf(recover())
		for _, p := range w.stores {
			p.fs.die(kill)
			w.closeLogsOf(p)
		}
		result = JournalResult{Reached: w.reached, Trace: w.trace}
	}()
	w.play(ctx)
	return result, nil
}

func (w *journalWorld) play(ctx context.Context) {
	w.auditor = w.newStore(disk.Options{FS: noSyncFS{}})
	for slot := range w.stores {
		w.boot(slot)
	}
	for i := range 2 + w.rng.IntN(8) {
		w.logs = append(w.logs, &modelLog{id: event.ID{byte(i + 1), 0xa5, 0x5a, 0xc3}})
	}
	steps := []struct {
		weight int
		take   func(context.Context, *modelLog)
	}{
		{20, w.appendTogether}, {8, w.appendMany}, {1, w.fillJournalPastIdleLogs}, {8, w.open}, {2, w.rest}, {2, w.close}, {3, w.putCache},
		{4, w.read}, {1, w.prune}, {1, w.remove}, {1, w.loseJournal}, {5, w.armFault}, {2, w.crashNow},
	}
	var stepMix []func(context.Context, *modelLog)
	for _, step := range steps {
		for range step.weight * choose(w.rng, 1, 1, 1, 3) {
			stepMix = append(stepMix, step.take)
		}
	}
	for range minSteps + w.rng.IntN(maxSteps-minSteps) {
		choose(w.rng, stepMix...)(ctx, choose(w.rng, w.logs...))
		w.replaceDeadStores(ctx)
	}
	w.finish(ctx)
}

// finish cuts the power, and checks that one healthy writer then leaves whole folders and no journal.
func (w *journalWorld) finish(ctx context.Context) {
	w.stores[0].fs.die(powerCut)
	w.replaceDeadStores(ctx)
	w.boot(0)
	last := &modelLog{id: event.ID{0xff}}
	w.create(ctx, w.stores[0], last)
	w.must("close the last log", last.log.Close())
	if left := w.journals(); len(left) > 0 {
		w.violated("a writer left the journals %v", left)
	}
	w.stores[0].fs.die(powerCut)
	w.replaceDeadStores(ctx)
}

func (w *journalWorld) newStore(opts disk.Options) *disk.Store {
	opts.Logger = slog.New(slog.NewTextHandler(warningWriter{w}, nil))
	store, err := disk.New(w.data, opts)
	w.must("open the store", err)
	return store
}

type warningWriter struct{ *journalWorld }

func (w warningWriter) Write(line []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.warnings.Write(line)
}

func (w *journalWorld) boot(slot int) {
	p := &storeProcess{slot: slot, fs: &faultyFS{medium: w.medium}}
	opts := disk.Options{
		FS: watchedFS{p.fs, w}, SegmentSize: choose(w.rng, 2000, 8000, 30_000, 1<<20, 1<<20),
		JournalSize: choose(w.rng, 64<<10, 64<<10, 128<<10), JournalAfter: choose(w.rng, 1, 1, 2, 8), SerialSyncs: true,
	}
	p.store = w.newStore(opts)
	w.stores[slot] = p
	w.note("store %d boots: segments of %d, a journal of %d", slot, opts.SegmentSize, opts.JournalSize)
}

// replaceDeadStores replaces each dead process. After a power cut it audits what is left.
func (w *journalWorld) replaceDeadStores(ctx context.Context) {
	synctest.Wait()
	cut := slices.ContainsFunc(w.stores[:], func(p *storeProcess) bool { return p.fs.causeOfDeath() == powerCut })
	for slot, p := range w.stores {
		if cut {
			p.fs.die(powerCut)
		}
		cause := p.fs.causeOfDeath()
		if cause == noFault {
			continue
		}
		w.note("store %d dies of %s", slot, cause)
		w.closeLogsOf(p)
		w.boot(slot)
		if w.rng.IntN(3) == 0 {
			w.stores[slot].fs.arm(choose(w.rng, powerCut, powerCut, kill, ioError), w.rng.IntN(30), 0)
		}
	}
	if cut {
		w.must("build the image of a power cut", w.medium.powerCut())
		for _, l := range w.logs {
			w.audit(ctx, l)
		}
	}
}

// closeLogsOf stands for the kernel freeing the locks of a dead process, which can no longer write.
func (w *journalWorld) closeLogsOf(p *storeProcess) {
	for _, l := range w.logs {
		if l.holder == p {
			_ = l.log.Close()
			l.holder, l.log = nil, nil
		}
	}
}

func (w *journalWorld) journals() []string {
	paths, _ := filepath.Glob(filepath.Join(w.data, "journals", "*"))
	return paths
}

// hasUnsettledJournal reports whether there is a journal that no running store can have made.
func (w *journalWorld) hasUnsettledJournal() bool {
	return len(w.journals()) > 0 && !slices.ContainsFunc(w.logs, func(l *modelLog) bool { return l.holder != nil })
}

func (w *journalWorld) folder(l *modelLog) string {
	return filepath.Join(w.data, "sessions", l.id.String())
}

func (w *journalWorld) isHeld(folder string) bool {
	return slices.ContainsFunc(w.logs, func(l *modelLog) bool { return l.holder != nil && w.folder(l) == folder })
}

// isIdle reports whether a log is open, and is not among those that are appending now.
func (w *journalWorld) isIdle(folder string) bool {
	return slices.ContainsFunc(w.logs, func(l *modelLog) bool { return l.appending }) &&
		slices.ContainsFunc(w.logs, func(l *modelLog) bool { return l.holder != nil && !l.appending && w.folder(l) == folder })
}

func (w *journalWorld) sessionsIn(batch []byte) (n int) {
	for _, l := range w.logs {
		if bytes.Contains(batch, l.id[:]) {
			n++
		}
	}
	return n
}

// segmentsLack reports whether a log's own files are without a payload.
func (w *journalWorld) segmentsLack(l *modelLog, payload []byte) bool {
	paths, _ := filepath.Glob(filepath.Join(w.folder(l), "wal", "*"))
	return !slices.ContainsFunc(paths, func(path string) bool {
		data, _ := os.ReadFile(path)
		return bytes.Contains(data, payload)
	})
}

func (w *journalWorld) reach(what Reach) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.reached[what]++
}

func choose[T any](rng *rand.Rand, options ...T) T { return options[rng.IntN(len(options))] }
