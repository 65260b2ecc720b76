package shop

import (
	"errors"

	"golang.org/x/sys/unix"
)

// FillDisk has every write of a process to a file fail, as on a full disk, until free is called. A process that has ended is no error.
func FillDisk(pid int) (free func() error, err error) {
	limitFiles := func(bytes uint64) error {
		err := unix.Prlimit(pid, unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: bytes, Max: unix.RLIM_INFINITY}, nil)
		if errors.Is(err, unix.ESRCH) {
			return nil
		}
		return err
	}
	return func() error { return limitFiles(unix.RLIM_INFINITY) }, limitFiles(0)
}
