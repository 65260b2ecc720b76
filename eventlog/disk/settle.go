package disk

import (
	"errors"
	"fmt"
	"io/fs"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/event"
)

// settleJournals puts what dead hosts' journals hold into their sessions' logs, and removes
// those journals. Nothing waits for it: each load and each read fills its own log's holes.
// So a journal that cannot be settled now is only left for the next writer.
func (s *Store) settleJournals() {
	ids := s.journals.list()
	if own := s.ownJournal.current.Load(); len(ids) == 0 || len(ids) == 1 && own != nil && own.id == ids[0] && !own.Retired() {
		return
	}
	// One settler at a time, because they lease sessions with shared locks.
	settlerLock, err := lockPath(s.journals.dir, exclusive)
	if err != nil {
		return
	}
	defer func() { _ = settlerLock.release() }()
	for _, id := range ids {
		err := s.settleJournal(id)
		if err == nil || errors.Is(err, errLocked) {
			continue
		}
		if warned := s.journals.markWarned(id); !warned {
			s.opts.Logger.Warn("the journal of a dead host is kept, since it could not be settled", "file", s.journals.path(id), "error", err)
		}
	}
}

// settleJournal returns errLocked if the journal is live, or if a session that needs it is leased.
func (s *Store) settleJournal(id journalID) error {
	// The lock is shared, so that the journal goes on looking dead to readers.
	held, err := lockPath(s.journals.path(id), shared)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	defer func() { _ = held.release() }()
	index, err := s.journals.index(id, held.file)
	if err != nil {
		return err
	}
	var failures error
	for _, session := range index.Sessions() {
		if s.journals.isSettled(id, session) {
			continue
		}
		if err := s.settleSession(id, session); err != nil {
			failures = errors.Join(failures, fmt.Errorf("session %s: %w", session, err))
			continue
		}
		s.journals.markSettled(id, session)
	}
	if failures != nil {
		return failures
	}
	// A session that looks deleted must not come back after a power cut, and find its journal gone.
	if err := s.opts.FS.Sync(s.sessions); err != nil {
		return err
	}
	s.journals.forget(id)
	return s.opts.FS.RemoveAll(s.journals.path(id))
}

// settleSession returns nil once a session durably has no open marker for the journal.
func (s *Store) settleSession(id journalID, session event.ID) error {
	f := s.folder(session)
	e, err := f.findEnd(sinceCache)
	if _, deleted := errors.AsType[*eventlog.NotFoundError](err); deleted {
		return nil
	}
	if err != nil {
		return err
	}
	if e.hasOpenMarkerFor(id) {
		return s.mendSession(id, f)
	}
	// Whoever closed the marker, with an end record or a new segment, may have died before syncing that.
	return errors.Join(s.opts.FS.Sync(f.segmentPath(e.last.segment)), s.opts.FS.Sync(f.walPath()))
}

// mendSession mends a log under a shared lock, so that a host that opens it meanwhile waits, and is not refused.
func (s *Store) mendSession(id journalID, f folder) (err error) {
	lease, err := f.tryLease(shared)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, lease.release()) }()
	l, err := s.load(f, lease)
	if err != nil {
		return err
	}
	if !l.end.hasOpenMarkerFor(id) {
		return errLocked // Another host has had the log since it was read.
	}
	err = l.prepareToWrite()
	return errors.Join(err, l.closeWAL())
}

func (e *end) hasOpenMarkerFor(id journalID) bool { return e.marker != nil && e.marker.journal == id }
