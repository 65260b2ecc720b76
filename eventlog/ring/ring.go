// Package ring is the ephemeral store. It keeps encoded commits in memory,
// and touches no file. When its budget is reached, it evicts the oldest commits
// of the session that has the most to evict.
package ring

import (
	"cmp"
	"container/heap"
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/event"
)

// Store is an [eventlog.Store] in memory. A log lives until it is closed.
type Store struct {
	limit int64

	mu             sync.Mutex
	logs           map[event.ID]*log
	evictionOrder  evictionHeap // the logs that have a commit to evict
	usedBytes      int64        // commits and the callers' live state
	liveBytes      int64        // the part of usedBytes that is live state
	evictableBytes int64        // the part of usedBytes that no log holds
	evictedEvents  uint64
}

// New returns a store that uses at most limit bytes, unless more than that is held.
func New(limit int64) *Store { return &Store{limit: limit, logs: map[event.ID]*log{}} }

// Stats describes a store's memory.
type Stats struct {
	Limit   int64
	Used    int64  // bytes of commits and live state
	Evicted uint64 // events, ever
}

// Stats returns the present figures.
func (s *Store) Stats() Stats {
	s.mu.Lock()
	defer s.mu.Unlock()
	return Stats{s.limit, s.usedBytes, s.evictedEvents}
}

// Durable returns false.
func (*Store) Durable() bool { return false }

// Abilities implements [eventlog.Store].
func (s *Store) Abilities() eventlog.Abilities {
	return eventlog.Abilities{Bounded: s}
}

// Room returns the budget less what cannot be evicted.
func (s *Store) Room() int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.limit - s.usedBytes + s.evictableBytes
}

// RoomWhenIdle returns the budget less the callers' live state.
func (s *Store) RoomWhenIdle() int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.limit - s.liveBytes
}

// Create implements [eventlog.Store].
func (s *Store) Create(ctx context.Context, session event.ID, commits eventlog.Commits) (eventlog.Log, error) {
	l := &log{store: s, session: session, heapIndex: -1}
	var entries []entry
	for commit, err := range commits {
		if len(entries) == 0 {
			l.head = commit.First - 1
		}
		if err := cmp.Or(err, ctx.Err(), eventlog.CheckPosition(l.head, commit)); err != nil {
			return nil, err
		}
		entries = append(entries, newEntry(commit))
		l.head = commit.Last()
	}
	if len(entries) == 0 {
		return nil, &eventlog.PositionError{}
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	if s.logs[session] != nil {
		return nil, &eventlog.ExistsError{Session: session}
	}
	s.logs[session] = l
	for _, e := range entries {
		l.push(e)
	}
	s.evict()
	return l, nil
}

// Open never succeeds: a log has its one writer from creation until it is discarded.
func (s *Store) Open(ctx context.Context, session event.ID) (eventlog.Log, error) {
	return nil, s.Delete(ctx, session)
}

// Delete never succeeds, for the same reason as Open.
func (s *Store) Delete(ctx context.Context, session event.ID) error {
	if _, err := s.Read(ctx, session); err != nil {
		return err
	}
	return &eventlog.InUseError{Session: session}
}

// Read implements [eventlog.Store].
func (s *Store) Read(_ context.Context, session event.ID) (eventlog.Reader, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if l := s.logs[session]; l != nil {
		return l, nil
	}
	return nil, &eventlog.NotFoundError{Session: session}
}

// Leased implements [eventlog.Store].
func (s *Store) Leased(ctx context.Context, session event.ID) (bool, error) {
	_, err := s.Read(ctx, session)
	return err == nil, err
}

// List implements [eventlog.Store].
func (s *Store) List(context.Context) ([]event.ID, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Keys(s.logs)), nil
}

// evict drops commits until the store is within its budget, or all that is left is held.
func (s *Store) evict() {
	for s.usedBytes > s.limit && len(s.evictionOrder) > 0 {
		s.evictedEvents += uint64(s.evictionOrder[0].entries[0].Count)
		s.evictionOrder[0].dropOldest()
	}
}

// updateEvictionOrder puts l at its place in the eviction order, or takes it out.
func (s *Store) updateEvictionOrder(l *log) {
	switch {
	case l.evictableCount > 0 && l.heapIndex < 0:
		heap.Push(&s.evictionOrder, l)
	case l.evictableCount > 0:
		heap.Fix(&s.evictionOrder, l.heapIndex)
	case l.heapIndex >= 0:
		heap.Remove(&s.evictionOrder, l.heapIndex)
	}
}

// evictionHeap is a heap of logs. The first has the most bytes that may be evicted, so a
// session loses history only while no other keeps more. What a log holds back does
// not count, or one long turn would cost a session all that came before it.
type evictionHeap []*log

func (h evictionHeap) Len() int           { return len(h) }
func (h evictionHeap) Less(i, j int) bool { return h[i].evictableBytes > h[j].evictableBytes }

func (h evictionHeap) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].heapIndex, h[j].heapIndex = i, j
}

func (h *evictionHeap) Push(x any) {
	l := x.(*log)
	l.heapIndex = len(*h)
	*h = append(*h, l)
}

func (h *evictionHeap) Pop() any {
	l := (*h)[len(*h)-1]
	*h = slices.Delete(*h, l.heapIndex, l.heapIndex+1)
	l.heapIndex = -1
	return l
}
