package disk_test

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/disk"
	"github.com/refold/refold/eventlog/event"
)

// syncWatchingFS calls onSync before each sync but a journal's. A segment goes by the name "segment".
type syncWatchingFS struct {
	disk.OS
	onSync func(name string) error
}

func (f *syncWatchingFS) Sync(path string) error { return f.onSync(filepath.Base(path)) }

func (f *syncWatchingFS) OpenWAL(dir string, size int) (disk.WAL, error) {
	wal, err := f.OS.OpenWAL(dir, size)
	return syncWatchingWAL{wal, f}, err
}

type syncWatchingWAL struct {
	disk.WAL
	fs *syncWatchingFS
}

func (w syncWatchingWAL) Sync() error  { return w.fs.onSync("segment") }
func (w syncWatchingWAL) Close() error { return errors.Join(w.Sync(), w.WAL.Close()) }

// busyBench returns a store that has a journal, and a function that returns what it has synced since the last call.
func busyBench(t *testing.T) (b *bench, synced func() []string) {
	var names []string
	b = newBench(t, disk.Options{JournalAfter: 8, JournalSize: 64 << 10, SerialSyncs: true, FS: &syncWatchingFS{onSync: func(name string) error {
		names = append(names, name)
		return nil
	}}})
	other := (&bench{t, b.store, event.ID{2}}).create(10)
	t.Cleanup(func() { _ = other.Close() })
	names = nil
	return b, func() (since []string) {
		since, names = names, nil
		return since
	}
}

func TestABusyStoresNewSessionSyncsNothingOfItsOwnUntilItRests(t *testing.T) {
	b, synced := busyBench(t)
	log := b.create(1)
	defer log.Close()
	synced()
	for n := 2; n <= 5; n++ {
		b.ok(log.Append(t.Context(), numbered(n)))
	}
	if names := synced(); slices.Contains(names, "segment") {
		t.Errorf("its first commits synced %v", names)
	}
	cut, _ := b.copyOfStore()
	b.ok(os.Truncate(cut.segment(1), cut.punchHole(2)))
	cut.holds(5)

	b.ok(log.Abilities().Rester.Rest())
	if names := synced(); !slices.Equal(names, []string{"segment", "segment"}) {
		t.Errorf("its rest synced %v, want its commits and then its end record", names)
	}
}

func TestAReaderOfASessionThatWasJustBornInAJournalSyncsItsName(t *testing.T) {
	b, synced := busyBench(t)
	defer b.create(1).Close()
	synced()
	_, err := b.store.Read(t.Context(), b.id)
	if names := synced(); err != nil || !slices.Contains(names, "sessions") {
		t.Errorf("the reader synced %v, and got %v", names, err)
	}
}

func TestASessionThatAJournalRefusesAtItsBirthNeedsNoJournal(t *testing.T) {
	b, _ := busyBench(t)
	b.ok(os.Remove(b.journals()[0]))
	defer b.create(1).Close()
	cut, logged := b.copyOfStore()
	if cut.holds(1); logged.Len() > 0 {
		t.Errorf("it opened with %q", logged)
	}
}

func TestABirthThatFailsLeavesTheJournalToTheOthers(t *testing.T) {
	var failing atomic.Bool
	b := newBench(t, alwaysBusy(disk.Options{FS: &syncWatchingFS{onSync: func(name string) error {
		if name == "wal" && failing.Load() {
			return syscall.EIO
		}
		return nil
	}}}))
	log := b.create(2)
	before := b.journals()
	failing.Store(true)
	if _, err := b.store.Create(t.Context(), event.ID{2}, oneCommit); !errors.Is(err, syscall.EIO) {
		t.Fatalf("got %v", err)
	}
	failing.Store(false)
	for n := 3; n <= 5; n++ {
		b.ok(log.Append(t.Context(), numbered(n)))
	}
	if after := b.journals(); !slices.Equal(before, after) {
		t.Errorf("the journals went from %v to %v", before, after)
	}
	b.ok(log.Close())
	if left := b.journals(); len(left) > 0 {
		t.Errorf("a store with no open log still has %v", left)
	}
}

func TestNewSessionsShareASyncOfTheirFolderButNotOneThatHasBegun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		outcomes := make(chan error)
		b := newBench(t, disk.Options{FS: &syncWatchingFS{onSync: func(name string) error {
			if name != "sessions" {
				return nil
			}
			return <-outcomes
		}}})
		var creating sync.WaitGroup
		results := make([]error, 4)
		for n := range results {
			creating.Go(func() {
				var log eventlog.Log
				if log, results[n] = b.store.Create(t.Context(), event.ID{byte(n + 1)}, oneCommit); log != nil {
					_ = log.Close()
				}
			})
			synctest.Wait()
		}
		outcomes <- nil
		outcomes <- syscall.EIO
		creating.Wait()
		for n, err := range results {
			if errors.Is(err, syscall.EIO) != (n > 0) || n == 0 && err != nil {
				t.Errorf("session %d got %v", n, err)
			}
		}
	})
}
