package disk

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"time"

	"github.com/gofrs/flock"

	"github.com/refold/refold/eventlog"
)

// lease is two OS locks, which any exit frees and no child process inherits.
// They are on directories, so there is no lock file to lose.
//
// The lock on the session's folder decides who writes. The one on wal/ only
// shows readers that someone does: a reader's probe of the first would make a
// writer fail, while its probe of the second makes a writer wait a moment.
type lease struct{ writer, beacon *flock.Flock }

func lockOn(dir string) *flock.Flock { return flock.New(dir, flock.SetFlag(os.O_RDONLY)) }

func (f folder) lease(ctx context.Context) (*lease, error) {
	l := &lease{lockOn(f.path), lockOn(f.walPath())}
	won, err := l.writer.TryLock()
	if err != nil {
		return nil, f.failure("lock the session", err)
	}
	if !won {
		return nil, &eventlog.InUseError{Session: f.session}
	}
	// The folder may have been deleted, and even made anew, since we opened it.
	locked, _ := l.writer.Stat()
	if current, _ := os.Stat(f.path); !os.SameFile(locked, current) {
		return nil, errors.Join(&eventlog.NotFoundError{Session: f.session}, l.release())
	}
	// A session that has lost its wal/ can still be leased, to be deleted.
	if _, err := l.beacon.TryLockContext(ctx, time.Millisecond); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, errors.Join(storage("lock the session", err), l.release())
	}
	return l, nil
}

func (l *lease) release() error {
	return storage("unlock the session", errors.Join(l.beacon.Unlock(), l.writer.Unlock()))
}

func (f folder) leased() (bool, error) {
	probe := lockOn(f.walPath())
	free, err := probe.TryRLock()
	if err != nil {
		return false, f.failure("look at the session's lock", err)
	}
	return !free, storage("unlock the session", probe.Unlock())
}
