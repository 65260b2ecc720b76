package postgres

import (
	"context"
	"errors"
	"sync"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/event"
)

var errFenced = errors.New("it was erased, another host has taken it, or the database has lost its latest commits")

// log is a leased log.
//
// Its writes do not end with the caller's context, since that would leave their outcome
// unknown. They go on until the database answers or the heartbeat ends.
type log struct {
	*reader
	heartbeat *heartbeat
	epoch     uuid.UUID

	// Only the goroutine that writes uses these, so they need no lock.
	listing      listingColumns // what the log's row holds, once the append under way is stored
	appendFailed error

	mu        sync.Mutex
	leaseLost error // a *LeaseLostError, once the lease is lost
	isClosed  bool
	onLost    []func(error)
}

// newLog returns a log under a new epoch, which the database does not know yet. The caller has joined h.
func (h *heartbeat) newLog(session event.ID, id uuid.UUID) *log {
	l := &log{reader: h.store.newReader(session, id, 0), heartbeat: h, epoch: uuid.New()}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.users++
	h.logs[l.epoch] = l
	return l
}

// takeLease reports whether it got the lease, which it does not if the log's epoch has changed.
func (l *log) takeLease(seenEpoch uuid.UUID) (bool, error) {
	type leasedRow struct {
		head    event.Seq
		listing listingColumns
	}
	scan := func(row pgx.CollectableRow) (r leasedRow, err error) {
		err = row.Scan(append([]any{&r.head}, r.listing.targets()...)...)
		return r, err
	}
	rows, err := queryAll(l.heartbeat.alive, l.store.writes, "lease the session", scan,
		`SELECT head, `+listingColumnNames+` FROM refold.lease_log($1, $2, $3, $4)`, l.id, seenEpoch, l.epoch, l.heartbeat.id)
	if err != nil || len(rows) == 0 {
		return false, l.blameLostLease(err)
	}
	l.head.Store(uint64(rows[0].head))
	l.listing = rows[0].listing
	return true, nil
}

// checkWritable returns why nothing may be written, or nil.
func (l *log) checkWritable() error {
	endCause := l.heartbeat.endIfOverdue()
	if endCause != nil {
		return l.loseLease(endCause)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.isClosed {
		return ErrClosed
	}
	return l.leaseLost
}

// blameLostLease returns a lost lease in place of err if the heartbeat has ended, since that cuts writes short.
func (l *log) blameLostLease(err error) error {
	if err == nil {
		return nil
	}
	endCause := l.heartbeat.endIfOverdue()
	if endCause != nil {
		return l.loseLease(endCause)
	}
	return err
}

// loseLease records the first reason why the lease is gone, and returns it as an error.
func (l *log) loseLease(reason error) error {
	l.mu.Lock()
	if l.leaseLost == nil {
		l.leaseLost = &eventlog.LeaseLostError{Session: l.session, Reason: reason.Error()}
	}
	lost, callbacks := l.leaseLost, l.onLost
	l.onLost = nil
	l.mu.Unlock()
	for _, callback := range callbacks {
		callback(lost)
	}
	return lost
}

// CheckLease implements [eventlog.Expiring].
func (l *log) CheckLease(ctx context.Context) error {
	if err := l.heartbeat.awaitCertainty(ctx); err != nil {
		return err
	}
	return l.checkWritable()
}

// OnLeaseLost implements [eventlog.Expiring].
func (l *log) OnLeaseLost(callback func(error)) {
	l.mu.Lock()
	if l.isClosed {
		l.mu.Unlock()
		return
	}
	l.onLost = append(l.onLost, callback)
	l.mu.Unlock()
	if err := l.checkWritable(); err != nil {
		_ = l.loseLease(err)
	}
}

// Append implements [eventlog.Log].
func (l *log) Append(_ context.Context, commit eventlog.Commit) error {
	if l.appendFailed != nil {
		return l.appendFailed
	}
	if err := l.checkWritable(); err != nil {
		return err
	}
	if err := eventlog.CheckPosition(l.Head(), commit); err != nil {
		return err
	}
	pending := &pendingAppend{log: l, commit: commit}
	if commit.Listing != nil {
		listing := columnsOf(commit.Listing)
		pending.changesIndexedColumns = listing.indexed() != l.listing.indexed()
		l.listing = listing
	}
	stored, err := l.heartbeat.append(pending)
	l.appendFailed = l.fencedWriteError(stored, err)
	if l.appendFailed == nil {
		l.head.Store(uint64(commit.Last()))
	}
	return l.appendFailed
}

// appendFrame adds a commit's frame to dst. A frame's index is the position of its first event, since rows need no other number.
func (l *log) appendFrame(dst []byte, commit eventlog.Commit) []byte {
	return l.framer.Append(dst, uint64(commit.First), commit)
}

func (l *log) frameOf(commit eventlog.Commit) []byte {
	return l.appendFrame(make([]byte, 0, frameSize(commit)), commit)
}

func frameSize(commit eventlog.Commit) int { return eventlog.FrameHeaderSize + len(commit.Payload) }

// fencedWriteError returns the error of a write that names the epoch, or nil if the write was stored.
func (l *log) fencedWriteError(passedFence bool, err error) error {
	if err == nil && !passedFence {
		return l.loseLease(errFenced)
	}
	return l.blameLostLease(err)
}

// fencedWrite calls an SQL function whose first arguments are the log's id and epoch, and whose result says whether they passed its fence.
func (l *log) fencedWrite(op, sql string, args ...any) error {
	if err := l.checkWritable(); err != nil {
		return err
	}
	return l.fencedWriteError(queryValue[bool](l.heartbeat.alive, l.store.writes, op, sql, append([]any{l.id, l.epoch}, args...)...))
}

// Prune implements [eventlog.Log].
func (l *log) Prune(_ context.Context, floor event.Seq) error {
	return l.fencedWrite("prune the log", `SELECT refold.prune_log($1, $2, $3)`, int64(min(floor, l.Head())))
}

// PutCache implements [eventlog.Log].
func (l *log) PutCache(_ context.Context, kind eventlog.CacheKind, cache eventlog.Cache) error {
	return l.fencedWrite("store a cache", `SELECT refold.put_cache($1, $2, $3, $4, $5, coalesce($6::bytea, ''))`,
		string(kind), int64(cache.At), l.cacheChecksum(kind, cache), cache.Data)
}

// erase deletes the log and closes it.
func (l *log) erase() error {
	if err := l.fencedWrite("delete the session", `SELECT refold.erase_log($1, $2)`); err != nil {
		l.closeAfterFailure()
		return err
	}
	l.closeUnleased()
	return nil
}

// Abilities implements [eventlog.Log].
func (l *log) Abilities() eventlog.LogAbilities {
	return eventlog.LogAbilities{Answerer: l, Expiring: l}
}

// Close implements [eventlog.Log].
func (l *log) Close() error {
	wasOpen := l.markClosed()
	if !wasOpen {
		return nil
	}
	defer l.leaveHeartbeat()
	return l.releaseLease()
}

// closeAfterFailure closes a log after a failure. It drops the close's own error, since the caller reports that failure.
func (l *log) closeAfterFailure() { _ = l.Close() }

// closeUnleased closes a log that is known to have no lease in the database.
func (l *log) closeUnleased() {
	wasOpen := l.markClosed()
	if wasOpen {
		l.leaveHeartbeat()
	}
}

// markClosed marks the log as closed, and reports whether it was open.
func (l *log) markClosed() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	wasOpen := !l.isClosed
	l.isClosed = true
	l.onLost = nil
	return wasOpen
}

func (l *log) leaveHeartbeat() {
	h := l.heartbeat
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.logs, l.epoch)
	if h.answerers[l.id].log == l {
		delete(h.answerers, l.id)
	}
	h.users--
}

// releaseLease frees the lease in the database, or has that done later. A lease whose heartbeat has ended is free already.
func (l *log) releaseLease() error {
	h := l.heartbeat
	endCause := h.endIfOverdue()
	if endCause != nil {
		return nil
	}
	err := l.store.writes.exec(h.alive, "free the session's lease", `SELECT refold.release_lease($1, $2)`, l.id, l.epoch)
	endCause = h.endIfOverdue()
	if err == nil || endCause != nil {
		return nil
	}
	h.releaseLater(l)
	return err
}
