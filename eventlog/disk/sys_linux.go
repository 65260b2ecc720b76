package disk

import (
	"errors"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/refold/refold/eventlog/disk/internal/journal"
)

// statAt asks for no times. Once a file's time has been read, its next write must record a new one, which costs as much as the write.
func statAt(dir int, path string) (fileState, error) {
	flags := 0
	if path == "" {
		flags = unix.AT_EMPTY_PATH
	}
	var stat unix.Statx_t
	err := unix.Statx(dir, path, flags, unix.STATX_INO|unix.STATX_SIZE|unix.STATX_NLINK, &stat)
	return fileState{id: fileID{unix.Mkdev(stat.Dev_major, stat.Dev_minor), stat.Ino}, size: int64(stat.Size), links: uint64(stat.Nlink)}, err
}

// directFile writes and syncs in one system call, past the page cache.
type directFile struct {
	*os.File
	buffer []byte // starts at a block boundary of memory, as O_DIRECT asks
}

func createJournal(path string) (JournalFile, error) {
	const flags = os.O_WRONLY | os.O_CREATE | unix.O_DSYNC
	file, err := os.OpenFile(path, flags|unix.O_DIRECT, fileMode)
	if errors.Is(err, unix.EINVAL) { // The file system has no direct writes.
		file, err = os.OpenFile(path, flags, fileMode)
	}
	if err != nil {
		return nil, err
	}
	return &directFile{File: file}, nil
}

func (f *directFile) WriteSynced(offset int64, data []byte) error {
	if len(f.buffer) < len(data) {
		memory := make([]byte, len(data)+journal.BlockSize)
		f.buffer = memory[-uintptr(unsafe.Pointer(&memory[0]))%journal.BlockSize:]
	}
	_, err := f.WriteAt(f.buffer[:copy(f.buffer, data)], offset)
	return err
}

// signLease names the holder of a leased folder, by a lock on the one byte whose offset is its id.
// That needs no space, and ends with the lease's descriptor.
func signLease(dir *os.File, writer writerID) error {
	return unix.FcntlFlock(dir.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_RDLCK, Start: int64(writer), Len: 1})
}

// leaseSigner returns the holder of a folder that is leased.
func leaseSigner(dir *os.File) writerID {
	found := unix.Flock_t{Type: unix.F_WRLCK}
	if err := unix.FcntlFlock(dir.Fd(), unix.F_OFD_GETLK, &found); err != nil || found.Type == unix.F_UNLCK {
		return unsignedWriter
	}
	return writerID(found.Start)
}
