package disk

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/refold/refold/eventlog"
)

// lease is the right to write a session: an exclusive lock on its folder, so there is no lock file to lose.
//
// Whoever only looks at a lease, or tidies up after a dead writer, takes a
// shared lock for a moment. That makes a new writer wait, and never makes it fail.
type lease struct {
	*lock

	// folder is the locked folder, and every change goes through its path. Where the system
	// offers one, that path goes by the lock's descriptor. It then follows the folder
	// when that is moved, and can reach neither a replacement nor a deleted folder.
	folder folder
}

const leaseRetryInterval = time.Millisecond

func (f folder) acquireLease(ctx context.Context) (*lease, error) {
	for {
		l, err := f.tryLease(exclusive)
		if !errors.Is(err, errLocked) {
			return l, err
		}
		owned, err := f.isLeased()
		if err != nil {
			return nil, err
		}
		if owned {
			return nil, &eventlog.InUseError{Session: f.session}
		}
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-time.After(leaseRetryInterval):
		}
	}
}

// tryLease returns errLocked if another lock is in the way.
func (f folder) tryLease(mode lockMode) (*lease, error) {
	held, err := lockPath(f.path, mode)
	switch {
	case errors.Is(err, errLocked):
		return nil, errLocked
	case errors.Is(err, fs.ErrNotExist):
		return nil, &eventlog.NotFoundError{Session: f.session}
	case err != nil:
		return nil, storageError("lock the session", err)
	}
	descriptors.held.Add(1)
	l := &lease{lock: held, folder: f}
	if byDescriptor := "/proc/self/fd/" + strconv.Itoa(int(held.file.Fd())); held.isAt(byDescriptor) {
		l.folder.path = byDescriptor
	}
	return l, nil
}

func (l *lease) release() error {
	descriptors.held.Add(-1)
	return storageError("unlock the session", l.lock.release())
}

// nameFolder makes an error from the leased folder show the path that a person knows it by.
func (l *lease) nameFolder(err error, path string) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		pathErr.Path = strings.Replace(pathErr.Path, l.folder.path, path, 1)
	}
	return err
}

func (f folder) isLeased() (bool, error) {
	owned, err := hasOwner(f.path)
	if errors.Is(err, fs.ErrNotExist) {
		return false, &eventlog.NotFoundError{Session: f.session}
	}
	return owned, storageError("look at the session's lock", err)
}

// leaseFor takes a session's lease in the name of this store.
func (s *Store) leaseFor(ctx context.Context, f folder) (*lease, error) {
	l, err := f.acquireLease(ctx)
	if err != nil {
		return nil, err
	}
	if err := signLease(l.file, s.writer); err != nil {
		s.opts.Logger.Warn("other hosts cannot reach a session, since its lease could not be signed", "session", f.session, "error", err)
	}
	return l, nil
}

// writer returns who holds the lease, without getting in its way.
func (f folder) writer() (writerID, error) {
	dir, err := openFile(f.path, os.O_RDONLY)
	if err != nil {
		return noWriter, err
	}
	defer dir.Close()
	free, err := tryLock(dir, shared)
	switch {
	case err != nil:
		return noWriter, err
	case free:
		return noWriter, unlock(dir)
	}
	return leaseSigner(dir), nil
}
