package disk_test

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/disk"
	"github.com/refold/refold/eventlog/event"
)

func (b *bench) erase() {
	b.Helper()
	b.ok(b.store.Fence(b.Context(), b.id))
	b.ok(b.store.Purge(b.Context(), b.id))
}

// wantErased checks that the session is not found, and that no file has its text.
func (b *bench) wantErased() {
	b.Helper()
	_, err := b.count()
	_ = want[*eventlog.NotFoundError](b, err)
	for path, content := range b.files() {
		if strings.Contains(path, b.id.String()) || strings.Contains(content, string(numbered(3).Payload)) {
			b.Errorf("%s is left of the session", path)
		}
	}
}

func TestAFencedMemberLeavesTheJournalToTheOthers(t *testing.T) {
	b := newBench(t, alwaysBusy(disk.Options{}))
	log := b.create(5)
	other, err := b.store.Create(t.Context(), event.ID{2}, oneCommit)
	b.ok(err)
	defer other.Close()
	b.ok(other.Append(t.Context(), numbered(2)))
	journals := b.journals()
	b.ok(b.store.Fence(t.Context(), b.id))
	_ = want[*eventlog.LeaseLostError](b, log.Append(t.Context(), numbered(6)))
	b.ok(errors.Join(log.Close(), b.store.Purge(t.Context(), b.id)))
	for n := 3; n <= 6; n++ {
		b.ok(other.Append(t.Context(), eventlog.Commit{First: event.Seq(n), Count: 1}))
	}
	if now := b.journals(); len(now) != 1 || !slices.Equal(now, journals) {
		t.Errorf("the journals were %v, and are %v", journals, now)
	}
	b.wantErased()
}

func TestADeadHostsJournalBringsNoFencedSessionBack(t *testing.T) {
	b, _ := afterKill(t, 8)
	b.ok(b.store.Fence(t.Context(), b.id))
	log, err := b.store.Create(t.Context(), event.ID{2}, oneCommit)
	b.ok(err)
	b.ok(errors.Join(log.Close(), b.store.Purge(t.Context(), b.id)))
	b.wantErased()
	if left := b.journals(); len(left) > 0 {
		t.Errorf("%v are left", left)
	}
}

func TestADamagedSessionIsErased(t *testing.T) {
	b := newBench(t, disk.Options{})
	b.ok(b.create(5).Close())
	b.punchHole(2)
	b.erase()
	b.wantErased()
}

func TestASessionIsFencedOverAnEarlierOneOfItsID(t *testing.T) {
	b := newBench(t, disk.Options{})
	b.ok(b.create(5).Close())
	b.ok(b.store.Fence(t.Context(), b.id))
	b.ok(b.create(5).Close())
	b.erase()
	b.wantErased()
}

func TestTheWriterOfAnErasedSessionAddsNoRow(t *testing.T) {
	p := newCatalogProcess(t, t.TempDir())
	logs, eraser := []eventlog.Log{p.create(0, eventlog.Listing{Updated: 1}), p.create(1, eventlog.Listing{Updated: 1})}, p.another()
	for n := range logs {
		p.ok(errors.Join(eraser.Fence(t.Context(), numberedSession(n)), eraser.Purge(t.Context(), numberedSession(n))))
	}
	p.ok(eraser.create(1, eventlog.Listing{Updated: 2, Due: 2}).Close())
	eraser.want(eventlog.Query{DueBy: 2}, 1)
	for _, log := range logs {
		p.ok(log.Abilities().Rester.Rest())
	}
	eraser.want(eventlog.Query{DueBy: 2}, 1)
	if holdsSession(p.rows(), 0) {
		t.Error("the catalog names an erased session")
	}
}

// fullFS refuses all that could take a block while it is full, new names too. Removing a file that has bytes makes room.
type fullFS struct {
	disk.OS
	full bool
}

func (f *fullFS) unlessFull(do func() error) error {
	if f.full {
		return syscall.ENOSPC
	}
	return do()
}

func (f *fullFS) Mkdir(path string) error {
	if _, err := os.Stat(path); err == nil {
		return os.ErrExist
	}
	return f.unlessFull(func() error { return f.OS.Mkdir(path) })
}

func (f *fullFS) Rename(from, to string) error {
	return f.unlessFull(func() error { return f.OS.Rename(from, to) })
}

func (f *fullFS) WriteFile(path string, data []byte) error {
	return f.unlessFull(func() error { return f.OS.WriteFile(path, data) })
}

func (f *fullFS) WriteAt(path string, offset int64, data []byte) error {
	if info, err := os.Stat(path); err == nil && offset+int64(len(data)) <= info.Size() {
		return f.OS.WriteAt(path, offset, data)
	}
	return f.unlessFull(func() error { return f.OS.WriteAt(path, offset, data) })
}

func (f *fullFS) RemoveAll(path string) error {
	if info, err := os.Stat(path); err == nil && info.Size() > 0 {
		f.full = false
	}
	return f.OS.RemoveAll(path)
}

func TestErasureNeedsNoSpace(t *testing.T) {
	for _, hasCache := range []bool{true, false} {
		fsys := &fullFS{}
		b := newBench(t, disk.Options{FS: fsys})
		log := b.create(5)
		if hasCache {
			b.ok(log.PutCache(t.Context(), eventlog.StateCache, eventlog.Cache{At: 5}))
		}
		b.ok(log.Close())
		b.ok(os.Remove(filepath.Join(b.store.Dir(), "fenced"))) // Refold 0.2.0 made none.
		fsys.full = true
		b.erase()
		b.wantErased()
	}
}

func TestAFullDiskFailsProbesAndAppendsOnlyWhileItLasts(t *testing.T) {
	fsys := &fullFS{}
	b := newBench(t, disk.Options{FS: fsys})
	b.ok(b.create(2).Close())
	log, err := b.store.Open(t.Context(), b.id)
	b.ok(err)
	b.ok(log.Append(t.Context(), listedCommit(1, 3, eventlog.Listing{Updated: 1})))
	fsys.full = true
	_ = want[*eventlog.StorageError](b, b.store.Probe(t.Context()))
	_ = want[*eventlog.StorageError](b, log.Append(t.Context(), listedCommit(1, 4, eventlog.Listing{Updated: 1, Due: 1})))
	b.ok(log.Close())
	if _, err := os.Stat(filepath.Join(b.store.Dir(), "catalog", "rows")); err != nil {
		t.Errorf("a passing lack of space cost the catalog: %v", err)
	}

	fsys.full = false
	b.ok(b.store.Probe(t.Context()))
	log, err = b.store.Open(t.Context(), b.id)
	b.ok(err)
	b.ok(errors.Join(log.Append(t.Context(), numbered(4)), log.Close()))
	if left := b.staged(); len(left) > 0 {
		t.Errorf("the probes left %v", left)
	}
}
