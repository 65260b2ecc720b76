package disk

import (
	"errors"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/disk/internal/journal"
)

// joinAfter is the commit since its last rest at which a stored log joins the journal. Joining
// makes that commit wait for two more syncs, which the five commits of a single turn do not repay.
const joinAfter = 6

// membership is a log's stay in a journal.
type membership struct {
	*journal.Member
	journal *liveJournal
}

// appendDurably adds a commit's entry, by way of the journal if the store is busy.
func (l *log) appendDurably(commit eventlog.Commit) error {
	frameSize := eventlog.FrameHeaderSize + len(commit.Payload)
	l.commitsSinceRest++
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
	j := l.store.journalForCommit()
	if l.commitsSinceRest < min(joinAfter, l.store.opts.JournalAfter) {
		return nil
	}
	entrance, isWorthIt := l.entranceTo(j, frameSize)
	if !isWorthIt {
		return nil
	}
	// The journal learns of the log first, so that no open marker is unknown to its journal.
	if err := l.join(entrance); err != nil || l.member == nil {
		return err
	}
	return l.appendSynced(entrance.marker)
}

// entrance is what a log needs to join a journal at its present end.
type entrance struct {
	journal *liveJournal
	ticket  journal.Ticket
	marker  eventlog.Commit
}

// entranceTo reports whether j, which may be nil, would take the log's next frame.
func (l *log) entranceTo(j *liveJournal, frameSize int) (e entrance, isWorthIt bool) {
	if j == nil || !j.Fits(frameSize) {
		return entrance{}, false
	}
	ticket := journal.NewTicket(journal.Stay{Session: l.session, Marker: l.end.last.index + 1})
	record := eventlog.Commit{First: l.end.head + 1, Payload: (&marker{journal: j.id, key: ticket.Key}).payload()}
	// A stay ends with its segment.
	size := l.tail.size + entrySize(eventlog.FrameHeaderSize+len(record.Payload)) + entrySize(frameSize)
	return entrance{j, ticket, record}, size < int64(l.store.opts.SegmentSize)
}

// join makes the log a member, unless the journal refuses it.
func (l *log) join(e entrance) error {
	member, err := e.journal.Join(e.ticket, l.evict)
	if isRefusal(err) {
		evictAllIfLost(e.journal, err)
		return nil
	}
	if err == nil {
		l.member = &membership{member, e.journal}
	}
	return err
}

// leaveJournal ends a member's stay, and closes its wal.
func (l *log) leaveJournal() error {
	if l.member == nil {
		return nil
	}
	if err := l.checkLeasedTail(); err != nil {
		return err
	}
	return l.sealAndCloseWAL(leftSeal)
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

// endStay tells the journal that the log needs none of its records.
func (l *log) endStay() {
	if l.member != nil {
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
	if _, lost := errors.AsType[*eventlog.LeaseLostError](cause); lost && l.isFenced() {
		if err := l.syncWAL(); err == nil {
			end = l.member.Leave
		}
	}
	end()
	l.member = nil
}
