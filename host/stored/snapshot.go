package stored

import (
	"bytes"
	"context"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/codec"
	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
)

// A snapshot is taken only after the log has grown by some multiple of the last
// one's size, which keeps the cost of all of them in proportion to the log.
const (
	idleSnapshotBytes = 16 << 10 // least growth, at rest and at close
	busySnapshotBytes = 1 << 20  // least growth, while commands flow

	// A snapshot's files compete with commits for the disk, so one that would follow the last within burstWindow needs more growth.
	burstSnapshotBytes            = 8 << 20
	burstWindow        event.Time = 1000
)

// snapshots tracks when a session's next snapshot is due, and the one that is being written.
type snapshots struct {
	grown    int        // bytes of log since the last snapshot
	size     int        // of the last snapshot, without its base
	baseSize int        // of the base that is stored
	takenAt  event.Time // when the last snapshot of a busy session was begun
	writing  chan snapshotResult
}

// snapshotResult is what a snapshot's writer hands back to the session.
type snapshotResult struct {
	size, baseSize int
	merged         []byte // the ledger's new base, if there is one
}

func (s *snapshots) dueWhenBusy(now event.Time) bool {
	least := busySnapshotBytes
	if now-s.takenAt < burstWindow {
		least = burstSnapshotBytes
	}
	return s.grown >= max(least, 4*s.size)
}

func (s *snapshots) dueWhenIdle() bool { return s.grown >= max(idleSnapshotBytes, s.size/4) }

// counting passes commits through, as growth of the log.
func (s *snapshots) counting(commits eventlog.Commits) eventlog.Commits {
	return func(yield func(eventlog.Commit, error) bool) {
		commits(func(commit eventlog.Commit, err error) bool {
			s.grown += len(commit.Payload)
			return yield(commit, err)
		})
	}
}

// withVersion marks a cached state or header with the version of the fold that made it.
// The ledger's cache needs no mark, since it is read only with a state that names it.
func withVersion(data []byte) []byte { return append([]byte{fold.CacheVersion}, data...) }

// versionedCache returns a cache without its mark, if this release's fold made it.
func versionedCache(ctx context.Context, log eventlog.Reader, kind eventlog.CacheKind) (eventlog.Cache, bool) {
	cache, found := log.Cache(ctx, kind)
	data, current := bytes.CutPrefix(cache.Data, []byte{fold.CacheVersion})
	return eventlog.Cache{At: cache.At, Data: data}, found && current
}

// restore returns the state in a log's snapshot, or nil if there is no usable one.
func restore(ctx context.Context, log eventlog.Reader, need ledgerNeed) *replay {
	cache, ok := versionedCache(ctx, log, eventlog.StateCache)
	if !ok {
		return nil
	}
	r := &replay{snapshots: snapshots{size: len(cache.Data)}}
	var base func() []byte
	if need == withLedger {
		base = func() []byte {
			ledger, _ := log.Cache(ctx, eventlog.LedgerCache)
			r.snapshots.baseSize = len(ledger.Data)
			return ledger.Data
		}
	}
	var err error
	r.state, err = fold.Restore(cache.Data, base)
	if err != nil || r.state.Header.Seq != cache.At {
		return nil
	}
	return r
}

// SnapshotIfBusy starts a snapshot if one is due for a session whose commands are flowing. It is written in the
// background, and later is then given a function that the writer's owner should call.
func (w *Writer) SnapshotIfBusy(now event.Time, later func(func())) {
	if w.snapshots.dueWhenBusy(now) {
		w.snapshots.takenAt = now
		w.startSnapshot(later)
	}
}

// SnapshotIfIdle is SnapshotIfBusy for a session at rest.
func (w *Writer) SnapshotIfIdle(later func(func())) {
	if w.snapshots.dueWhenIdle() {
		w.startSnapshot(later)
	}
}

// startSnapshot does nothing if a write is under way.
func (w *Writer) startSnapshot(later func(func())) {
	if w.snapshots.writing != nil {
		return
	}
	done, snapshot, baseSize := make(chan snapshotResult, 1), w.State.Snapshot(), w.snapshots.baseSize
	w.snapshots.writing, w.snapshots.grown = done, 0
	go func() {
		done <- w.writeSnapshot(snapshot, baseSize)
		later(func() {
			if w.snapshots.writing == done {
				w.awaitSnapshot()
			}
		})
	}()
}

func (w *Writer) awaitSnapshot() {
	if w.snapshots.writing == nil {
		return
	}
	written := <-w.snapshots.writing
	w.snapshots.writing, w.snapshots.size, w.snapshots.baseSize = nil, written.size, written.baseSize
	if written.merged != nil {
		w.State.Ledger.Rebase(written.merged)
	}
}

func (w *Writer) finishSnapshots() {
	w.awaitSnapshot()
	if w.snapshots.dueWhenIdle() {
		w.writeSnapshot(w.State.Snapshot(), w.snapshots.baseSize)
	} else if w.snapshots.size > 0 && w.snapshots.grown > 0 {
		w.putCache(eventlog.SummaryCache, &w.State.Header, withVersion(codec.Marshal(&w.State.Header)))
	}
}

// writeSnapshot may run beside the writer's other methods.
func (w *Writer) writeSnapshot(snapshot *fold.Snapshot, baseSize int) snapshotResult {
	result, header := snapshotResult{baseSize: baseSize}, snapshot.Header()
	merged := snapshot.Merge()
	if merged {
		result.merged = snapshot.Base()
	}
	data := snapshot.Encode()
	result.size = len(data)
	if base := snapshot.Base(); len(base) != baseSize {
		stored := w.putCache(eventlog.LedgerCache, header, base)
		if !stored {
			return result
		}
		result.baseSize = len(base)
	}
	w.putCache(eventlog.StateCache, header, withVersion(data))
	w.putCache(eventlog.SummaryCache, header, withVersion(codec.Marshal(header)))
	return result
}

func (w *Writer) putCache(kind eventlog.CacheKind, at *fold.Header, data []byte) bool {
	err := w.Log.PutCache(context.Background(), kind, eventlog.Cache{At: at.Seq, Data: data})
	if err != nil {
		w.source.Monitor.CacheFailed(at.Session, w.source.reportCorruption(err))
	}
	return err == nil
}
