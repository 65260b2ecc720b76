// Package catalog is the disk store's [eventlog.Catalog]: one file of small rows that
// many processes append to, and an index of it in the memory of each process that queries.
//
// The file is only a cache, and three rules keep it from hiding a session:
//
//   - A writer appends a row before any commit that its last row does not allow for.
//     So the rows are right about a writer that was killed.
//   - Only the first row of a lease is synced. After a power cut, any session that
//     a writer had not closed may have lost rows. So a new process reads those
//     sessions' logs before it answers which sessions have work.
//   - The file's header records how writers left the sessions folder. If the folder
//     is different, or the file is damaged, each row is checked against its session.
//
// eventlog/disk/README.md draws the bytes.
package catalog

import (
	"context"
	"errors"
	"log/slog"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/refold/refold/eventlog/event"
)

// FS is the part of the store's file system through which the catalog writes.
type FS interface {
	Mkdir(path string) error
	WriteFile(path string, data []byte) error
	WriteAt(path string, offset int64, data []byte) error
	Sync(path string) error
	Rename(from, to string) error
	RemoveAll(path string) error
}

// Sessions is what the catalog needs to know of the store's folders.
type Sessions interface {
	// Dir returns the folder that holds one folder for each session, named for its id.
	Dir() string
	List(ctx context.Context) ([]event.ID, error)
	Leased(ctx context.Context, session event.ID) (bool, error)
	// NewestSegment returns the segment that the session's next commit will be written to.
	NewestSegment(session event.ID) (uint64, error)
	SegmentPath(session event.ID, segment uint64) string
}

// Catalog is one process's access to the catalog of a store. It is safe for concurrent use.
type Catalog struct {
	file     file
	sessions Sessions
	logger   *slog.Logger

	hasWritten atomic.Bool
	writers    sync.Map // session id to *Writer, for the sessions that this process is writing

	// mu may be held for as long as a check of all folders takes, so no commit waits for it.
	// Whoever needs both takes mu before the lock on the file.
	mu    sync.Mutex
	index index
}

// New returns the catalog in dir. It touches nothing: dir is created by the first write.
func New(dir string, fsys FS, sessions Sessions, logger *slog.Logger) *Catalog {
	return &Catalog{
		file:     file{fsys: fsys, dir: dir, path: filepath.Join(dir, "rows")},
		sessions: sessions,
		logger:   logger,
	}
}

func (c *Catalog) folderOf(session event.ID) string {
	return filepath.Join(c.sessions.Dir(), session.String())
}

// warn reports a write whose failure costs only time.
func (c *Catalog) warn(err error) {
	if err != nil && !errors.Is(err, errFolderIsGone) {
		c.logger.Warn("the catalog was not updated, so lists will be slower until a writer mends it", "error", err)
	}
}

// discardIfFailed removes the catalog if a write that it needs has failed with err, since having
// no catalog is safe. It returns an error if the write failed and the catalog is still there.
func (c *Catalog) discardIfFailed(err error) error {
	// A passing shortage, or one session's trouble, is no reason to lose every row.
	if err == nil || lacksDescriptors(err) || errors.Is(err, errNoRoomForRow) || errors.Is(err, errFolderIsGone) {
		return err
	}
	if failure := c.file.discard(); failure != nil {
		return errors.Join(err, failure)
	}
	c.warn(err)
	return nil
}

func lacksDescriptors(err error) bool {
	return errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE)
}

// inParallel calls do for each index below n. The work waits on a disk, so it uses more goroutines than cores.
func inParallel(n int, do func(i int)) {
	const workers = 8
	var next atomic.Int64
	var wg sync.WaitGroup
	for range min(n, workers) {
		wg.Go(func() {
			for {
				i := int(next.Add(1) - 1)
				if i >= n {
					return
				}
				do(i)
			}
		})
	}
	wg.Wait()
}
