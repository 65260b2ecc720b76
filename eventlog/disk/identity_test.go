package disk_test

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/disk"
)

// interferences are shell commands that take a log away from its writer.
var interferences = func() map[string]string {
	commands := map[string]string{
		"the segment is overwritten":               `head -c 20 "$SEGMENT" > copy && cat copy > "$SEGMENT"`,
		"the store is replaced by hard links":      `cp -al "$STORE" copy && rm -rf "$STORE" && mv copy "$STORE"`,
		"the wal is moved into a folder made anew": `mv "$FOLDER" old && mkdir "$FOLDER" && mv old/wal "$FOLDER"`,
	}
	for _, what := range []string{"STORE", "FOLDER", "WAL", "SEGMENT"} {
		commands[what+" is deleted"] = fmt.Sprintf(`rm -rf "$%s"`, what)
		commands[what+" is moved"] = fmt.Sprintf(`mv "$%s" moved`, what)
		commands[what+" is replaced"] = fmt.Sprintf(`cp -R "$%s" copy && mv "$%[1]s" old && mv copy "$%[1]s"`, what)
	}
	if runtime.GOOS != "linux" {
		delete(commands, "the store is replaced by hard links")
	}
	return commands
}()

func (b *bench) shell(script string) {
	b.Helper()
	segments := b.glob("wal/*")
	cmd := exec.CommandContext(b.Context(), "sh", "-c", script)
	cmd.Dir = b.TempDir()
	cmd.Env = append(os.Environ(), "STORE="+b.store.Dir(), "FOLDER="+b.path(""), "WAL="+b.path("wal"), "SEGMENT="+segments[len(segments)-1])
	if out, err := cmd.CombinedOutput(); err != nil {
		b.Fatalf("%s: %v: %s", script, err, out)
	}
}

// tree returns each name above and in the store, but for its catalog, with its size if it is a file.
func (b *bench) tree() map[string]int64 {
	sizes := map[string]int64{}
	b.ok(filepath.Walk(filepath.Dir(b.store.Dir()), func(path string, info os.FileInfo, err error) error {
		if err == nil && info.Name() == "catalog" {
			return filepath.SkipDir
		}
		if err == nil && info.IsDir() {
			sizes[path] = 0
		} else if err == nil {
			sizes[path] = info.Size()
		}
		return err
	}))
	return sizes
}

func want[E error](b *bench, err error) E {
	b.Helper()
	typed, ok := errors.AsType[E](err)
	if !ok {
		b.Fatalf("got %v, want a %T", err, typed)
	}
	return typed
}

func TestAWriterThatLostItsFilesStoresNothingAndChangesNothing(t *testing.T) {
	states := map[string]func(*bench, eventlog.Log) eventlog.Log{
		"writing": func(_ *bench, log eventlog.Log) eventlog.Log { return log },
		"resting": func(b *bench, log eventlog.Log) eventlog.Log {
			b.ok(log.Abilities().Rester.Rest())
			return log
		},
		"just opened": func(b *bench, log eventlog.Log) eventlog.Log {
			b.ok(log.Close())
			log, err := b.store.Open(b.Context(), b.id)
			b.ok(err)
			return log
		},
	}
	for state, enter := range states {
		for name, script := range interferences {
			t.Run(state+"/"+name, func(t *testing.T) {
				b := newBench(t, disk.Options{})
				log := enter(b, b.create(3))
				b.shell(script)
				before := b.tree()
				_ = want[*eventlog.LeaseLostError](b, log.Append(t.Context(), numbered(4)))
				_ = want[*eventlog.LeaseLostError](b, log.Prune(t.Context(), 2))
				b.ok(log.Close())
				if after := b.tree(); !maps.Equal(before, after) {
					t.Errorf("the files were %v, and are %v", before, after)
				}
			})
		}
	}
}

func TestNoCacheAndNoEndRecordGoesToAFolderThatIsNotTheLeasedOne(t *testing.T) {
	for _, name := range []string{"STORE is deleted", "STORE is replaced", "FOLDER is deleted", "FOLDER is replaced", "WAL is deleted"} {
		t.Run(name, func(t *testing.T) {
			b := newBench(t, disk.Options{})
			log := b.create(3)
			b.ok(log.Abilities().Rester.Rest())
			b.shell(interferences[name])
			before := b.tree()
			if log.PutCache(t.Context(), eventlog.StateCache, eventlog.Cache{At: 3}) == nil {
				t.Error("a cache was written")
			}
			_ = want[*eventlog.LeaseLostError](b, log.Close())
			if after := b.tree(); !maps.Equal(before, after) {
				t.Errorf("the files were %v, and are %v", before, after)
			}
		})
	}
}

// hookedFS calls a function once, just before a step of the wal.
type hookedFS struct {
	disk.OS
	hooks map[string]func()
}

func (f *hookedFS) before(step string) {
	if hook := f.hooks[step]; hook != nil {
		delete(f.hooks, step)
		hook()
	}
}

func (f *hookedFS) OpenWAL(dir string, size int) (disk.WAL, error) {
	f.before("open")
	wal, err := f.OS.OpenWAL(dir, size)
	return hookedWAL{wal, f}, err
}

type hookedWAL struct {
	disk.WAL
	fs *hookedFS
}

func (w hookedWAL) Write(index uint64, data []byte) error {
	w.fs.before("write")
	return w.WAL.Write(index, data)
}

func (w hookedWAL) Sync() error {
	w.fs.before("sync")
	return w.WAL.Sync()
}

func TestAFolderThatGoesInTheMiddleOfAnAppendIsNeitherAcknowledgedNorTouched(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux has a path that follows a descriptor")
	}
	// With segments of one byte, the write also makes the next segment.
	for _, c := range []struct {
		step        string
		segmentSize int
	}{{"open", 0}, {"write", 0}, {"write", 1}, {"sync", 0}} {
		for _, name := range []string{"STORE is deleted", "STORE is replaced", "FOLDER is deleted", "FOLDER is moved"} {
			t.Run(fmt.Sprint(c, name), func(t *testing.T) {
				fsys := &hookedFS{}
				b := newBench(t, disk.Options{FS: fsys, SegmentSize: c.segmentSize})
				log := b.create(3)
				b.ok(log.Abilities().Rester.Rest())
				var before map[string]int64
				fsys.hooks = map[string]func(){c.step: func() {
					b.shell(interferences[name])
					before = b.tree()
				}}
				_ = want[*eventlog.LeaseLostError](b, log.Append(t.Context(), numbered(4)))
				b.ok(log.Close())
				if after := b.tree(); !maps.Equal(before, after) {
					t.Errorf("the files were %v, and are %v", before, after)
				}
			})
		}
	}
}

func TestAWriterNoticesAnOlderSegmentThatWentWhileItRested(t *testing.T) {
	b := newBench(t, disk.Options{SegmentSize: 150})
	log := b.create(12)
	defer log.Close()
	b.ok(log.Abilities().Rester.Rest())
	b.ok(os.Remove(b.glob("wal/*")[1]))
	_ = want[*eventlog.LeaseLostError](b, log.Append(t.Context(), numbered(13)))
}

func TestAStoreThatWasDeletedTakesNewSessions(t *testing.T) {
	b := newBench(t, disk.Options{})
	b.ok(b.create(1).Close())
	b.ok(os.RemoveAll(b.store.Dir()))
	b.ok(b.create(2).Close())
	b.holds(2)
}
