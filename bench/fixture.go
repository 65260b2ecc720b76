package bench

import (
	"context"
	"errors"
	"io/fs"
	"os/exec"
	"sync/atomic"

	"github.com/refold/refold/eventlog/disk"
	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
)

// EventsIn100KB is how many events make a log of just over 100 KB.
const EventsIn100KB = 660

// Stored is a data directory that the engine has filled, one commit for each command.
type Stored struct {
	Dir      string
	Sessions []host.ID
	Events   int // at least, in each session
}

// Ending is how the host that wrote a session left it.
type Ending bool

// The endings.
const (
	Closed Ending = false
	Killed Ending = true // in the middle of a turn, with no end record and no last snapshot
)

// Fill stores sessions of at least that many events in dir.
func Fill(dir string, sessions, events int, ending Ending) (Stored, error) {
	stored, files := Stored{Dir: dir, Events: events}, new(fixtureFS)
	e, err := diskEngine(dir, disk.Options{FS: files})
	if err != nil {
		return stored, err
	}
	for range sessions {
		s, err := e.start()
		if err == nil {
			err = s.converse(func() bool { return s.session.Summary().Seq < event.Seq(events) })
		}
		if err != nil {
			return stored, errors.Join(err, e.Close())
		}
		files.dead.Store(ending == Killed)
		if err := s.session.Close(context.Background()); err != nil && ending == Closed {
			return stored, errors.Join(err, e.Close())
		}
		files.dead.Store(false)
		stored.Sessions = append(stored.Sessions, s.session.ID())
	}
	// Whatever is measured next must not pay for writing all this back.
	return stored, errors.Join(e.Close(), exec.Command("sync", "-f", dir).Run())
}

// fixtureFS writes the same bytes as the real one, and skips the syncs that
// would make a million events take a minute. Nothing that is timed uses it.
type fixtureFS struct {
	disk.OS
	dead atomic.Bool // appends fail, so a closing session leaves what a kill would
}

func (*fixtureFS) Sync(string) error { return nil }

func (f *fixtureFS) OpenWAL(dir string, segmentSize int) (disk.WAL, error) {
	wal, err := f.OS.OpenWAL(dir, segmentSize)
	return fixtureWAL{wal, &f.dead}, err
}

type fixtureWAL struct {
	disk.WAL
	dead *atomic.Bool
}

func (fixtureWAL) Sync() error { return nil }

func (w fixtureWAL) Write(index uint64, data []byte) error {
	if w.dead.Load() {
		return fs.ErrClosed
	}
	return w.WAL.Write(index, data)
}
