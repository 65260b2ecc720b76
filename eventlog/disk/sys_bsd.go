//go:build unix && !linux

package disk

import (
	"os"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"
)

//nolint:unconvert // The fields' types differ between systems.
func statAt(dir int, path string) (fileState, error) {
	var stat unix.Stat_t
	var err error
	if path == "" {
		err = unix.Fstat(dir, &stat)
	} else {
		err = unix.Fstatat(dir, path, &stat, 0)
	}
	return fileState{id: fileID{uint64(stat.Dev), uint64(stat.Ino)}, size: stat.Size, links: uint64(stat.Nlink)}, err
}

// syncedFile calls Sync after each write, since on macOS only that flushes the drive's cache.
type syncedFile struct{ *os.File }

func createJournal(path string) (JournalFile, error) {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, fileMode)
	if err != nil {
		return nil, err
	}
	return syncedFile{file}, nil
}

func (f syncedFile) WriteSynced(offset int64, data []byte) error {
	if _, err := f.WriteAt(data, offset); err != nil {
		return err
	}
	return f.Sync()
}

// signatureName is the file that names the last holder of a folder. A range lock would clash here with the lease's flock.
const signatureName = "writer"

// signLease names the holder of a leased folder.
func signLease(dir *os.File, writer writerID) error {
	return os.WriteFile(filepath.Join(dir.Name(), signatureName), []byte(writer.String()), fileMode)
}

// leaseSigner returns the holder of a folder that is leased.
func leaseSigner(dir *os.File) writerID {
	text, _ := os.ReadFile(filepath.Join(dir.Name(), signatureName))
	id, err := strconv.ParseInt(string(text), 16, 64)
	if err != nil {
		return unsignedWriter
	}
	return writerID(id)
}
