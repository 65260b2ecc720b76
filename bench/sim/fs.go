package sim

import (
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/refold/refold/eventlog/disk"
)

// fault is what goes wrong at a system call.
type fault string

const (
	noFault  fault = ""
	ioError  fault = "an I/O error" // a short write, ENOSPC or a failed fsync; the process lives
	kill     fault = "a kill"       // the process dies, and the page cache lives
	powerCut fault = "a power cut"  // every process dies, and so does the page cache
)

// errInjected marks every failure that the simulation causes. Any other is the engine's own.
var errInjected = errors.New("injected")

// faultyFS is one process's [disk.FS]. It makes each change to the real tree
// and to its shadow, until a fault strikes. Once the process is dead it changes nothing.
type faultyFS struct {
	*medium
	real disk.OS

	armed            fault
	callsBeforeFault int   // system calls that succeed before the armed fault strikes
	extraFailures    int   // further calls that then fail, as they do on a full disk
	died             fault // kill or powerCut
}

func (f *faultyFS) arm(what fault, callsBeforeFault, extraFailures int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.armed, f.callsBeforeFault, f.extraFailures = what, callsBeforeFault, extraFailures
}

// die ends the process, unless it has already died.
func (f *faultyFS) die(cause fault) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.died == noFault {
		f.died = cause
	}
}

// causeOfDeath returns noFault while the process lives.
func (f *faultyFS) causeOfDeath() fault {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.died
}

// call simulates one system call that writes size bytes. It calls do with the number of
// bytes that take effect. That is all of them unless a fault strikes, and then do may not be called.
func (f *faultyFS) call(size int, do func(part int) error) error {
	if f.died != noFault {
		return fmt.Errorf("%w: dead of %s", errInjected, f.died)
	}
	f.callsBeforeFault--
	if f.armed == noFault || f.callsBeforeFault >= 0 {
		return do(size)
	}
	struck := f.armed
	f.extraFailures--
	if f.extraFailures < 0 {
		f.armed = noFault
	}
	var err error
	switch {
	case struck == ioError && size > 0:
		f.stats[ShortWrites]++
		err = do(f.rng.IntN(size))
	case struck != ioError:
		f.died = struck
		if outcome := f.rng.IntN(3); outcome > 0 {
			err = do(max(f.rng.IntN(size+1), (outcome-1)*size))
		}
	}
	return errors.Join(fmt.Errorf("%w: %s: %w", errInjected, struck, syscall.ENOSPC), err)
}

// change is a call that happens whole or not at all, to the real tree and then to its shadow.
func (f *faultyFS) change(actual func() error, shadow func()) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.call(0, func(int) error {
		err := actual()
		if err == nil {
			shadow()
		}
		return err
	})
}

func (f *faultyFS) Mkdir(path string) error {
	return f.change(func() error { return f.real.Mkdir(path) }, func() { f.move(newDir(), entry{}, f.entry(path)) })
}

func (f *faultyFS) Truncate(path string, size int64) error {
	return f.change(func() error { return f.real.Truncate(path, size) }, func() { f.find(path).truncate(int(size)) })
}

func (f *faultyFS) Rename(from, to string) error {
	return f.change(func() error { return f.real.Rename(from, to) }, func() {
		n := f.find(from)
		f.move(n, f.entry(from), f.entry(to))
		if n.entries == nil {
			f.written[resolve(to)] = append(f.written[resolve(to)], slices.Clone(n.cached))
		}
	})
}

func (f *faultyFS) RemoveAll(path string) error {
	return f.change(func() error { return f.real.RemoveAll(path) }, func() {
		if n := f.find(path); n != nil {
			f.move(n, f.entry(path), entry{})
		}
	})
}

func (f *faultyFS) WriteFile(path string, data []byte) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.call(len(data), func(part int) error { return f.replace(path, data[:part]) })
}

func (f *faultyFS) replace(path string, data []byte) error {
	err := f.real.WriteFile(path, data)
	if err == nil {
		n := f.file(path)
		n.truncate(0)
		n.write(0, data)
	}
	return err
}

func (f *faultyFS) WriteAt(path string, offset int64, data []byte) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.call(len(data), func(part int) error {
		err := f.real.WriteAt(path, offset, data[:part])
		if err == nil {
			f.find(path).write(int(offset), data[:part])
		}
		return err
	})
}

func (f *faultyFS) Sync(path string) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	n := f.find(path)
	if n == nil {
		return f.real.Sync(path)
	}
	return f.sync(n)
}

func (f *faultyFS) sync(n *node) error {
	err := f.call(0, func(int) error {
		if n.entries != nil {
			f.syncDir(n)
		}
		n.sync()
		return nil
	})
	if err != nil && f.died == noFault && len(n.dirty) > 0 {
		f.stats[FailedSyncs]++
		n.failedSyncs++
		n.flush(n.dirty[0].from + f.rng.IntN(1+n.dirty[0].to-n.dirty[0].from))
	}
	return err
}

func (f *faultyFS) OpenWAL(dir string, segmentSize int) (disk.WAL, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	w := &faultyWAL{fs: f, dir: dir, segmentSize: segmentSize}
	err := f.call(0, func(int) (err error) {
		w.real, err = f.real.OpenWAL(dir, segmentSize)
		if err == nil {
			names := slices.AppendSeq([]string{segmentName(1)}, maps.Keys(f.find(dir).entries))
			w.tail = filepath.Join(dir, slices.Max(names))
			w.open = f.file(w.tail)
			w.failuresSeen = w.open.failedSyncs
		}
		return err
	})
	if err == nil {
		return w, nil
	}
	if w.real != nil {
		err = errors.Join(err, w.real.Close())
	}
	return nil, err
}

func segmentName(index uint64) string { return fmt.Sprintf("%020d", index) }

// faultyWAL knows which system calls tidwall/wal makes, so that a fault can fall between them.
type faultyWAL struct {
	fs           *faultyFS
	real         disk.WAL
	dir, tail    string
	open         *node // the tail, which may have lost its name
	segmentSize  int
	failuresSeen int // of the tail's failed syncs
}

func (w *faultyWAL) Write(index uint64, data []byte) error {
	f := w.fs
	f.mu.Lock()
	defer f.mu.Unlock()
	tail, next := w.open, filepath.Join(w.dir, segmentName(index+1))
	offset, entry := len(tail.cached), append(binary.AppendUvarint(nil, uint64(len(data))), data...)
	err := f.call(len(entry), func(part int) error {
		tail.write(offset, entry[:part])
		return nil
	})
	full := len(tail.cached) >= w.segmentSize
	if err == nil && full {
		err = w.syncTail()
	}
	if err == nil && full {
		err = f.call(0, func(int) error { return f.replace(next, nil) })
	}
	if err != nil {
		// The library cannot be stopped half way, so the half is made without it.
		return errors.Join(err, f.real.WriteAt(w.tail, int64(offset), tail.cached[offset:]))
	}
	if full {
		w.tail, w.open, w.failuresSeen = next, f.find(next), 0
	}
	return w.real.Write(index, data)
}

func (w *faultyWAL) Sync() error {
	w.fs.mu.Lock()
	defer w.fs.mu.Unlock()
	return w.syncTail()
}

// syncTail also fails, once, if someone else's sync of the file has failed since it was opened.
func (w *faultyWAL) syncTail() error {
	tail := w.open
	err := w.fs.sync(tail)
	if err == nil && tail.failedSyncs > w.failuresSeen {
		err = fmt.Errorf("%w: an earlier sync failed: %w", errInjected, syscall.EIO)
	}
	w.failuresSeen = tail.failedSyncs
	return err
}

func (w *faultyWAL) Close() error { return errors.Join(w.Sync(), w.real.Close()) }
