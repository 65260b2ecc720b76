package disk

import (
	"errors"
	"io/fs"
	"os"
)

// fileID identifies a file or a directory, whatever its name.
type fileID struct{ device, inode uint64 }

// fileState is what shows that a file was replaced, or changed by someone else.
type fileState struct {
	id    fileID
	size  int64
	links uint64 // how many names it has
}

type lockMode int

const (
	shared lockMode = iota
	exclusive
)

// errLocked reports a lock that someone else holds.
var errLocked = errors.New("it is locked")

// lock is a flock on a file or a directory. Any exit frees it, and no child process inherits it.
type lock struct {
	file *os.File
	id   fileID
}

// lockPath locks what path names, without waiting. The error is errLocked if another lock
// is in the way, and [fs.ErrNotExist] if path no longer names the file once it is locked.
func lockPath(path string, mode lockMode) (*lock, error) {
	file, err := openFile(path, os.O_RDONLY)
	if err != nil {
		return nil, err
	}
	won, err := tryLock(file, mode)
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	if !won {
		return nil, errors.Join(errLocked, file.Close())
	}
	state, err := statFile(file)
	l := &lock{file, state.id}
	if err == nil && !l.isAt(path) {
		err = &fs.PathError{Op: "lock", Path: path, Err: fs.ErrNotExist}
	}
	if err != nil {
		return nil, errors.Join(err, l.release())
	}
	return l, nil
}

// isAt reports whether path names the locked file now.
func (l *lock) isAt(path string) bool {
	state, err := statPath(path)
	return err == nil && state.id == l.id
}

// release unlocks before it closes, because a child process shares the lock between its fork and its exec.
func (l *lock) release() error { return errors.Join(unlock(l.file), l.file.Close()) }

// hasOwner reports whether someone holds an exclusive lock on path.
func hasOwner(path string) (bool, error) {
	probe, err := lockPath(path, shared)
	if errors.Is(err, errLocked) {
		return true, nil
	}
	if err != nil {
		return false, err
	}
	return false, probe.release()
}
