package disk

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/event"
)

// log is a leased session. Only its writer changes end, so the writer reads it without the mutex.
type log struct {
	reader
	store *Store
	lease *lease

	wal    WAL    // nil while resting
	frame  []byte // reused between appends
	unsure bool   // the tail is as some other process left it
	failed error  // once set, nothing more is written
}

func (l *log) Append(_ context.Context, commit eventlog.Commit) error {
	if l.failed != nil {
		return l.failed
	}
	if err := eventlog.CheckPosition(l.end.head, commit); err != nil {
		return err
	}
	if l.unsure {
		if l.failed = storage("mend the end of the log", l.mend()); l.failed != nil {
			return l.failed
		}
	}
	l.failed = storage("append to the log", l.write(commit, true))
	return l.failed
}

func (l *log) seal(kind seal) eventlog.Commit {
	return eventlog.Commit{First: l.end.head + 1, Payload: []byte(kind)}
}

// write adds one entry. Readers learn of it only after it is synced, if it is to be.
func (l *log) write(commit eventlog.Commit, sync bool) (err error) {
	opts := &l.store.opts
	if l.wal == nil {
		wal, err := opts.FS.OpenWAL(l.walPath(), opts.SegmentSize)
		if err != nil {
			return err
		}
		l.wal = wal
	}
	e := end{segments: l.end.segments, head: commit.Last()}
	e.last = place{segment: e.segments[len(e.segments)-1], index: l.end.last.index + 1}
	if e.last.segment == l.end.last.segment {
		e.last.offset = l.end.size
	}
	l.frame = l.framer.Append(l.frame[:0], e.last.index, commit)
	header, _ := eventlog.PeekFrame(l.frame)
	var prefix [binary.MaxVarintLen64]byte
	e.last.checksum = header.Checksum
	e.size = e.last.offset + int64(binary.PutUvarint(prefix[:], uint64(len(l.frame)))+len(l.frame))
	if commit.Count == 0 {
		e.sealed = seal(commit.Payload)
	}

	if err := l.wal.Write(e.last.index, l.frame); err != nil {
		return err
	}
	switch {
	case e.size >= int64(opts.SegmentSize):
		// The wal synced the full segment and made the next. Its name must be
		// durable before anything is written to it.
		e.segments = append(slices.Clip(e.segments), e.last.index+1)
		err = opts.FS.Sync(l.walPath())
	case sync:
		err = l.wal.Sync()
	}
	if err == nil {
		l.setEnd(e)
	}
	return err
}

func (l *log) setEnd(e end) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.end = e
}

// mend makes the log on disk end exactly where it was read to end. Each step
// can be cut by another crash and done again.
func (l *log) mend() error {
	fsys, e := l.store.opts.FS, l.end
	tail, newest := l.segmentPath(e.last.segment), e.segments[len(e.segments)-1]
	data, err := readFile(nil, tail, e.last.offset, toEnd)
	if err != nil {
		return err
	}
	kept, torn := data[:e.size-e.last.offset], data[e.size-e.last.offset:]
	if newest != e.last.segment {
		more, err := readFile(nil, l.segmentPath(newest), 0, toEnd)
		if err != nil {
			return err
		}
		torn = append(torn, more...)
	}
	if e.torn {
		if err := l.cutTornTail(torn, newest); err != nil {
			return err
		}
		newest = e.last.segment
	}
	// After a failed fsync the last entry may be in the page cache only, and
	// marked clean there. Only writing it again gets it to the disk.
	if err := fsys.WriteAt(tail, e.last.offset, kept); err != nil {
		return err
	}
	if err := fsys.Sync(tail); err != nil {
		return err
	}
	e.segments, e.torn = l.extent().segments, false
	if newest != e.last.segment || e.size >= int64(l.store.opts.SegmentSize) {
		e.segments = append(slices.Clip(e.segments), e.last.index+1)
		if err := fsys.WriteFile(l.segmentPath(e.last.index+1), nil); err != nil {
			return err
		}
	}
	// The last writer may have died before it synced the newest segment's name, or the folder's.
	for _, dir := range []string{l.walPath(), l.store.sessions} {
		if err := fsys.Sync(dir); err != nil {
			return err
		}
	}
	l.setEnd(e)
	l.unsure = false
	return nil
}

// cutTornTail moves the bytes after the last intact entry into a file of their own.
func (l *log) cutTornTail(torn []byte, newest uint64) error {
	opts, last := &l.store.opts, l.end.last
	aside := filepath.Join(l.path, fmt.Sprintf("torn-%d-%08x", last.index+1, l.framer.Sum(torn)))
	if err := opts.FS.WriteFile(aside, torn); err != nil {
		return err
	}
	if err := errors.Join(opts.FS.Sync(aside), opts.FS.Sync(l.path)); err != nil {
		return err
	}
	if newest != last.segment {
		if err := l.removeSegment(newest); err != nil {
			return err
		}
	}
	if err := opts.FS.Truncate(l.segmentPath(last.segment), l.end.size); err != nil {
		return err
	}
	opts.Logger.Warn("set aside the torn tail of a log", "session", l.session, "bytes", len(torn), "file", aside)
	if opts.OnTornTail != nil {
		opts.OnTornTail()
	}
	return nil
}

// removeSegment syncs each removal, or a power cut could undo them out of order and leave a gap.
func (l *log) removeSegment(segment uint64) error {
	if err := l.store.opts.FS.RemoveAll(l.segmentPath(segment)); err != nil {
		return err
	}
	return l.store.opts.FS.Sync(l.walPath())
}

func (l *log) Prune(ctx context.Context, floor event.Seq) error {
	if l.failed != nil {
		return l.failed
	}
	// What stands in for the pruned events may be the last entry, so that must be durable.
	if l.unsure {
		if l.failed = storage("mend the end of the log", l.mend()); l.failed != nil {
			return l.failed
		}
	}
	var keep uint64
	err := l.walk(ctx, min(floor, l.end.head), func(segment uint64, _ eventlog.Frame) bool {
		keep = segment
		return false
	})
	if _, already := errors.AsType[*eventlog.TruncatedError](err); err != nil && !already {
		return err
	}
	for l.end.segments[0] < keep {
		e := l.end
		oldest := e.segments[0]
		e.segments = e.segments[1:]
		l.setEnd(e)
		if l.failed = storage("prune the log", l.removeSegment(oldest)); l.failed != nil {
			return l.failed
		}
	}
	return nil
}

func (l *log) Rest() error {
	if l.wal == nil {
		return nil
	}
	err := storage("close the log", l.wal.Close())
	l.wal, l.frame = nil, nil
	if l.failed == nil {
		l.failed = err
	}
	return err
}

func (l *log) Close() error {
	var err error
	if l.failed == nil && !l.unsure && l.end.sealed != closedSeal {
		err = storage("write the log's end record", l.write(l.seal(closedSeal), false))
	}
	err = errors.Join(err, l.Rest(), l.lease.release())
	l.failed = storage("append to the log", fs.ErrClosed)
	return err
}
