package disk_test

import (
	"bytes"
	"errors"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/disk"
	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/eventlog/logtest"
)

// alwaysBusy has every commit go through a small journal.
func alwaysBusy(opts disk.Options) disk.Options {
	opts.JournalAfter, opts.JournalSize = 1, 64<<10
	return opts
}

func TestSuiteThroughAJournal(t *testing.T) {
	logtest.Run(t, func(t *testing.T) eventlog.Store {
		return newBench(t, alwaysBusy(disk.Options{SegmentSize: 2000})).store
	})
}

func (b *bench) journals() []string {
	paths, err := filepath.Glob(filepath.Join(b.store.Dir(), "journals", "*"))
	b.ok(err)
	return paths
}

// copyOfStore returns the store as a kill of its host would leave it, and what the copy's store logs.
func (b *bench) copyOfStore() (*bench, *strings.Builder) {
	logged := &strings.Builder{}
	c := newBench(b.T, disk.Options{Logger: slog.New(slog.NewTextHandler(logged, nil))})
	b.ok(os.CopyFS(c.store.Dir(), os.DirFS(b.store.Dir())))
	return c, logged
}

// afterKill returns a store whose dead host has left a journal, and a log of n commits with an open marker.
func afterKill(t *testing.T, n int) (*bench, *strings.Builder) {
	b := newBench(t, alwaysBusy(disk.Options{}))
	log := b.create(n)
	defer log.Close()
	b.ok(log.PutCache(t.Context(), eventlog.SummaryCache, eventlog.Cache{At: event.Seq(n)}))
	return b.copyOfStore()
}

// punchHole zeroes the payload of a commit, and returns where that is.
func (b *bench) punchHole(n int) int64 {
	at := int64(strings.Index(b.files()[b.segment(1)], string(numbered(n).Payload)))
	b.ok(disk.OS{}.WriteAt(b.segment(1), at, make([]byte, len(numbered(n).Payload))))
	return at
}

func TestAJournalComesWhenTheStoreIsBusyAndGoesWithItsLastLog(t *testing.T) {
	b := newBench(t, disk.Options{JournalAfter: 20})
	log := b.create(15)
	if made := b.journals(); len(made) > 0 {
		t.Fatalf("a quiet store made %v", made)
	}
	other, err := b.store.Create(t.Context(), event.ID{2}, oneCommit)
	b.ok(err)
	for n := 16; n <= 60; n++ {
		b.ok(log.Append(t.Context(), numbered(n)))
	}
	b.ok(log.Close())
	if len(b.journals()) != 1 {
		t.Fatalf("a busy store with an open log has the journals %v", b.journals())
	}
	info, err := os.Stat(b.journals()[0])
	if err != nil || info.Mode().Perm() != 0o600 || info.Size() != 16<<20 {
		t.Errorf("the journal is %+v (%v)", info, err)
	}
	b.ok(other.Close())
	if left := b.journals(); len(left) > 0 {
		t.Errorf("a store with no open log still has %v", left)
	}
	b.holds(60)
}

func TestHolesAfterAnOpenMarkerAreFilledAndReadersWriteNothing(t *testing.T) {
	b, logged := afterKill(t, 8)
	b.punchHole(3)
	b.ok(os.Truncate(b.segment(1), b.punchHole(6)))
	before := b.files()
	if n, err := b.count(); n != 8 || err != nil {
		t.Fatalf("read %d commits and %v, want 8", n, err)
	}
	salvaged := 0
	for _, err := range b.store.Salvage(t.Context(), b.id, func(at eventlog.Origin) { t.Errorf("damage at %v", at) }) {
		b.ok(err)
		salvaged++
	}
	if salvaged != 8 || !maps.Equal(before, b.files()) {
		t.Fatalf("salvaged %d commits, want 8 and no file changed", salvaged)
	}
	b.holds(8)
	if len(b.journals()) > 0 || logged.Len() > 0 {
		t.Errorf("the next writer left %v, and logged %q", b.journals(), logged)
	}
}

func TestAWriterOfAnotherSessionSettlesADeadJournal(t *testing.T) {
	b, logged := afterKill(t, 8)
	b.ok(os.Truncate(b.segment(1), b.punchHole(3)))
	other, err := b.store.Create(t.Context(), event.ID{2}, oneCommit)
	b.ok(err)
	b.ok(other.Close())
	if n, err := b.count(); n != 8 || err != nil || len(b.journals()) > 0 || logged.Len() > 0 {
		t.Errorf("read %d commits and %v beside %v, and logged %q", n, err, b.journals(), logged)
	}
}

func TestADeadJournalIsKeptWhileAnUnmendedLogNeedsIt(t *testing.T) {
	b, _ := afterKill(t, 8)
	b.ok(os.Truncate(b.segment(1), b.punchHole(3)))
	unmended, err := b.store.Open(t.Context(), b.id)
	b.ok(err)
	other, err := b.store.Create(t.Context(), event.ID{2}, oneCommit)
	b.ok(err)
	b.ok(errors.Join(other.Close(), unmended.Close()))
	b.holds(8)
}

func TestAHoleOutsideAnOpenMarkerIsCorruptionThoughTheJournalCouldFillIt(t *testing.T) {
	t.Run("before the marker", func(t *testing.T) {
		b, _ := afterKill(t, 8)
		b.punchHole(1)
		_ = refuses[*eventlog.CorruptError](b)
	})
	for _, keepJournal := range []bool{true, false} {
		t.Run("after the log has left", func(t *testing.T) {
			live := newBench(t, alwaysBusy(disk.Options{}))
			log := live.create(8)
			defer log.Close()
			live.ok(log.Abilities().Rester.Rest())
			b, _ := live.copyOfStore()
			if !keepJournal {
				b.ok(os.Remove(b.journals()[0]))
			}
			b.punchHole(5)
			_ = refuses[*eventlog.CorruptError](b)
		})
	}
}

func TestWithoutItsJournalWhatIsIntactOpensWithAWarning(t *testing.T) {
	b, logged := afterKill(t, 8)
	b.ok(os.Remove(b.journals()[0]))
	b.punchHole(5)
	if n, err := b.count(); n != 4 || err != nil || !strings.Contains(logged.String(), "journal") {
		t.Fatalf("read %d commits and %v, and logged %q; want 4 and a warning", n, err, logged)
	}
	b.holds(4)
	if aside := b.glob("torn-*"); len(aside) != 1 || !strings.Contains(b.files()[aside[0]], string(numbered(8).Payload)) {
		t.Errorf("the commits after the hole were not set aside: %v", aside)
	}
}

func TestADeletedSessionCannotBeReadInALiveJournalNorReturnUnderItsID(t *testing.T) {
	b := newBench(t, alwaysBusy(disk.Options{}))
	other, err := b.store.Create(t.Context(), event.ID{2}, oneCommit)
	b.ok(err)
	defer other.Close()
	b.ok(b.create(6).Close())
	b.ok(b.store.Delete(t.Context(), b.id))
	if data, err := os.ReadFile(b.journals()[0]); err != nil || bytes.Contains(data, []byte("commit number")) {
		t.Fatalf("the journal has the session's words (%v)", err)
	}
	again := b.create(2)
	defer again.Close()
	c, _ := b.copyOfStore()
	c.holds(2)
}

func TestAJournalThatIsGoneAcknowledgesNothingByItself(t *testing.T) {
	for _, script := range []string{`rm -r "$STORE/journals"`, `cp -R "$STORE/journals" copy && rm -r "$STORE/journals" && mv copy "$STORE/journals"`} {
		fsys := failingFS{failWrite: new(bool), failSync: new(bool)}
		b := newBench(t, alwaysBusy(disk.Options{FS: fsys}))
		log := b.create(3)
		// While the journal is there, the log's own syncs are not needed.
		*fsys.failSync = true
		b.ok(log.Append(t.Context(), numbered(4)))
		b.shell(script)
		if err := log.Append(t.Context(), numbered(5)); !errors.Is(err, syscall.EIO) {
			t.Errorf("after %s, an append that could not sync its own log gave %v", script, err)
		}
		b.ok(log.Close())
	}
}

func TestAMemberOfAJournalNoticesThatItLostItsFiles(t *testing.T) {
	for name, script := range interferences {
		t.Run(name, func(t *testing.T) {
			b := newBench(t, alwaysBusy(disk.Options{}))
			log := b.create(3)
			b.shell(script)
			before := b.tree()
			_ = want[*eventlog.LeaseLostError](b, log.Append(t.Context(), numbered(4)))
			b.ok(log.Close())
			if after := b.tree(); !maps.Equal(before, after) {
				t.Errorf("the files were %v, and are %v", before, after)
			}
		})
	}
}

// noRoomForJournal is a disk that is too full for a journal.
type noRoomForJournal struct{ disk.OS }

type fullJournal struct{ disk.JournalFile }

func (f noRoomForJournal) CreateJournal(path string) (disk.JournalFile, error) {
	file, err := f.OS.CreateJournal(path)
	return fullJournal{file}, err
}

func (fullJournal) WriteSynced(int64, []byte) error { return syscall.ENOSPC }

func TestAStoreWithNoRoomForAJournalGoesOnWithoutOne(t *testing.T) {
	b := newBench(t, alwaysBusy(disk.Options{FS: noRoomForJournal{}}))
	log := b.create(5)
	if left := b.journals(); len(left) > 0 {
		t.Errorf("%v is left", left)
	}
	b.ok(log.Close())
	b.holds(5)
}

// Real goroutines take a small journal round many times, beside readers, while logs rest and close.
func TestManyLogsShareAJournalThroughManyLaps(t *testing.T) {
	const sessions, commits = 12, 80
	b := newBench(t, alwaysBusy(disk.Options{SegmentSize: 3000}))
	var wg sync.WaitGroup
	for i := range sessions {
		log, err := b.store.Create(t.Context(), event.ID{byte(i)}, oneCommit)
		b.ok(err)
		wg.Go(func() {
			for n := 2; n <= commits && !t.Failed(); n++ {
				err := log.Append(t.Context(), numbered(n))
				if n%(10+i) == 0 {
					reader, readErr := b.store.Read(t.Context(), event.ID{byte(i)})
					if readErr == nil && reader.Head() != event.Seq(n) {
						t.Errorf("a reader sees %d of %d commits", reader.Head(), n)
					}
					err = errors.Join(err, readErr, log.PutCache(t.Context(), eventlog.SummaryCache, eventlog.Cache{At: event.Seq(n)}))
				}
				if n == 20+i {
					err = errors.Join(err, log.Abilities().Rester.Rest())
				}
				if err != nil {
					t.Error(err)
				}
			}
			if err := log.Close(); err != nil {
				t.Error(err)
			}
		})
	}
	wg.Wait()
	if left := b.journals(); len(left) > 0 {
		t.Errorf("%v is left", left)
	}
	for i := range sessions {
		b.id = event.ID{byte(i)}
		b.holds(commits)
	}
}

// firstJournalTaken loses its first journal before that is locked, as if another writer had taken it for a dead one.
type firstJournalTaken struct {
	disk.OS
	once *sync.Once
}

func (f firstJournalTaken) CreateJournal(path string) (file disk.JournalFile, err error) {
	file, err = f.OS.CreateJournal(path)
	f.once.Do(func() { err = errors.Join(err, os.Remove(path)) })
	return file, err
}

func TestAJournalThatIsTakenBeforeItIsLockedIsMadeAgainAtOnce(t *testing.T) {
	b := newBench(t, alwaysBusy(disk.Options{FS: firstJournalTaken{once: new(sync.Once)}}))
	log := b.create(3)
	defer log.Close()
	if journals := b.journals(); len(journals) != 1 {
		t.Errorf("the store has the journals %v", journals)
	}
}
