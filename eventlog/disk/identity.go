package disk

import (
	"cmp"
	"errors"
	"io/fs"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/refold/refold/eventlog"
)

// A lock and an open file follow an inode, while everyone else finds a session by its
// path. If the store, the folder or a segment is deleted, moved or replaced, the two
// part ways, and a writer would acknowledge commits that nobody will ever read. So it
// compares them before each write, and again before it calls the write stored.

// tailFile is the newest segment as its writer left it.
type tailFile struct {
	path     string // by the session's name, not by its lease
	inFolder string // the part of that below the folder
	fileState
}

// trackTail notes which file the newest segment of the leased folder is.
func (l *log) trackTail() error {
	newest := l.end.newestSegment()
	state, err := statPath(l.lease.folder.segmentPath(newest))
	l.tail = tailFile{l.segmentPath(newest), filepath.Join("wal", segmentName(newest)), state}
	return err
}

func (l *log) leaseLost(reason string) error {
	return &eventlog.LeaseLostError{Session: l.session, Reason: reason}
}

func isMissing(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR)
}

// checkFolder checks that the session's path names the leased folder.
func (l *log) checkFolder() error {
	state, err := statPath(l.path)
	if isMissing(err) || err == nil && state.id != l.lease.id {
		return l.leaseLost("its folder " + l.path + " was deleted, moved or replaced")
	}
	return err
}

// checkLeasedTail checks, before a write, that the leased folder has the segment as it was left.
func (l *log) checkLeasedTail() error {
	state, err := statIn(l.lease.file, l.tail.inFolder)
	return l.compareTail(state, err, l.tail.size)
}

// checkNamedTail checks, after a write, that the session's path leads to the segment, and that it has the given size.
func (l *log) checkNamedTail(size int64) error {
	state, err := statPath(l.tail.path)
	return l.compareTail(state, err, size)
}

// compareTail judges a look at the segment. A file with one name is in one folder, so the two
// checks above together show that the path names the leased folder, without a look at that.
func (l *log) compareTail(state fileState, err error, size int64) error {
	if isMissing(err) || err == nil && (state.id != l.tail.id || state.size != size) {
		return l.leaseLost("its log " + l.tail.path + " was deleted, moved, replaced or changed")
	}
	if err == nil && state.links > 1 {
		return l.checkFolder()
	}
	return err
}

// checkAllFiles also checks that no segment has come or gone. It lists them all, so it runs only before the wal is opened.
func (l *log) checkAllFiles() error {
	if err := cmp.Or(l.checkFolder(), l.checkNamedTail(l.tail.size)); err != nil {
		return err
	}
	found, err := l.listSegments()
	if err == nil && !slices.Equal(found, l.end.segments) {
		return l.leaseLost("segments in " + l.walPath() + " were added or deleted")
	}
	return err
}

// typedError types an error from a change to the leased folder. One that a missing file caused is no fault of the disk.
func (l *log) typedError(op string, err error) error {
	if lost, ok := errors.AsType[*eventlog.LeaseLostError](errors.Join(l.checkFolder(), err)); ok {
		return lost
	}
	if isMissing(err) {
		return l.leaseLost("files in " + l.path + " were deleted or moved")
	}
	return storageError(op, l.lease.nameFolder(err, l.path))
}
