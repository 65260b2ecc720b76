//go:build unix

package disk

import (
	"errors"
	"io/fs"
	"math"
	"os"

	"golang.org/x/sys/unix"
)

// checkPlatform reports whether the store can write on this operating system.
func checkPlatform() error { return nil }

// tryLock takes a flock without waiting, and reports whether it got it.
func tryLock(file *os.File, mode lockMode) (bool, error) {
	how := unix.LOCK_SH
	if mode == exclusive {
		how = unix.LOCK_EX
	}
	err := unix.Flock(int(file.Fd()), how|unix.LOCK_NB)
	if errors.Is(err, unix.EWOULDBLOCK) {
		return false, nil
	}
	return err == nil, os.NewSyscallError("flock", err)
}

func unlock(file *os.File) error {
	return os.NewSyscallError("flock", unix.Flock(int(file.Fd()), unix.LOCK_UN))
}

func statPath(path string) (fileState, error) {
	state, err := statAt(unix.AT_FDCWD, path)
	return state, statError(path, err)
}

// statIn looks up a path below an open directory.
func statIn(dir *os.File, path string) (fileState, error) {
	state, err := statAt(int(dir.Fd()), path)
	return state, statError(path, err)
}

func statFile(file *os.File) (fileState, error) {
	state, err := statAt(int(file.Fd()), "")
	return state, statError(file.Name(), err)
}

func statError(path string, err error) error {
	if err == nil {
		return nil
	}
	return &fs.PathError{Op: "stat", Path: path, Err: err}
}

// descriptorLimit returns how many files the process may have open.
func descriptorLimit() int64 {
	var limit unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_NOFILE, &limit); err != nil {
		return math.MaxInt32
	}
	return int64(min(limit.Cur, math.MaxInt32))
}
