package disk_test

import (
	"errors"
	"maps"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/disk"
	"github.com/refold/refold/eventlog/event"
)

func oneCommit(yield func(eventlog.Commit, error) bool) { yield(numbered(1), nil) }

func (b *bench) staged() []os.DirEntry {
	entries, err := os.ReadDir(filepath.Join(b.store.Dir(), "staging"))
	b.ok(err)
	return entries
}

func TestAnyWriteRemovesWhatHasNoOwnerFromStaging(t *testing.T) {
	for name, write := range map[string]func(*bench, eventlog.Log){
		"an append": func(b *bench, log eventlog.Log) { b.ok(log.Append(b.Context(), numbered(3))) },
		"a prune":   func(b *bench, log eventlog.Log) { b.ok(log.Prune(b.Context(), 2)) },
		"a create": func(b *bench, _ eventlog.Log) {
			b.id = event.ID{2}
			b.ok(b.create(1).Close())
		},
		"a delete of what was never published": func(b *bench, _ eventlog.Log) {
			_ = want[*eventlog.NotFoundError](b, b.store.Delete(b.Context(), event.ID{2}))
		},
	} {
		t.Run(name, func(t *testing.T) {
			b := newBench(t, disk.Options{})
			log := b.create(2)
			defer log.Close()
			orphan := filepath.Join(b.store.Dir(), "staging", "orphan", "wal")
			b.ok(os.MkdirAll(orphan, 0o700))
			b.write(filepath.Join(orphan, "00000000000000000001"), []byte("a secret"))
			write(b, log)
			if left := b.staged(); len(left) > 0 {
				t.Errorf("staging/ still has %v", left)
			}
		})
	}
}

func TestInABurstOfNewSessionsADeleteStillClearsStaging(t *testing.T) {
	b := newBench(t, disk.Options{})
	orphan := filepath.Join(b.store.Dir(), "staging", "orphan")
	// Each session is made while all the earlier ones are being built.
	var create func(n byte)
	create = func(n byte) {
		log, err := b.store.Create(t.Context(), event.ID{n}, func(yield func(eventlog.Commit, error) bool) {
			yield(numbered(1), nil)
			if n < 40 {
				create(n + 1)
				return
			}
			b.ok(os.Mkdir(orphan, 0o700))
			_ = want[*eventlog.NotFoundError](b, b.store.Delete(t.Context(), event.ID{n + 1}))
			if _, err := os.Stat(orphan); !errors.Is(err, os.ErrNotExist) {
				t.Errorf("the orphan is still there: %v", err)
			}
		})
		b.ok(err)
		b.ok(log.Close())
	}
	create(1)
}

func TestAWriteLeavesAnotherStoresUnfinishedSessionAlone(t *testing.T) {
	b := newBench(t, disk.Options{})
	other, err := disk.New(b.store.Dir(), disk.Options{})
	b.ok(err)
	log, err := b.store.Create(t.Context(), b.id, func(yield func(eventlog.Commit, error) bool) {
		yield(numbered(1), nil)
		beside, err := other.Create(t.Context(), event.ID{2}, oneCommit)
		b.ok(err)
		b.ok(beside.Close())
		yield(numbered(2), nil)
	})
	b.ok(err)
	b.ok(log.Close())
	b.holds(2)
}

// sweptFS removes the first folder that is made in staging/, as another process may before
// it is locked. A second process, which saw it too, removes that name again a little later.
type sweptFS struct {
	disk.OS
	swept string
}

func (f *sweptFS) Mkdir(path string) error {
	if f.swept != "" && filepath.Base(path) == "wal" {
		return errors.Join(os.RemoveAll(f.swept), f.OS.Mkdir(path))
	}
	if f.swept != "" || filepath.Base(filepath.Dir(path)) != "staging" {
		return f.OS.Mkdir(path)
	}
	f.swept = path
	return errors.Join(f.OS.Mkdir(path), os.Remove(path))
}

func TestACreateOutlastsASweepOfItsNewFolder(t *testing.T) {
	b := newBench(t, disk.Options{FS: &sweptFS{}})
	b.ok(b.create(2).Close())
	b.holds(2)
}

func TestAWriteThatIsCutShortGivesItsSpaceBack(t *testing.T) {
	fsys := failingFS{failWrite: new(bool), failSync: new(bool)}
	b := newBench(t, disk.Options{FS: fsys})
	log := b.create(2)
	before := b.files()[b.segment(1)]
	*fsys.failWrite = true
	if err := log.Append(t.Context(), eventlog.Commit{First: 3, Count: 1, Payload: make([]byte, 64<<10)}); !errors.Is(err, syscall.ENOSPC) {
		t.Fatalf("got %v, want a full disk", err)
	}
	b.ok(log.Close())
	if after := b.files()[b.segment(1)]; after != before {
		t.Errorf("a segment of %d bytes now has %d", len(before), len(after))
	}
}

func TestARestLeavesLittleForTheNextAppendToRead(t *testing.T) {
	b := newBench(t, disk.Options{})
	log := b.create(1)
	defer log.Close()
	b.ok(log.Abilities().Rester.Rest())
	if segments := b.glob("wal/*"); len(segments) != 1 {
		t.Errorf("a small log has the segments %v", segments)
	}
	b.ok(log.Append(t.Context(), eventlog.Commit{First: 2, Count: 1, Payload: make([]byte, 900<<10)}))
	b.ok(log.Abilities().Rester.Rest())
	before := b.tree()
	b.ok(log.Abilities().Rester.Rest())
	segments := b.glob("wal/*")
	if len(segments) != 2 || before[segments[1]] != 0 || !maps.Equal(before, b.tree()) {
		t.Errorf("after a rest the files are %v, want one new and empty segment", b.tree())
	}
	b.ok(log.Append(t.Context(), numbered(3)))
}
