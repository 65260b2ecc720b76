package disk

import (
	"errors"
	"os"
	"syscall"

	"github.com/tidwall/wal"
)

const (
	dirMode  = 0o700
	fileMode = 0o600
)

// FS is every change that the store makes to the file system, so that a test
// can fail any of them. Nothing is durable until it is synced: a file's bytes
// by syncing the file, and its name by syncing its directory. The store reads
// through package os.
type FS interface {
	// OpenWAL opens the segments in dir for appending, and creates the first if there is none.
	OpenWAL(dir string, segmentSize int) (WAL, error)
	// CreateJournal makes an empty file, and opens it for synced writes.
	CreateJournal(path string) (JournalFile, error)
	Mkdir(path string) error
	// WriteFile creates or replaces a file.
	WriteFile(path string, data []byte) error
	// WriteAt overwrites part of a file.
	WriteAt(path string, offset int64, data []byte) error
	Truncate(path string, size int64) error
	// Sync flushes a file or a directory.
	Sync(path string) error
	Rename(from, to string) error
	RemoveAll(path string) error
}

// WAL is the part of tidwall/wal that the store uses. A Write that fills a
// segment also syncs it and creates the next, empty one. Close syncs.
type WAL interface {
	Write(index uint64, data []byte) error
	Sync() error
	Close() error
}

// JournalFile is an open journal. One goroutine at a time uses it.
type JournalFile interface {
	// WriteSynced returns when data is durable. The offset and the length are multiples of 4 KiB.
	WriteSynced(offset int64, data []byte) error
	Close() error
}

// OS is the real file system.
type OS struct{}

// OpenWAL implements [FS].
func (OS) OpenWAL(dir string, segmentSize int) (WAL, error) {
	return wal.Open(dir, &wal.Options{
		NoSync: true, SegmentSize: segmentSize, SegmentCacheSize: 1, AllowEmpty: true,
		DirPerms: dirMode, FilePerms: fileMode,
	})
}

// CreateJournal implements [FS].
func (OS) CreateJournal(path string) (JournalFile, error) { return createJournal(path) }

// Mkdir implements [FS].
func (OS) Mkdir(path string) error { return os.Mkdir(path, dirMode) }

// WriteFile implements [FS].
func (OS) WriteFile(path string, data []byte) error { return os.WriteFile(path, data, fileMode) }

// WriteAt implements [FS].
func (OS) WriteAt(path string, offset int64, data []byte) error {
	file, err := openFile(path, os.O_WRONLY)
	if err != nil {
		return err
	}
	_, err = file.WriteAt(data, offset)
	return errors.Join(err, file.Close())
}

// Truncate implements [FS].
func (OS) Truncate(path string, size int64) error { return os.Truncate(path, size) }

// Sync implements [FS].
func (OS) Sync(path string) error {
	file, err := openFile(path, os.O_RDONLY)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}

// Rename implements [FS].
func (OS) Rename(from, to string) error { return os.Rename(from, to) }

// RemoveAll implements [FS].
func (OS) RemoveAll(path string) error { return os.RemoveAll(path) }

// openFile opens a file or a folder that exists. The added flag changes nothing for either, and saves package os four system calls.
func openFile(path string, flag int) (*os.File, error) {
	return os.OpenFile(path, flag|syscall.O_NONBLOCK, 0)
}
