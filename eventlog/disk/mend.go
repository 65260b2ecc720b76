package disk

import (
	"errors"
	"fmt"
	"path/filepath"
)

// mend makes the log on disk end exactly where it was read to end, and makes all of
// it durable. Each step can be cut by another crash and done again.
func (l *log) mend() error {
	s, leased, e := l.store, l.lease.folder, l.end
	// After a failed fsync, unsynced entries may be in the page cache only, and marked clean there.
	// Only writing them again gets them to the disk. That also fills the holes that a power cut left.
	unsyncedFrom := e.last.offset
	if e.marker != nil {
		unsyncedFrom = e.marker.offset
	}
	data, err := l.readSegment(nil, e.last.segment, unsyncedFrom, toEnd)
	if err != nil {
		return err
	}
	if int64(len(data)) < e.size-unsyncedFrom {
		return l.leaseLost("its log " + l.segmentPath(e.last.segment) + " was cut short")
	}
	kept, torn := data[:e.size-unsyncedFrom], data[e.size-unsyncedFrom:]
	if e.journalMissing {
		if err := l.removeCachesPastEnd(); err != nil {
			return err
		}
	}
	if e.torn {
		if err := l.cutTornTail(torn); err != nil {
			return err
		}
	}
	lastPath := leased.segmentPath(e.last.segment)
	if err := s.opts.FS.WriteAt(lastPath, unsyncedFrom, kept); err != nil {
		return err
	}
	// The last writer may have died before it synced the newest segment's name, or the folder's.
	if err := s.syncTogether(s.syncOf(lastPath), s.syncOf(leased.walPath()), s.syncOf(s.sessions)); err != nil {
		return err
	}
	e = l.end
	e.filled, e.journalMissing = nil, false
	l.setEnd(e)
	l.needsMend = false
	if !e.startsSegment() && e.size >= int64(l.store.opts.SegmentSize) {
		return l.startSegment()
	}
	if err := l.trackTail(); err != nil || e.marker == nil {
		return err
	}
	return l.appendSynced(l.endRecord(leftSeal))
}

// cutTornTail moves the bytes after the last intact entry into a file of their own.
// torn is those that share a segment with that entry.
func (l *log) cutTornTail(torn []byte) error {
	opts, leased, e := &l.store.opts, l.lease.folder, l.end
	if e.startsSegment() {
		more, err := readFile(nil, leased.segmentPath(e.newestSegment()), 0, toEnd)
		if err != nil {
			return err
		}
		torn = append(torn, more...)
	}
	name := fmt.Sprintf("torn-%d-%08x", e.last.index+1, l.framer.Sum(torn))
	aside := filepath.Join(leased.path, name)
	if err := opts.FS.WriteFile(aside, torn); err != nil {
		return errors.Join(err, opts.FS.RemoveAll(aside))
	}
	if err := errors.Join(opts.FS.Sync(aside), opts.FS.Sync(leased.path)); err != nil {
		return err
	}
	if err := l.truncateToEnd(); err != nil {
		return err
	}
	opts.Logger.Warn("set aside the torn tail of a log", "session", l.session, "bytes", len(torn), "file", filepath.Join(l.path, name))
	if opts.OnTornTail != nil {
		opts.OnTornTail()
	}
	return nil
}

// truncateToEnd removes all that follows the last intact entry.
func (l *log) truncateToEnd() error {
	fsys, leased, e := l.store.opts.FS, l.lease.folder, l.end
	switch newest := e.newestSegment(); newest {
	case e.last.segment:
	case e.last.index + 1:
		// The segment is emptied and kept, since it closes any marker in the one before.
		if err := fsys.Truncate(leased.segmentPath(newest), 0); err != nil {
			return err
		}
		if err := fsys.Sync(leased.segmentPath(newest)); err != nil {
			return err
		}
	default:
		// The segment is named as if the torn entry were whole.
		if err := l.removeSegment(newest); err != nil {
			return err
		}
		e = l.extent()
	}
	if err := fsys.Truncate(leased.segmentPath(e.last.segment), e.size); err != nil {
		return err
	}
	e.torn = false
	l.setEnd(e)
	return nil
}
