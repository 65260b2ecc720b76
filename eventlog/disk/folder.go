package disk

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/event"
)

var errNoSegments = errors.New("the log has no segments")

// folder is the files of one session. A segment is known by the index of its first entry.
type folder struct {
	session  event.ID
	path     string
	framer   eventlog.Framer
	journals *journalDir
}

func segmentName(segment uint64) string { return fmt.Sprintf("%020d", segment) }

func (f folder) walPath() string { return filepath.Join(f.path, "wal") }

func (f folder) segmentPath(segment uint64) string {
	return filepath.Join(f.path, "wal", segmentName(segment))
}

// segments lists the log's segments, oldest first. There is at least one.
func (f folder) segments() ([]uint64, error) {
	segments, err := f.listSegments()
	if err != nil && (!errors.Is(err, fs.ErrNotExist) || f.isDeleted()) {
		return nil, f.failure("list the log's segments", err)
	}
	if len(segments) == 0 {
		return nil, f.corrupt(1, 0, errNoSegments)
	}
	return segments, nil
}

func (f folder) listSegments() ([]uint64, error) {
	entries, err := os.ReadDir(f.walPath())
	var segments []uint64
	for _, entry := range entries {
		if index, err := strconv.ParseUint(entry.Name(), 10, 64); err == nil && index > 0 && len(entry.Name()) == 20 {
			segments = append(segments, index)
		}
	}
	return segments, err
}

func (f folder) isDeleted() bool {
	_, err := os.Stat(f.path)
	return errors.Is(err, fs.ErrNotExist)
}

// failure types an error from the file system.
func (f folder) failure(op string, err error) error {
	if errors.Is(err, fs.ErrNotExist) && f.isDeleted() {
		return &eventlog.NotFoundError{Session: f.session}
	}
	return storageError(op, err)
}

// corrupt types damage at a place. A newer format is not damage.
func (f folder) corrupt(segment uint64, offset int64, cause error) error {
	if _, newer := errors.AsType[*eventlog.FormatError](cause); newer {
		return fmt.Errorf("session %s: %w", f.session, cause)
	}
	return &eventlog.CorruptError{Session: f.session, Origin: eventlog.Origin{Segment: segmentName(segment), Offset: offset}, Cause: cause}
}

// toEnd is a limit that readFile never reaches.
const toEnd = 1 << 62

// readFile reads at most limit bytes from offset, into buf if they fit.
func readFile(buf []byte, path string, offset, limit int64) ([]byte, error) {
	file, err := openFile(path, os.O_RDONLY)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	size := int(max(0, min(limit, info.Size()-offset)))
	if cap(buf) < size {
		// Not slices.Grow: it clears a large buffer in one step, which stalls the collector.
		buf = make([]byte, size)
	}
	n, err := file.ReadAt(buf[:size], offset)
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return buf[:n], err
}
