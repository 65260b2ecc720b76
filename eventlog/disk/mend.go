package disk

import (
	"errors"
	"fmt"
	"path/filepath"
)

// mend makes the log on disk end exactly where it was read to end, and makes all of
// it durable. Each step can be cut by another crash and done again.
func (l *log) mend() error {
	fsys, leased, e := l.store.opts.FS, l.lease.leased, l.end
	lastPath := leased.segmentPath(e.last.segment)
	data, err := readFile(nil, lastPath, e.last.offset, toEnd)
	if err != nil {
		return err
	}
	if int64(len(data)) < e.size-e.last.offset {
		return l.leaseLost("its log " + l.segmentPath(e.last.segment) + " was cut short")
	}
	kept, torn := data[:e.size-e.last.offset], data[e.size-e.last.offset:]
	if e.torn {
		if err := l.cutTornTail(torn); err != nil {
			return err
		}
	}
	// After a failed fsync the last entry may be in the page cache only, and
	// marked clean there. Only writing it again gets it to the disk.
	if err := fsys.WriteAt(lastPath, e.last.offset, kept); err != nil {
		return err
	}
	// The last writer may have died before it synced the newest segment's name, or the folder's.
	for _, path := range []string{lastPath, leased.walPath(), l.store.sessions} {
		if err := fsys.Sync(path); err != nil {
			return err
		}
	}
	l.needsMend = false
	if !l.end.startsSegment() && e.size >= int64(l.store.opts.SegmentSize) {
		return l.startSegment()
	}
	return l.trackTail()
}

// cutTornTail moves the bytes after the last intact entry into a file of their own.
// torn is those that share a segment with that entry.
func (l *log) cutTornTail(torn []byte) error {
	opts, leased, e := &l.store.opts, l.lease.leased, l.end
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
	if e.startsSegment() {
		if err := l.removeSegment(e.newestSegment()); err != nil {
			return err
		}
	}
	if err := opts.FS.Truncate(leased.segmentPath(e.last.segment), e.size); err != nil {
		return err
	}
	e = l.extent()
	e.torn = false
	l.setEnd(e)
	opts.Logger.Warn("set aside the torn tail of a log", "session", l.session, "bytes", len(torn), "file", filepath.Join(l.path, name))
	if opts.OnTornTail != nil {
		opts.OnTornTail()
	}
	return nil
}
