package disk_test

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/disk"
	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/eventlog/logtest"
)

func TestSuite(t *testing.T) {
	for _, size := range []int{1, 400, 0} {
		t.Run(fmt.Sprint("SegmentSize", size), func(t *testing.T) {
			logtest.Run(t, func(t *testing.T) eventlog.Store { return newBench(t, disk.Options{SegmentSize: size}).store })
		})
	}
}

// bench is one session in a data directory of its own.
type bench struct {
	*testing.T
	store *disk.Store
	id    event.ID
}

func newBench(t *testing.T, opts disk.Options) *bench {
	store, err := disk.New(filepath.Join(t.TempDir(), "not", "yet"), opts)
	b := &bench{t, store, event.ID{1}}
	b.ok(err)
	return b
}

func (b *bench) ok(err error) {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
}

func numbered(n int) eventlog.Commit {
	return eventlog.Commit{First: event.Seq(n), Count: 1, Payload: fmt.Appendf(nil, "commit number %03d", n)}
}

func (b *bench) create(commits int) eventlog.Log {
	b.Helper()
	log, err := b.store.Create(b.Context(), b.id, func(yield func(eventlog.Commit, error) bool) { yield(numbered(1), nil) })
	b.ok(err)
	for n := 2; n <= commits; n++ {
		b.ok(log.Append(b.Context(), numbered(n)))
	}
	return log
}

// crashed leaves one segment as a kill would. It returns that, and where the last commit starts.
func (b *bench) crashed(commits int) (segment []byte, lastAt int) {
	b.Helper()
	log := b.create(commits - 1)
	lastAt = len(b.files()[b.segment(1)])
	b.ok(log.Append(b.Context(), numbered(commits)))
	segment = []byte(b.files()[b.segment(1)])
	b.ok(log.Close())
	b.write(b.segment(1), segment)
	return segment, lastAt
}

func (b *bench) path(name string) string {
	return filepath.Join(b.store.Dir(), "sessions", b.id.String(), name)
}

func (b *bench) segment(index int) string { return b.path(fmt.Sprintf("wal/%020d", index)) }

func (b *bench) glob(pattern string) []string {
	paths, err := filepath.Glob(b.path(pattern))
	b.ok(err)
	return paths
}

func (b *bench) write(path string, data []byte) { b.ok(os.WriteFile(path, data, 0o600)) }

func (b *bench) files() map[string]string {
	files := map[string]string{}
	b.ok(filepath.WalkDir(b.store.Dir(), func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			var data []byte
			data, err = os.ReadFile(path)
			files[path] = string(data)
		}
		return err
	}))
	return files
}

// count reads the whole log without a lease, and checks each commit.
func (b *bench) count() (n int, err error) {
	b.Helper()
	reader, err := b.store.Read(b.Context(), b.id)
	if err != nil {
		return 0, err
	}
	for commit, err := range reader.Forward(b.Context(), 1) {
		if err != nil {
			return n, err
		}
		if n++; !bytes.Equal(commit.Payload, numbered(n).Payload) {
			b.Fatalf("commit %d reads %q", n, commit.Payload)
		}
	}
	return n, nil
}

// holds checks that the log has n commits, takes another, and has that one too when it is opened again.
func (b *bench) holds(n int) {
	b.Helper()
	if got, err := b.count(); got != n || err != nil {
		b.Fatalf("read %d commits and %v, want %d", got, err, n)
	}
	log, err := b.store.Open(b.Context(), b.id)
	b.ok(err)
	b.ok(errors.Join(log.Append(b.Context(), numbered(n+1)), log.Close()))
	if got, err := b.count(); got != n+1 || err != nil {
		b.Fatalf("after an append, read %d commits and %v, want %d", got, err, n+1)
	}
}

// refuses checks that neither a reader nor a writer gets through the log, and that neither changes it.
func refuses[E error](b *bench) E {
	b.Helper()
	before := b.files()
	_, err := b.count()
	typed, ok := errors.AsType[E](err)
	if !ok {
		b.Fatalf("reading gave %v, want a %T", err, typed)
	}
	if log, err := b.store.Open(b.Context(), b.id); err == nil {
		b.ok(log.Close())
		if len(b.glob("wal/*")) == 1 {
			b.Fatal("a log whose only segment is damaged was leased")
		}
	}
	if !maps.Equal(before, b.files()) {
		b.Fatal("a refused log was changed")
	}
	return typed
}

func TestACutLastCommitLosesOnlyItself(t *testing.T) {
	tornTails := 0
	b := newBench(t, disk.Options{OnTornTail: func() { tornTails++ }})
	segment, lastAt := b.crashed(4)
	for cut := lastAt; cut < len(segment); cut++ {
		for _, emptyNext := range []bool{false, true} {
			for _, stale := range append(b.glob("wal/*"), b.glob("torn-*")...) {
				b.ok(os.Remove(stale))
			}
			if b.write(b.segment(1), segment[:cut]); emptyNext {
				b.write(b.segment(5), nil)
			}
			tornTails = 0
			b.holds(3)
			if aside := b.glob("torn-*"); cut > lastAt && (tornTails != 1 || len(aside) != 1 || b.files()[aside[0]] != string(segment[lastAt:cut])) {
				t.Fatalf("cut at %d: %d torn tails were reported, and set aside in %v", cut, tornTails, aside)
			}
		}
	}
}

func TestAFlippedByteIsCorruptionUnlessItIsInTheLastCommit(t *testing.T) {
	b := newBench(t, disk.Options{})
	segment, lastAt := b.crashed(4)
	for at := range segment {
		for _, mask := range []byte{0x01, 0x80, 0xff} {
			flipped := bytes.Clone(segment)
			flipped[at] ^= mask
			b.write(b.segment(1), flipped)
			if at >= lastAt {
				if n, err := b.count(); n != 3 || err != nil {
					t.Fatalf("a flip at %d, in the last commit, left %d commits and %v", at, n, err)
				}
			} else if c := refuses[*eventlog.CorruptError](b); c.Segment != filepath.Base(b.segment(1)) || c.Offset > int64(at) || int64(at)-c.Offset > 60 {
				t.Fatalf("a flip at %d was reported as %v", at, c)
			}
		}
	}
}

func TestACleanCloseProtectsTheLastCommit(t *testing.T) {
	b := newBench(t, disk.Options{})
	b.ok(b.create(3).Close())
	b.write(b.segment(1), bytes.Replace([]byte(b.files()[b.segment(1)]), []byte("003"), []byte("333"), 1))
	_ = refuses[*eventlog.CorruptError](b)
}

func TestTrailingZerosAreATornTail(t *testing.T) {
	b := newBench(t, disk.Options{})
	segment, _ := b.crashed(3)
	b.write(b.segment(1), append(segment, make([]byte, 4096)...))
	b.holds(3)
}

func TestAZeroedCommitIsCorruption(t *testing.T) {
	b := newBench(t, disk.Options{})
	segment, lastAt := b.crashed(10)
	size := len(segment) - lastAt
	fifth := lastAt - 5*size
	clear(segment[fifth : fifth+size])
	b.write(b.segment(1), segment)
	if got := refuses[*eventlog.CorruptError](b).Offset; got != int64(fifth) {
		t.Errorf("the damage is reported at %d, want %d", got, fifth)
	}
}

func TestABadFirstEntryIsCorruption(t *testing.T) {
	b := newBench(t, disk.Options{})
	segment, _ := b.crashed(2)
	for _, size := range []int{0, 20} {
		b.write(b.segment(1), segment[:size])
		_ = refuses[*eventlog.CorruptError](b)
	}
}

func TestAMissingSegmentIsCorruption(t *testing.T) {
	b := newBench(t, disk.Options{SegmentSize: 150})
	b.ok(b.create(12).Close())
	segments, files := b.glob("wal/*"), b.files()
	for _, segment := range segments[1 : len(segments)-1] {
		b.ok(os.Remove(segment))
		_ = refuses[*eventlog.CorruptError](b)
		b.write(segment, []byte(files[segment]))
	}
}

func TestALogThatEndsBeforeItsCacheIsCorrupt(t *testing.T) {
	b := newBench(t, disk.Options{})
	log := b.create(3)
	short := b.files()[b.segment(1)]
	b.ok(log.Append(t.Context(), numbered(4)))
	b.ok(errors.Join(log.PutCache(t.Context(), eventlog.SummaryCache, eventlog.Cache{At: 4}), log.Close()))
	b.write(b.segment(1), []byte(short))
	_ = refuses[*eventlog.CorruptError](b)
}

func TestAnotherSessionsSegmentIsCorruption(t *testing.T) {
	b := newBench(t, disk.Options{})
	segment, _ := b.crashed(3)
	b.id = event.ID{2}
	b.crashed(3)
	b.write(b.segment(1), segment)
	_ = refuses[*eventlog.CorruptError](b)
}

func TestANewerFormatIsRefusedByNameAndNotTrimmed(t *testing.T) {
	b := newBench(t, disk.Options{})
	segment, lastAt := b.crashed(3)
	frame := segment[lastAt+1:]
	frame[1] = eventlog.FormatVersion + 1
	sum := eventlog.NewFramer(b.id).Sum(frame[1:2], frame[6:])
	copy(frame[2:], []byte{byte(sum >> 24), byte(sum >> 16), byte(sum >> 8), byte(sum)})
	b.write(b.segment(1), segment)
	if got := refuses[*eventlog.FormatError](b).Version; got != eventlog.FormatVersion+1 {
		t.Errorf("the error names format %d, want the next one", got)
	}
}

func TestACacheIsUsedOnlyIfItIsIntactAndOfThisLog(t *testing.T) {
	b := newBench(t, disk.Options{})
	log := b.create(5)
	defer log.Close()
	b.ok(log.PutCache(t.Context(), eventlog.StateCache, eventlog.Cache{At: 3, Data: []byte("state")}))
	if got, ok := log.Cache(t.Context(), eventlog.StateCache); !ok || got.At != 3 || string(got.Data) != "state" {
		t.Fatalf("got %+v, %v", got, ok)
	}
	cache := []byte(b.files()[b.path("state.cache")])
	for at := range cache {
		damaged := bytes.Clone(cache)
		damaged[at] ^= 1
		b.write(b.path("state.cache"), damaged)
		if _, ok := log.Cache(t.Context(), eventlog.StateCache); ok {
			t.Fatalf("a cache with byte %d flipped was used", at)
		}
	}
	b.id = event.ID{2}
	other := b.create(2)
	defer other.Close()
	b.write(b.path("state.cache"), cache)
	if _, ok := other.Cache(t.Context(), eventlog.StateCache); ok {
		t.Error("another session's cache was used")
	}
	if n, err := b.count(); n != 2 || err != nil {
		t.Errorf("beside another session's cache, read %d commits and %v", n, err)
	}
}

// failingFS makes the wal fail on demand: a write after half of its bytes, or a sync.
type failingFS struct {
	disk.OS
	failWrite, failSync *bool
}

type failingWAL struct {
	disk.WAL
	failingFS
	dir string
}

func (f failingFS) OpenWAL(dir string, size int) (disk.WAL, error) {
	wal, err := f.OS.OpenWAL(dir, size)
	return failingWAL{wal, f, dir}, err
}

func (w failingWAL) Write(index uint64, data []byte) error {
	err := w.WAL.Write(index, data)
	if *w.failWrite {
		segment := filepath.Join(w.dir, fmt.Sprintf("%020d", 1))
		info, _ := os.Stat(segment)
		return errors.Join(syscall.ENOSPC, os.Truncate(segment, info.Size()-int64(len(data)/2)))
	}
	return err
}

func (w failingWAL) Sync() error {
	if *w.failSync {
		return syscall.EIO
	}
	return w.WAL.Sync()
}

func TestAFailedAppendIsPermanentUntilTheLogIsOpenedAgain(t *testing.T) {
	for cause, kept := range map[syscall.Errno]int{syscall.ENOSPC: 2, syscall.EIO: 3} {
		fsys := failingFS{failWrite: new(bool), failSync: new(bool)}
		b := newBench(t, disk.Options{FS: fsys})
		log := b.create(2)
		*fsys.failWrite, *fsys.failSync = cause == syscall.ENOSPC, cause == syscall.EIO
		first := log.Append(t.Context(), numbered(3))
		*fsys.failWrite, *fsys.failSync = false, false
		for _, err := range []error{first, log.Append(t.Context(), numbered(3))} {
			if _, typed := errors.AsType[*eventlog.StorageError](err); !typed || !errors.Is(err, cause) || log.Head() != 2 {
				t.Fatalf("got %v with the head at %d, want a StorageError for %v", err, log.Head(), cause)
			}
		}
		b.ok(log.Close())
		b.holds(kept)
	}
}

func TestAnUnusableDataDirectoryIsATypedError(t *testing.T) {
	b := newBench(t, disk.Options{})
	b.write(filepath.Dir(b.store.Dir()), []byte("a file"))
	_, err := b.store.Create(t.Context(), b.id, func(yield func(eventlog.Commit, error) bool) { yield(numbered(1), nil) })
	if _, typed := errors.AsType[*eventlog.StorageError](err); !typed || !errors.Is(err, syscall.ENOTDIR) {
		t.Errorf("got %v, want a StorageError that names the cause", err)
	}
}

func TestOnlyTheOwnerCanReadAnything(t *testing.T) {
	b := newBench(t, disk.Options{SegmentSize: 100})
	log := b.create(5)
	b.ok(errors.Join(log.PutCache(t.Context(), eventlog.StateCache, eventlog.Cache{At: 5}), log.Close()))
	b.ok(filepath.Walk(filepath.Dir(b.store.Dir()), func(path string, info fs.FileInfo, err error) error {
		if err == nil && info.Mode().Perm()&0o077 != 0 {
			t.Errorf("%s has the mode %v", path, info.Mode())
		}
		return err
	}))
}

func TestNoChildInheritsTheLease(t *testing.T) {
	b := newBench(t, disk.Options{})
	log := b.create(1)
	defer log.Close()
	out, err := exec.CommandContext(t.Context(), "ls", "-l", "/proc/self/fd/").Output()
	if err != nil {
		t.Skip("this system does not list a process's descriptors:", err)
	}
	if bytes.Contains(out, []byte(b.id.String())) {
		t.Errorf("a child holds the session open:\n%s", out)
	}
}

func TestProbingTheLeaseNeverMakesAWriterFail(t *testing.T) {
	b := newBench(t, disk.Options{})
	b.ok(b.create(1).Close())
	done := make(chan struct{})
	go func() {
		defer close(done)
		for range 2000 {
			if _, err := b.store.Leased(t.Context(), b.id); err != nil {
				t.Error(err)
			}
		}
	}()
	for range 200 {
		log, err := b.store.Open(t.Context(), b.id)
		if err != nil || log.Close() != nil {
			t.Error("beside a reader:", err)
		}
	}
	<-done
}

func TestSalvageReadsPastDamage(t *testing.T) {
	b := newBench(t, disk.Options{})
	segment, _ := b.crashed(6)
	segment[bytes.Index(segment, []byte("003"))] ^= 1
	segment[bytes.Index(segment, []byte("commit number 005"))-eventlog.FrameHeaderSize-1] ^= 0x40
	b.write(b.segment(1), segment)
	var got []event.Seq
	places := 0
	for commit, err := range b.store.Salvage(t.Context(), b.id, func(eventlog.Origin) { places++ }) {
		b.ok(err)
		got = append(got, commit.First)
	}
	// Of commit 5 only the length before the frame is damaged.
	if want := []event.Seq{1, 2, 4, 5, 6}; !slices.Equal(got, want) || places != 2 {
		t.Errorf("salvaged %v past %d places, want %v past 2", got, places, want)
	}
}
