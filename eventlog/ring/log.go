package ring

import (
	"bytes"
	"context"
	"slices"
	"sort"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/event"
)

// entryOverhead is an entry's share of its log's slice, spare capacity included.
const entryOverhead = 160

type entry struct{ eventlog.Commit }

func newEntry(c eventlog.Commit) entry {
	c.Payload = bytes.Clone(c.Payload)
	c.Origin = eventlog.Origin{}
	c.Listing = nil
	return entry{Commit: c}
}

func (e *entry) cost() int64 { return int64(cap(e.Payload)) + entryOverhead }

// log is one session's commits. Its store's mutex guards it.
type log struct {
	store   *Store
	session event.ID

	entries        []entry
	head           event.Seq
	evictableCount int   // leading entries that may be evicted
	evictableBytes int64 // their cost
	droppedCount   int   // entries cut from the front of the slice's array
	liveBytes      int64 // the memory of the writer's own state, as Hold last stated it
	heapIndex      int   // in store.evictionOrder, or -1
	closed         bool
}

func (l *log) push(e entry) {
	l.store.usedBytes += e.cost()
	l.entries = append(l.entries, e)
	l.head = e.Last()
}

// release makes the commits that end before from evictable.
func (l *log) release(from event.Seq) {
	for ; l.evictableCount < len(l.entries) && l.entries[l.evictableCount].Last() < from; l.evictableCount++ {
		cost := l.entries[l.evictableCount].cost()
		l.evictableBytes += cost
		l.store.evictableBytes += cost
	}
	l.store.updateEvictionOrder(l)
}

func (l *log) dropOldest() {
	cost := l.entries[0].cost()
	l.store.usedBytes -= cost
	l.store.evictableBytes -= cost
	l.evictableBytes -= cost
	l.entries[0] = entry{}
	l.entries = l.entries[1:]
	l.evictableCount--
	// Cutting a slice keeps its whole array alive, so the entries are copied once half of it is unused.
	l.droppedCount++
	if l.droppedCount > len(l.entries) {
		l.entries = slices.Clone(l.entries)
		l.droppedCount = 0
		if len(l.entries) == 0 {
			l.entries = nil
		}
	}
	l.store.updateEvictionOrder(l)
}

func (l *log) floor() event.Seq {
	if len(l.entries) == 0 {
		return l.head + 1
	}
	return l.entries[0].First
}

// commitAt returns the commit that holds seq, which must not be past the head.
func (l *log) commitAt(ctx context.Context, seq event.Seq) (eventlog.Commit, error) {
	l.store.mu.Lock()
	defer l.store.mu.Unlock()
	if seq < l.floor() {
		return eventlog.Commit{}, &eventlog.TruncatedError{Floor: l.floor()}
	}
	i := sort.Search(len(l.entries), func(i int) bool { return l.entries[i].Last() >= seq })
	return l.entries[i].Commit, ctx.Err()
}

func (*log) Location() string { return "" }

func (l *log) Head() event.Seq {
	l.store.mu.Lock()
	defer l.store.mu.Unlock()
	return l.head
}

func (l *log) Floor(context.Context) (event.Seq, error) {
	l.store.mu.Lock()
	defer l.store.mu.Unlock()
	return l.floor(), nil
}

func (l *log) Forward(ctx context.Context, from event.Seq) eventlog.Commits {
	return func(yield func(eventlog.Commit, error) bool) {
		for seq, head := from, l.Head(); seq <= head; {
			commit, err := l.commitAt(ctx, seq)
			if !yield(commit, err) || err != nil {
				return
			}
			seq = commit.Last() + 1
		}
	}
}

func (l *log) Backward(ctx context.Context, from event.Seq) eventlog.Commits {
	return func(yield func(eventlog.Commit, error) bool) {
		for seq := min(from, l.Head()); seq > 0; {
			commit, err := l.commitAt(ctx, seq)
			if !yield(commit, err) || err != nil {
				return
			}
			seq = commit.First - 1
		}
	}
}

func (l *log) Append(_ context.Context, commit eventlog.Commit) error {
	e := newEntry(commit)
	l.store.mu.Lock()
	defer l.store.mu.Unlock()
	if l.closed {
		return &eventlog.NotFoundError{Session: l.session}
	}
	if err := eventlog.CheckPosition(l.head, commit); err != nil {
		return err
	}
	l.push(e)
	l.store.evict()
	return nil
}

func (l *log) Hold(from event.Seq, liveBytes int64) {
	l.store.mu.Lock()
	defer l.store.mu.Unlock()
	if l.closed {
		return
	}
	l.setLiveBytes(liveBytes)
	l.release(from)
	l.store.evict()
}

func (l *log) setLiveBytes(size int64) {
	l.store.usedBytes += size - l.liveBytes
	l.store.liveBytes += size - l.liveBytes
	l.liveBytes = size
}

func (l *log) Prune(_ context.Context, floor event.Seq) error {
	l.store.mu.Lock()
	defer l.store.mu.Unlock()
	l.prune(floor)
	return nil
}

func (l *log) prune(floor event.Seq) {
	l.release(floor)
	for len(l.entries) > 0 && l.entries[0].Last() < floor {
		l.dropOldest()
	}
}

// Abilities implements [eventlog.Log].
func (l *log) Abilities() eventlog.LogAbilities {
	return eventlog.LogAbilities{Holder: l}
}

func (l *log) Close() error {
	l.store.mu.Lock()
	defer l.store.mu.Unlock()
	if !l.closed {
		l.prune(l.head + 1)
		l.setLiveBytes(0)
		l.closed = true
		delete(l.store.logs, l.session)
	}
	return nil
}

// Cache finds nothing. No session is ever loaded from a ring, so it keeps no cache.

func (*log) Cache(context.Context, eventlog.CacheKind) (eventlog.Cache, bool) {
	return eventlog.Cache{}, false
}
func (*log) PutCache(context.Context, eventlog.CacheKind, eventlog.Cache) error { return nil }
