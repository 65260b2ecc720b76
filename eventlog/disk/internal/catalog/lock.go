package catalog

import (
	"errors"
	"io/fs"
	"os"
	"time"

	"github.com/gofrs/flock"
)

// Writers take turns by a lock on the catalog's folder. A process can be stopped while it holds that
// lock, so nobody waits for it long. A writer whose patience has run out takes over: it removes the
// folder, and copies the rows to a new one. The old holder, if it ever goes on, writes where it
// should not. It then finds that it has locked a folder that is gone, and has every row checked.

const (
	readerPatience = 100 * time.Millisecond
	// A writer waits for writerPatience, and for as long again as a slow disk takes to compact the file.
	writerPatience           = 2 * time.Second
	slowCompactionBytesPerMs = 8 << 10
)

var (
	errLockIsStuck = errors.New("the catalog's lock has been held for too long")
	errOvertaken   = errors.New("the catalog was replaced while this process was writing to it")
)

func (f *file) newLock() *flock.Flock { return flock.New(f.dir, flock.SetFlag(readFlags)) }

// awaitLock calls take, which blocks until it has the lock. After errLockIsStuck the caller must not touch the lock.
func (f *file) awaitLock(lock *flock.Flock, take func() error, patience time.Duration) error {
	taken, abandoned := make(chan error), make(chan struct{})
	go func() {
		err := take()
		select {
		case taken <- err:
		case <-abandoned:
			_ = lock.Close()
			f.abandonedWaits.Add(-1)
		}
	}()
	select {
	case err := <-taken:
		return err
	case <-time.After(patience):
		f.abandonedWaits.Add(1)
		close(abandoned)
		return errLockIsStuck
	}
}

// betweenWrites calls read while no writer is in the middle of a change. It creates nothing.
// Without the lock, a reader may only check more than it had to.
func (f *file) betweenWrites(read func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	lock := f.newLock()
	won, err := lock.TryRLock()
	// Each wait that is given up keeps a thread, so one is enough.
	if !won && err == nil && f.abandonedWaits.Load() == 0 {
		err = f.awaitLock(lock, lock.RLock, readerPatience)
	}
	if err == nil {
		defer lock.Close()
	}
	read()
}

// lockForWriting locks the folder, which it makes if there is none. If it had
// to take over, it also returns the file that it removed, which the caller closes.
func (f *file) lockForWriting() (lock *flock.Flock, removed contents, err error) {
	for {
		lock = f.newLock()
		won, err := lock.TryLock()
		var contested fs.FileInfo
		if !won && err == nil {
			contested, _ = os.Stat(f.dir)
			err = f.awaitLock(lock, lock.Lock, f.patience())
		}
		switch {
		case err == nil && f.isCurrent(lock):
			return lock, removed, nil
		case err == nil:
			err = lock.Close()
		case errors.Is(err, fs.ErrNotExist):
			err = f.makeFolder()
		case errors.Is(err, errLockIsStuck):
			err = nil
			if f.isAt(contested) {
				removed.close()
				removed, _ = f.open() // Without it, the rows are read from the logs.
				err = f.fsys.RemoveAll(f.dir)
			}
		}
		if err != nil {
			return nil, removed, err
		}
	}
}

// makeFolder succeeds if another writer has just made the folder, but not if its name leads nowhere.
func (f *file) makeFolder() error {
	err := f.fsys.Mkdir(f.dir)
	if errors.Is(err, fs.ErrExist) {
		_, err = os.Stat(f.dir)
	}
	return err
}

func (f *file) patience() time.Duration {
	info, err := os.Stat(f.path)
	if err != nil {
		return writerPatience
	}
	return writerPatience + time.Duration(info.Size()/slowCompactionBytesPerMs)*time.Millisecond
}

// isCurrent reports whether a lock is on the folder that is the catalog's now.
func (f *file) isCurrent(lock *flock.Flock) bool {
	locked, err := lock.Stat()
	return err == nil && f.isAt(locked)
}

func (f *file) isAt(folder fs.FileInfo) bool {
	current, err := os.Stat(f.dir)
	return err == nil && os.SameFile(current, folder)
}
