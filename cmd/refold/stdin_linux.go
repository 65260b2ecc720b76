package main

import (
	"os"

	"golang.org/x/sys/unix"
)

// pipeHasInput reports whether a pipe or a socket has bytes waiting, or whether a
// pipe still has a writer, which may only be slow. It takes nothing from either.
func pipeHasInput(file *os.File, info os.FileInfo) bool {
	fd := int(file.Fd())
	events, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
	if err == nil && events == 0 {
		return info.Mode()&os.ModeNamedPipe != 0
	}
	waiting, _ := unix.IoctlGetInt(fd, unix.TIOCINQ)
	return waiting > 0
}
