package disk

import (
	"cmp"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/refold/refold/eventlog/disk/internal/journal"
)

const (
	// busyWindow is the time in which [Options.JournalAfter] commits make a store busy.
	busyWindow = 5 * time.Second
	// journalRetryInterval is the wait after a journal could not be made, as on a full disk.
	journalRetryInterval = time.Minute
)

// ownJournal is the journal that a store writes. A store is never closed, so
// its journal is made when it becomes busy, and goes with its last open log.
type ownJournal struct {
	current atomic.Pointer[liveJournal]

	mu          sync.Mutex
	openLogs    int
	windowStart time.Time
	commits     int // since windowStart, while there was no journal
	making      bool
	retryAt     time.Time
}

// liveJournal is a journal's writer and its locked file.
type liveJournal struct {
	*journal.Writer
	store *Store
	id    journalID
	path  string
	file  JournalFile
	lock  *lock
}

func (o *ownJournal) logOpened() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.openLogs++
}

func (o *ownJournal) logClosed() {
	var unused *liveJournal
	o.mu.Lock()
	o.openLogs--
	if o.openLogs == 0 {
		unused, o.commits = o.current.Swap(nil), 0
	}
	o.mu.Unlock()
	if unused != nil {
		unused.Retire()
	}
}

// defaultSize grows with the open logs, because each of them syncs its own segment once
// or twice in a lap. A larger journal takes longer to fill with zeros, and to read after a crash.
func (o *ownJournal) defaultSize() int {
	const perLog, least, most = 512 << 10, 16 << 20, 64 << 20
	o.mu.Lock()
	defer o.mu.Unlock()
	return max(least, min(o.openLogs, most/perLog)*perLog)
}

// journalForCommit counts a commit of a log that is in no journal. It returns the
// store's journal, which it makes if that commit shows the store to be busy, or nil.
func (s *Store) journalForCommit() *liveJournal {
	o := &s.ownJournal
	if j := o.current.Load(); j != nil && !j.Retired() {
		return j
	}
	if s.opts.JournalSize < 0 || !o.countCommit(s.opts.JournalAfter) {
		return nil
	}
	j, err := s.makeJournal()
	o.mu.Lock()
	defer o.mu.Unlock()
	o.making, o.commits = false, 0
	o.current.Store(j)
	if err != nil {
		o.retryAt = time.Now().Add(journalRetryInterval)
		s.opts.Logger.Warn("could not make a journal, so each session syncs its own log, which is slower", "error", err)
	}
	return j
}

// countCommit counts one, and reports whether the caller is now the one to make a journal.
func (o *ownJournal) countCommit(busyAfter int) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	now := time.Now()
	if now.Sub(o.windowStart) > busyWindow {
		o.windowStart, o.commits = now, 0
	}
	o.commits++
	if j := o.current.Load(); j != nil && !j.Retired() || o.making || o.commits < busyAfter || now.Before(o.retryAt) {
		return false
	}
	o.making = true
	return true
}

func (s *Store) makeJournal() (*liveJournal, error) {
	fsys, id := s.opts.FS, newJournalID()
	j := &liveJournal{store: s, id: id, path: s.journals.path(id)}
	if err := s.ensureSubdir(s.journals.dir); err != nil {
		return nil, err
	}
	var err error
	j.file, err = fsys.CreateJournal(j.path)
	if err != nil {
		return nil, errors.Join(err, fsys.RemoveAll(j.path))
	}
	j.lock, err = lockPath(j.path, exclusive)
	if err != nil {
		cleanupErr := errors.Join(j.file.Close(), fsys.RemoveAll(j.path))
		// Until it is locked the journal looks dead, so any writer may take it, as one in a burst of new sessions often does.
		if wasTaken := isMissing(err) || errors.Is(err, errLocked); wasTaken && cleanupErr == nil {
			return s.makeJournal()
		}
		return nil, errors.Join(err, cleanupErr)
	}
	j.Writer, err = journal.NewWriter(j, int64(cmp.Or(s.opts.JournalSize, s.ownJournal.defaultSize())))
	if err == nil {
		err = fsys.Sync(s.journals.dir)
	}
	if err != nil {
		j.Release(false)
		return nil, err
	}
	return j, nil
}

// WriteSynced implements [journal.File]. Like a log, a journal counts only while its path names it.
func (j *liveJournal) WriteSynced(offset int64, data []byte) error {
	if err := j.file.WriteSynced(offset, data); err != nil {
		return err
	}
	state, err := statPath(j.path)
	if err != nil || state.id != j.lock.id || j.Writer != nil && state.size != j.Size() {
		return journal.ErrLost
	}
	return nil
}

// Release implements [journal.File]. A journal that stays is dead from now on, and the next writer settles it.
func (j *liveJournal) Release(needed bool) {
	err := j.file.Close()
	// If the store was replaced by a copy, the journal at this path is the copy's.
	if !needed && j.lock.isAt(j.path) {
		err = errors.Join(err, j.store.opts.FS.RemoveAll(j.path))
	}
	if err := errors.Join(err, j.lock.release()); err != nil {
		j.store.opts.Logger.Warn("a journal was not removed, so the next writer will remove it", "file", j.path, "error", err)
	}
}
