package disk

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/event"
)

// A session enters and leaves sessions/ by one rename, so it is there whole or
// not at all. It is built and taken apart in staging/.

// Create implements [eventlog.Store]. When the process is short of descriptors, the error is an [*eventlog.LimitError].
func (s *Store) Create(ctx context.Context, session event.ID, commits eventlog.Commits) (eventlog.Log, error) {
	final := s.folder(session)
	if _, err := os.Lstat(final.path); err == nil {
		return nil, &eventlog.ExistsError{Session: session}
	}
	if err := admitLog(ctx); err != nil {
		return nil, err
	}
	s.ownJournal.logOpened()
	l, err := s.create(ctx, final, commits)
	if err != nil {
		descriptors.free()
		s.ownJournal.logClosed()
		return nil, err
	}
	return l, nil
}

func (s *Store) create(ctx context.Context, final folder, commits eventlog.Commits) (*log, error) {
	if err := s.prepare(); err != nil {
		return nil, storageError("create a session", err)
	}
	s.tidyUnlessCrowded()
	aside, lease, err := s.makeStagedFolder(ctx, final)
	if err != nil {
		return nil, err
	}
	defer s.endStaging(aside.path)
	l := &log{reader: reader{folder: aside, end: end{segments: []uint64{1}}}, store: s, lease: lease, commitsSinceRest: 1}
	l.writeMu.Lock()
	defer l.writeMu.Unlock()
	listing, err := l.fill(ctx, commits)
	if err == nil {
		err = l.sealStaged()
	}
	if err == nil {
		err = l.publish(final, listing)
	}
	if err != nil {
		_ = l.closeWAL() // The folder is about to be removed.
		l.endStay()
		l.catalogRow.Close(false)
		// The lease goes first, since removing a folder needs descriptors.
		return nil, errors.Join(err, lease.release(), s.opts.FS.RemoveAll(aside.path))
	}
	return l, nil
}

// makeStagedFolder makes and leases a folder in staging/ for a session. On success, the caller must call endStaging.
func (s *Store) makeStagedFolder(ctx context.Context, f folder) (folder, *lease, error) {
	for {
		f.path = s.beginStaging()
		if err := s.opts.FS.Mkdir(f.path); err != nil {
			s.endStaging(f.path)
			return folder{}, nil, errors.Join(storageError("create a session", err), s.opts.FS.RemoveAll(f.path))
		}
		lease, err := s.leaseFor(ctx, f)
		if err == nil {
			return f, lease, nil
		}
		s.endStaging(f.path)
		// Until it is locked the folder has no owner, so other processes may sweep it away.
		// The next try takes a new name, since one of them may yet remove this one again.
		if _, swept := errors.AsType[*eventlog.NotFoundError](err); !swept {
			return folder{}, nil, errors.Join(err, s.opts.FS.RemoveAll(f.path))
		}
	}
}

// fill writes a new log's commits. It returns the last listing among them.
func (l *log) fill(ctx context.Context, commits eventlog.Commits) (listing *eventlog.Listing, err error) {
	const op = "write a new session"
	if err := l.store.opts.FS.Mkdir(l.lease.folder.walPath()); err != nil {
		return nil, l.fail(op, err)
	}
	for commit, err := range commits {
		if l.end.last.index == 0 {
			l.end.head = commit.First - 1
		}
		if err := cmp.Or(err, ctx.Err(), eventlog.CheckPosition(l.end.head, commit)); err != nil {
			return nil, err
		}
		if err := l.writeUnpublished(commit); err != nil {
			return nil, l.fail(op, err)
		}
		listing = cmp.Or(commit.Listing, listing)
	}
	if l.end.last.index == 0 {
		return nil, &eventlog.PositionError{}
	}
	return listing, nil
}

// writeUnpublished adds an entry to a log that nobody else can see yet.
func (l *log) writeUnpublished(commit eventlog.Commit) error {
	next, err := l.write(commit)
	if err != nil {
		return err
	}
	l.end, l.tail.size = next, next.size
	if next.startsSegment() {
		l.tail.size = 0
	}
	return nil
}

// sealStaged ends a filled log and makes it durable. In a busy store the log is born in the
// journal: its marker is synced along with its folder, so joining takes no sync of its own.
func (l *log) sealStaged() error {
	const op = "sync a new session"
	if entrance, isWorthIt := l.entranceTo(l.store.journalForCommit(), 0); isWorthIt {
		// The folder is published only once the journal knows of it, or else with the marker closed.
		err := l.syncStaged(entrance.marker, func() error { return l.join(entrance) })
		if err != nil {
			l.endStay() // Nobody will see this log, so the journal need not retire over it.
		}
		if err != nil || l.member != nil {
			return l.fail(op, err)
		}
	}
	return l.fail(op, l.syncStaged(l.endRecord(createdSeal)))
}

// syncStaged adds an end record, and syncs the log and its folders. Nothing depends
// on the order of those syncs and the others, since the folder is not published until all have ended.
func (l *log) syncStaged(record eventlog.Commit, others ...func() error) error {
	if err := l.writeUnpublished(record); err != nil {
		return err
	}
	s, leased := l.store, l.lease.folder
	leased.dateUniquely()
	syncSegment := l.wal.Sync
	if walPathEndsAtRename := leased.path == l.path; walPathEndsAtRename {
		syncSegment = l.closeWAL
	}
	return s.syncTogether(append(others, syncSegment, s.syncOf(leased.walPath()), s.syncOf(leased.path))...)
}

// publish gives a synced log its place in sessions/.
func (l *log) publish(final folder, listing *eventlog.Listing) error {
	fsys := l.store.opts.FS
	err := cmp.Or(l.checkFolder(), l.trackTail())
	if err == nil {
		l.catalogRow, err = l.store.catalog.Add(l.session, listing, func() error { return fsys.Rename(l.path, final.path) })
	}
	if errors.Is(err, fs.ErrExist) {
		return &eventlog.ExistsError{Session: final.session}
	}
	if err != nil {
		return l.fail("publish a new session", err)
	}
	if l.lease.folder.path == l.path {
		l.lease.folder = final
	}
	l.folder, l.tail.path = final, final.segmentPath(l.end.newestSegment())
	err = fsys.Sync(l.store.sessions)
	if err == nil {
		err = l.checkNamedTail(l.tail.size)
	}
	return l.fail("publish a new session", err)
}

// Delete implements [eventlog.Store].
func (s *Store) Delete(ctx context.Context, session event.ID) (err error) {
	if err := cmp.Or(checkPlatform(), ctx.Err()); err != nil {
		return err
	}
	// The session may exist only as what a killed import left behind.
	s.tidy()
	f := s.folder(session)
	lease, err := f.acquireLease(ctx)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, lease.release()) }()
	aside := s.beginStaging()
	defer s.endStaging(aside)
	err = s.prepare()
	if err == nil {
		err = s.catalog.Withdraw(func() error { return s.opts.FS.Rename(f.path, aside) })
	}
	if err == nil {
		err = s.catalog.Erase(session)
	}
	if err == nil {
		err = s.opts.FS.RemoveAll(aside)
	}
	return storageError("delete a session", err)
}

// prepare makes the store's own folders durable: once in a process, and again if they were deleted or replaced.
func (s *Store) prepare() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	sessions, sessionsErr := statPath(s.sessions)
	_, stagingErr := statPath(s.staging)
	if sessionsErr == nil && stagingErr == nil && sessions.id == s.prepared {
		return nil
	}
	for _, dir := range []string{s.root, s.staging, s.sessions} {
		if err := s.ensureDir(dir); err != nil {
			return err
		}
	}
	// It is made while there is room, since a full disk is a reason to erase. Fence makes it durable, or makes it if it is missing.
	_ = s.opts.FS.Mkdir(s.fenced)
	sessions, err := statPath(s.sessions)
	s.prepared = sessions.id
	return err
}

// ensureDir is ensureSubdir, but it also makes the folders above dir.
func (s *Store) ensureDir(dir string) error {
	err := s.ensureSubdir(dir)
	if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := s.ensureDir(filepath.Dir(dir)); err != nil {
		return err
	}
	return s.ensureSubdir(dir)
}

// ensureSubdir makes dir durable. It syncs the parent even if dir exists, since whoever made it may have died before doing so.
func (s *Store) ensureSubdir(dir string) error {
	err := s.opts.FS.Mkdir(dir)
	existed := errors.Is(err, fs.ErrExist)
	if err != nil && !existed {
		return err
	}
	// A parent that we may not read is not one that a Refold made dir in.
	if err := s.opts.FS.Sync(filepath.Dir(dir)); err != nil && (!existed || !errors.Is(err, fs.ErrPermission)) {
		return err
	}
	return nil
}
