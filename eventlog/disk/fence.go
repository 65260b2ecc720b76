package disk

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"path/filepath"
	"syscall"

	"github.com/refold/refold/eventlog/event"
)

// A session is fenced by moving its folder to fenced/. Its writer finds that out as it
// does any other move: the session's path no longer leads to the log that it has leased.

func (s *Store) fencedPath(session event.ID) string { return filepath.Join(s.fenced, session.String()) }

// Fence implements [eventlog.Fencer]. It does nothing to a session that does not exist.
func (s *Store) Fence(ctx context.Context, session event.ID) error {
	if err := cmp.Or(checkPlatform(), ctx.Err()); err != nil {
		return err
	}
	// The session may exist only as what a killed import left behind.
	s.sweepStaging()
	f := s.folder(session)
	if !f.isDeleted() {
		if err := s.moveBehindFence(f); err != nil && !f.isDeleted() {
			return storageError("fence a session", err)
		}
	}
	// Whoever moved the folder may have died before syncing that.
	return storageError("fence a session", s.syncFence())
}

// moveBehindFence gives up caches if it must, since on a full disk even a new name may need a block.
func (s *Store) moveBehindFence(f folder) error {
	move := func() error { return s.renameToFenced(f) }
	err := s.catalog.Withdraw(move)
	for _, freeSpace := range []func() error{func() error { return s.removeCaches(f) }, s.catalog.Discard} {
		if !isOutOfSpace(err) {
			break
		}
		err = errors.Join(freeSpace(), move())
	}
	return err
}

func (s *Store) renameToFenced(f folder) error {
	fsys, target := s.opts.FS, s.fencedPath(f.session)
	if err := fsys.Mkdir(s.fenced); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	err := fsys.Rename(f.path, target)
	if !errors.Is(err, fs.ErrExist) {
		return err
	}
	// An earlier session under this id was fenced, and never purged.
	if err := fsys.RemoveAll(target); err != nil {
		return err
	}
	return fsys.Rename(f.path, target)
}

func (s *Store) removeCaches(f folder) (err error) {
	for _, kind := range cacheKinds {
		err = errors.Join(err, s.opts.FS.RemoveAll(f.cachePath(kind)))
	}
	return err
}

// syncFence makes the new names durable before the loss of the old ones, so that no session is in neither place.
func (s *Store) syncFence() error {
	for _, dir := range []string{s.root, s.fenced, s.sessions} {
		if err := s.opts.FS.Sync(dir); err != nil && !isMissing(err) {
			return err
		}
	}
	return nil
}

// Fenced implements [eventlog.Fencer].
func (s *Store) Fenced(context.Context) ([]event.ID, error) {
	sessions, err := listFolders(s.fenced)
	return sessions, storageError("list fenced sessions", err)
}

// Purge implements [eventlog.Fencer]. The folder goes last, since it is what shows that there is something left to do.
func (s *Store) Purge(ctx context.Context, session event.ID) error {
	const op = "purge a session"
	if err := cmp.Or(checkPlatform(), ctx.Err()); err != nil {
		return err
	}
	path := s.fencedPath(session)
	if _, err := statPath(path); isMissing(err) {
		return nil
	}
	if err := s.catalog.Erase(session); err != nil {
		return storageError(op, err)
	}
	// A writer that has yet to notice the fence can add a file while the folder is being emptied.
	err := s.opts.FS.RemoveAll(path)
	for errors.Is(err, syscall.ENOTEMPTY) && ctx.Err() == nil {
		err = s.opts.FS.RemoveAll(path)
	}
	if err != nil {
		return storageError(op, err)
	}
	return storageError(op, s.opts.FS.Sync(s.fenced))
}

// isFenced reports whether the leased folder is in fenced/.
func (l *log) isFenced() bool { return l.lease.isAt(l.store.fencedPath(l.session)) }

func isOutOfSpace(err error) bool {
	return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT)
}
