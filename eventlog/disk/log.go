package disk

import (
	"context"
	"encoding/binary"
	"errors"
	"io/fs"
	"slices"
	"sync"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/disk/internal/catalog"
	"github.com/refold/refold/eventlog/event"
)

// log is a leased session. Only the holder of writeMu changes end, and so reads it without the reader's mutex.
type log struct {
	reader
	store      *Store
	lease      *lease
	catalogRow *catalog.Writer

	// writeMu guards the fields below. A caller uses a log from one goroutine at a
	// time, but the writer of another log may make this one leave the journal.
	writeMu   sync.Mutex
	wal       WAL      // nil while resting
	tail      tailFile // the segment that the next entry goes to
	frame     []byte   // reused between appends
	needsMend bool     // the tail is as some other writer left it
	failed    error    // once set, nothing more is written

	member           *membership // nil unless the log is in a journal
	commitsSinceRest int

	cacheMu       sync.Mutex // keeps Close from freeing the lease under PutCache
	closed        bool
	stopAnswering func() // nil unless the log handles requests
}

func (l *log) Append(_ context.Context, commit eventlog.Commit) error {
	l.writeMu.Lock()
	defer l.writeMu.Unlock()
	if l.failed != nil {
		return l.failed
	}
	if err := eventlog.CheckPosition(l.end.head, commit); err != nil {
		return err
	}
	if err := l.prepareToWrite(); err != nil {
		return err
	}
	l.tidyStore()
	if err := l.catalogRow.BeforeCommit(commit.Listing); err != nil {
		// Nothing is wrong with the segment, so the journal need not retire over this log.
		return l.fail("update the catalog", errors.Join(err, l.leaveJournal()))
	}
	if err := l.appendDurably(commit); err != nil {
		return l.fail("append to the log", err)
	}
	l.catalogRow.AfterCommit()
	if j := l.store.ownJournal.current.Load(); j != nil {
		j.EvictOne()
	}
	return nil
}

// tidyStore clears up after dead processes, as often as an append can afford to.
func (l *log) tidyStore() {
	switch {
	case l.commitsSinceRest == 0:
		l.store.tidyUnlessCrowded()
	case l.member == nil:
		l.store.sweepStagingUnlessCrowded()
	default:
		l.store.sweepStagingIfDue()
	}
}

// fail ends all writing if err is not nil, and returns the error that the caller should see.
func (l *log) fail(op string, err error) error {
	if err == nil {
		return nil
	}
	if l.failed == nil {
		l.failed = l.typedError(op, err)
		l.abandonJournal(err)
	}
	return l.failed
}

// prepareToWrite checks that the files are still this writer's, and mends what the last writer left.
func (l *log) prepareToWrite() error {
	check := l.checkLeasedTail
	if l.wal == nil {
		check = l.checkAllFiles
	}
	err := check()
	if err != nil {
		return l.fail("look at the log", err)
	}
	if l.needsMend {
		return l.fail("mend the end of the log", l.mend())
	}
	return nil
}

func (l *log) endRecord(kind seal) eventlog.Commit {
	return eventlog.Commit{First: l.end.head + 1, Payload: []byte(kind)}
}

// appendSynced adds one entry, and syncs the log's own segment.
func (l *log) appendSynced(commit eventlog.Commit) error {
	next, err := l.write(commit)
	if err != nil {
		return err
	}
	if !next.startsSegment() {
		if err := l.wal.Sync(); err != nil {
			return err
		}
	}
	return l.confirm(next)
}

// write adds one entry, and returns the end that the log has with it. The
// entry is synced only if it fills its segment. Readers do not see it yet.
func (l *log) write(commit eventlog.Commit) (end, error) {
	if err := l.openWAL(); err != nil {
		return end{}, err
	}
	at := place{segment: l.end.newestSegment(), offset: l.tail.size, index: l.end.last.index + 1}
	l.frame = l.framer.Append(l.frame[:0], at.index, commit)
	header, _ := eventlog.PeekFrame(l.frame)
	at.checksum = header.Checksum
	next := l.end
	next.advance(at, commit, at.offset+entrySize(len(l.frame)))

	if err := l.wal.Write(at.index, l.frame); err != nil {
		l.dropPartialEntry(next.size)
		return end{}, err
	}
	if next.size < int64(l.store.opts.SegmentSize) {
		return next, nil
	}
	// The wal synced the full segment and made the next. Its name must be
	// durable before anything is written to it.
	next.segments, next.marker = append(slices.Clip(next.segments), at.index+1), nil
	return next, l.store.opts.FS.Sync(l.lease.folder.walPath())
}

// entrySize returns the bytes that a frame takes in a segment, with its length.
func entrySize(frameSize int) int64 {
	var prefix [binary.MaxVarintLen64]byte
	return int64(binary.PutUvarint(prefix[:], uint64(frameSize)) + frameSize)
}

// dropPartialEntry gives back the space of a write that was cut short, as on a full
// disk. An entry that reached wholeSize stays, because a reader may have shown it.
// If this fails too, the next writer finds a torn tail.
func (l *log) dropPartialEntry(wholeSize int64) {
	path := l.lease.folder.segmentPath(l.end.newestSegment())
	if state, err := statPath(path); err == nil && state.size > l.tail.size && state.size < wholeSize {
		_ = l.store.opts.FS.Truncate(path, l.tail.size)
	}
}

// confirm shows readers a durable entry, if it is in the log that the session's path names now.
func (l *log) confirm(next end) error {
	if err := l.checkNamedTail(next.size); err != nil {
		return err
	}
	l.setEnd(next)
	if next.marker == nil {
		l.endStay()
	}
	l.tail.size = next.size
	if next.startsSegment() {
		return l.trackTail()
	}
	return nil
}

func (l *log) setEnd(e end) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.end = e
}

func (l *log) openWAL() error {
	if l.wal != nil {
		return nil
	}
	wal, err := l.store.opts.FS.OpenWAL(l.lease.folder.walPath(), l.store.opts.SegmentSize)
	if err != nil {
		return err
	}
	descriptors.held.Add(1)
	l.wal = wal
	return nil
}

// syncWAL syncs the last segment, unless closing the wal has.
func (l *log) syncWAL() error {
	if l.wal == nil {
		return nil
	}
	return l.wal.Sync()
}

// closeWAL syncs the last segment and frees its descriptor and its copy in memory.
func (l *log) closeWAL() error {
	if l.wal == nil {
		return nil
	}
	err := l.wal.Close()
	descriptors.held.Add(-1)
	l.wal, l.frame = nil, nil
	return err
}

// startSegment ends the last segment, which must be synced, and makes an empty one after it.
func (l *log) startSegment() error {
	fsys, e := l.store.opts.FS, l.end
	if err := fsys.WriteFile(l.lease.folder.segmentPath(e.last.index+1), nil); err != nil {
		return err
	}
	if err := fsys.Sync(l.lease.folder.walPath()); err != nil {
		return err
	}
	e.segments, e.marker = append(slices.Clip(e.segments), e.last.index+1), nil
	l.setEnd(e)
	return l.trackTail()
}

// removeSegment syncs each removal, or a power cut could undo them out of order and leave a gap.
func (l *log) removeSegment(segment uint64) error {
	if err := l.store.opts.FS.RemoveAll(l.lease.folder.segmentPath(segment)); err != nil {
		return err
	}
	return l.store.opts.FS.Sync(l.lease.folder.walPath())
}

func (l *log) Prune(ctx context.Context, floor event.Seq) error {
	l.writeMu.Lock()
	defer l.writeMu.Unlock()
	if l.failed != nil {
		return l.failed
	}
	// What stands in for the pruned events may be the last entry, so that must be durable.
	if err := l.prepareToWrite(); err != nil {
		return err
	}
	l.store.tidy()
	keep, err := l.placeOf(ctx, min(floor, l.end.head))
	if _, alreadyPruned := errors.AsType[*eventlog.TruncatedError](err); err != nil && !alreadyPruned {
		return err
	}
	for l.end.segments[0] < keep.segment {
		oldest := l.end.segments[0]
		l.setEnd(l.end.withoutOldestSegment())
		if err := l.removeSegment(oldest); err != nil {
			return l.fail("prune the log", err)
		}
	}
	return l.fail("prune the log", l.checkFolder())
}

// Rest implements [eventlog.Rester].
func (l *log) Rest() error {
	l.writeMu.Lock()
	defer l.writeMu.Unlock()
	l.commitsSinceRest = 0
	if err := l.leaveJournal(); err != nil {
		return l.fail("sync the log", err)
	}
	if err := l.closeWAL(); err != nil {
		return l.fail("close the log", err)
	}
	if l.failed != nil || l.needsMend {
		return nil
	}
	l.catalogRow.Rest()
	if !l.tailIsSlowToOpen() {
		return nil
	}
	if err := l.prepareToWrite(); err != nil {
		return err
	}
	return l.fail("start a segment", l.startSegment())
}

// tailIsSlowToOpen reports whether the next append would be faster in a new segment. Opening
// the wal reads all of the last segment, and looks at each other one, which costs about as much as reading 4 KiB.
func (l *log) tailIsSlowToOpen() bool {
	return l.tail.size > max(int64(l.store.opts.SegmentSize)/32, int64(len(l.end.segments))*4<<10)
}

// Abilities implements [eventlog.Log].
func (l *log) Abilities() eventlog.LogAbilities {
	return eventlog.LogAbilities{Answerer: l, Confirmer: l, Rester: l}
}

// Confirm implements [eventlog.Confirmer]. A log that was closed cleanly is left as it is.
func (l *log) Confirm(context.Context) error {
	l.writeMu.Lock()
	defer l.writeMu.Unlock()
	if l.failed != nil || !l.needsMend || l.end.sealed == closedSeal && !l.end.torn {
		return l.failed
	}
	return l.prepareToWrite()
}

func (l *log) Close() error {
	l.writeMu.Lock()
	defer l.writeMu.Unlock()
	l.cacheMu.Lock()
	defer l.cacheMu.Unlock()
	if l.closed {
		return nil
	}
	l.closed = true
	var err error
	if l.failed == nil && !l.needsMend && l.end.sealed != closedSeal {
		err = l.writeClosedSeal()
	}
	// After a failure, which has been reported, the wal may be in no state to close.
	if closeErr := l.closeWAL(); l.failed == nil {
		err = l.fail("close the log", closeErr)
	}
	l.catalogRow.Close(l.failed == nil)
	if l.stopAnswering != nil {
		l.stopAnswering()
	}
	err = errors.Join(err, l.lease.release())
	descriptors.free()
	l.store.ownJournal.logClosed()
	l.failed = storageError("append to the log", fs.ErrClosed)
	return err
}

func (l *log) writeClosedSeal() error {
	if err := l.prepareToWrite(); err != nil {
		return err
	}
	return l.fail("write the log's end record", l.sealAndCloseWAL(closedSeal))
}

// sealAndCloseWAL adds an end record, which the closing of the wal syncs. That closes any
// open marker, and so says that all before it is synced: a member's commits are synced first.
func (l *log) sealAndCloseWAL(kind seal) error {
	if l.member != nil && !l.end.endsWithMarker() {
		if err := l.syncWAL(); err != nil {
			return err
		}
	}
	next, err := l.write(l.endRecord(kind))
	if err != nil {
		return err
	}
	if err := l.closeWAL(); err != nil {
		return err
	}
	return l.confirm(next)
}
