package disk

import (
	"errors"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/disk/internal/journal"
)

// joinAfter is the commit since its last rest at which a log joins the journal. Joining and
// leaving cost four syncs, which the five commits of a single turn with a tool call do not repay.
const joinAfter = 6

// membership is a log's stay in a journal.
type membership struct {
	*journal.Member
	journal *liveJournal
}

// appendDurably adds a commit's entry, by way of the journal if the store is busy.
func (l *log) appendDurably(commit eventlog.Commit) error {
	frameSize := eventlog.FrameHeaderSize + len(commit.Payload)
	if l.member == nil {
		if err := l.joinIfBusy(frameSize); err != nil {
			return err
		}
	}
	// A member may sync an entry itself, and stay.
	if l.member == nil || !l.member.journal.Fits(frameSize) {
		return l.appendSynced(commit)
	}
	next, err := l.write(commit)
	if err != nil {
		return err
	}
	if next.startsSegment() {
		return l.confirm(next)
	}
	return l.commitToJournal(next)
}

// commitToJournal makes the entry that was just written durable.
func (l *log) commitToJournal(next end) error {
	j, freesSpace := l.member.journal, l.member.ShouldSync()
	if freesSpace {
		if err := l.wal.Sync(); err != nil {
			return err
		}
	}
	refusal := l.member.Commit(next.last.offset, l.frame, freesSpace)
	if refusal == nil {
		return l.confirm(next)
	}
	if !isRefusal(refusal) {
		return refusal
	}
	// The entry is confirmed before the log leaves, and is safe once the segment is synced.
	if err := l.wal.Sync(); err != nil {
		return err
	}
	if err := l.confirm(next); err != nil {
		return err
	}
	evictAllIfLost(j, refusal)
	return l.appendSynced(l.endRecord(leftSeal))
}

// isRefusal reports whether the journal did not take a record, as opposed to failing to store it.
func isRefusal(err error) bool {
	return errors.Is(err, journal.ErrNoRoom) || errors.Is(err, journal.ErrRetired) || errors.Is(err, journal.ErrLost)
}

// evictAllIfLost has idle members sync their segments at once if their records are gone.
func evictAllIfLost(j *liveJournal, err error) {
	if errors.Is(err, journal.ErrLost) {
		j.EvictAll()
	}
}

// joinIfBusy joins the store's journal, if there is one and this log and its next frame would gain by it.
func (l *log) joinIfBusy(frameSize int) error {
	l.commitsSinceRest++
	j := l.store.journalForCommit()
	if j == nil || l.commitsSinceRest < min(joinAfter, l.store.opts.JournalAfter) || !j.Fits(frameSize) {
		return nil
	}
	ticket := journal.NewTicket(journal.Stay{Session: l.session, Marker: l.end.last.index + 1})
	record := eventlog.Commit{First: l.end.head + 1, Payload: (&marker{journal: j.id, key: ticket.Key}).payload()}
	// A stay ends with its segment.
	markerSize := entrySize(eventlog.FrameHeaderSize + len(record.Payload))
	if l.tail.size+markerSize+entrySize(frameSize) >= int64(l.store.opts.SegmentSize) {
		return nil
	}
	// The journal learns of the log first, so that no open marker is unknown to its journal.
	member, err := j.Join(ticket, l.evict)
	if isRefusal(err) {
		evictAllIfLost(j, err)
		return nil
	}
	if err != nil {
		return err
	}
	l.member = &membership{member, j}
	return l.appendSynced(record)
}

// leaveJournal syncs the segment, and only then says so in it.
func (l *log) leaveJournal() error {
	if l.member == nil {
		return nil
	}
	if err := l.checkLeasedTail(); err != nil {
		return err
	}
	if err := l.wal.Sync(); err != nil {
		return err
	}
	return l.appendSynced(l.endRecord(leftSeal))
}

// evict is called by another log's writer, when this one is idle and the journal needs its space.
func (l *log) evict() {
	if !l.writeMu.TryLock() {
		return
	}
	defer l.writeMu.Unlock()
	// The log's own writer hears of a failure at its next call.
	_ = l.fail("sync the log", l.leaveJournal())
}

// endStayIfClosed tells the journal when the log's marker is durably closed.
func (l *log) endStayIfClosed() {
	if l.member != nil && l.end.marker == nil {
		l.member.Leave()
		l.member = nil
	}
}

// abandonJournal leaves the log's records in the journal for whoever mends the log, which retires the journal.
// A log that failed only by being fenced spares the others that. It syncs, as a power cut could yet undo the fence.
func (l *log) abandonJournal(cause error) {
	if l.member == nil {
		return
	}
	end := l.member.Abandon
	if _, lost := errors.AsType[*eventlog.LeaseLostError](cause); lost && l.wal != nil && l.isFenced() {
		if err := l.wal.Sync(); err == nil {
			end = l.member.Leave
		}
	}
	end()
	l.member = nil
}
