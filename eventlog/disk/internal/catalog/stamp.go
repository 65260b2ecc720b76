package catalog

import (
	"errors"
	"io/fs"
	"math/rand/v2"
	"os"
	"time"

	"github.com/refold/refold/eventlog/event"
)

// stamp sums up the size and modification time of a file or a folder, so that a change to it shows. It is never zero.
type stamp uint64

// missingStamp is the stamp of what does not exist.
const missingStamp stamp = 1

// clockTick is longer than the tick of the clock by which a file system dates changes.
// A second change within one tick leaves a folder with the same modification time.
const clockTick = 20 * time.Millisecond

func stampOf(info fs.FileInfo) stamp {
	const spread = 0x9E3779B97F4A7C15 // keeps a change of size from cancelling a change of time
	return max(missingStamp+1, stamp(uint64(info.ModTime().UnixNano())^uint64(info.Size())*spread))
}

// uniqueStamp returns a stamp that no folder has had.
func uniqueStamp() stamp { return max(missingStamp+1, stamp(rand.Uint64())) }

// folderStamp is the stamp of the sessions folder at one moment.
type folderStamp struct {
	stamp
	// settled says that any later change is sure to give the folder another stamp.
	settled bool
}

func stampFolder(path string) (folderStamp, error) {
	info, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return folderStamp{missingStamp, true}, nil
	}
	if err != nil {
		return folderStamp{}, err
	}
	return folderStamp{stampOf(info), time.Since(info.ModTime()).Abs() > clockTick}, nil
}

// restampFolder gives a folder a modification time that lies between two ticks of the
// file system's clock, so that even a change within the same tick will show.
func restampFolder(path string) (stamp, error) {
	// If this is refused, the periodic listing of the folder still finds such a change.
	_ = os.Chtimes(path, time.Time{}, time.Now().Add(-rand.N(time.Millisecond)))
	current, err := stampFolder(path)
	return current.stamp, err
}

// tail identifies the end of a log without reading it. Any commit, and any replacement, changes it.
type tail struct {
	segment uint64
	stamp   stamp
}

// tailOf returns the present tail of a session's log.
func (c *Catalog) tailOf(session event.ID) (tail, error) {
	segment, err := c.sessions.NewestSegment(session)
	if err != nil {
		return tail{}, err
	}
	info, err := os.Stat(c.sessions.SegmentPath(session, segment))
	if err != nil {
		return tail{}, err
	}
	return tail{segment, stampOf(info)}, nil
}

// stillEndsAt reports whether a session's log has the tail that a closed row recorded.
func (c *Catalog) stillEndsAt(session event.ID, recorded tail) bool {
	info, err := os.Stat(c.sessions.SegmentPath(session, recorded.segment))
	return err == nil && stampOf(info) == recorded.stamp
}

func (c *Catalog) isMissing(session event.ID) bool {
	_, err := os.Lstat(c.folderOf(session))
	return errors.Is(err, fs.ErrNotExist)
}
