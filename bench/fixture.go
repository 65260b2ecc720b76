package bench

import (
	"context"
	"errors"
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
	const writers = 8
	stored := Stored{dir, make([]host.ID, sessions), events}
	err := runConcurrently(writers, func(first int) error {
		files := new(fixtureFS)
		e, err := diskEngine(dir, disk.Options{FS: files})
		if err != nil {
			return err
		}
		for i := first; i < sessions && err == nil; i += writers {
			stored.Sessions[i], err = writeSession(e, files, events, ending)
		}
		return errors.Join(err, e.Close())
	})
	// Whatever is measured next must not pay for writing all this back.
	return stored, errors.Join(err, exec.Command("sync", "-f", dir).Run())
}

func writeSession(e engine, files *fixtureFS, events int, ending Ending) (host.ID, error) {
	s, err := e.start()
	if err == nil {
		err = s.steerWhile(func() bool { return s.session.Summary().Seq < event.Seq(events) })
	}
	if err != nil {
		return host.ID{}, err
	}
	files.dead.Store(ending == Killed)
	defer files.dead.Store(false)
	err = s.session.Close(context.Background())
	if errors.Is(err, errKilled) {
		err = nil
	}
	return s.session.ID(), err
}

var errKilled = errors.New("the writer was killed")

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
		return errKilled
	}
	return w.WAL.Write(index, data)
}
