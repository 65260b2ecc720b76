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

// statPath is [os.Stat] without its allocations, since each append calls it.
func statPath(path string) (fileState, error) {
	var stat unix.Stat_t
	if err := unix.Stat(path, &stat); err != nil {
		return fileState{}, &fs.PathError{Op: "stat", Path: path, Err: err}
	}
	return stateOf(&stat), nil
}

func statFile(file *os.File) (fileState, error) {
	var stat unix.Stat_t
	if err := unix.Fstat(int(file.Fd()), &stat); err != nil {
		return fileState{}, &fs.PathError{Op: "stat", Path: file.Name(), Err: err}
	}
	return stateOf(&stat), nil
}

//nolint:unconvert // The fields' types differ between systems.
func stateOf(stat *unix.Stat_t) fileState {
	return fileState{id: fileID{uint64(stat.Dev), uint64(stat.Ino)}, size: stat.Size}
}

// descriptorLimit returns how many files the process may have open.
func descriptorLimit() int64 {
	var limit unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_NOFILE, &limit); err != nil {
		return math.MaxInt32
	}
	return int64(min(limit.Cur, math.MaxInt32))
}
