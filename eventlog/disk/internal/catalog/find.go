package catalog

import (
	"container/heap"
	"context"
	"errors"
	"iter"
	"math"
	"slices"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/event"
)

const (
	// firstWindow is how many candidates the first scan of the index keeps. Each later scan keeps eight times as many.
	firstWindow = 128
	// batchSize is how many candidates are examined together.
	batchSize = 32
)

// Find implements [eventlog.Catalog].
func (c *Catalog) Find(ctx context.Context, query eventlog.Query, describe eventlog.Describer) iter.Seq2[eventlog.Listing, error] {
	return func(yield func(eventlog.Listing, error) bool) {
		s := search{catalog: c, query: query, describe: describe, taken: map[event.ID]bool{}}
		if err := s.run(ctx, func(listing eventlog.Listing) bool { return yield(listing, nil) }); err != nil {
			yield(eventlog.Listing{}, err)
		}
	}
}

// search is one query under way. It takes candidates in the order of the latest time at which each can
// have been updated, and yields a match once no candidate that is left can come before it.
type search struct {
	catalog  *Catalog
	query    eventlog.Query // its After moves on with each row that is yielded
	describe eventlog.Describer

	taken   map[event.ID]bool // by earlier scans
	matches matchHeap

	onlyCounts bool // exact rows that match are counted, and not yielded
	count      int
}

// candidate is a copy of an entry that may match, and the first place in the order that it can have.
type candidate struct {
	entry
	first eventlog.Position
}

func (s *search) run(ctx context.Context, yield func(eventlog.Listing) bool) error {
	if err := s.refresh(ctx); err != nil {
		return err
	}
	window := firstWindow
	if s.query.Exhaustive || s.onlyCounts {
		window = math.MaxInt32 // One scan takes all, so a session that changes meanwhile keeps its place.
	}
	for ; ; window *= 8 {
		candidates := s.scan(window)
		for batch := range slices.Chunk(candidates, batchSize) {
			if err := s.examineAll(ctx, batch); err != nil {
				return err
			}
			more := s.yieldThrough(batch[len(batch)-1].first, yield)
			if !more {
				return nil
			}
		}
		if len(candidates) < window {
			s.yieldThrough(eventlog.Position{Updated: earliestTime}, yield)
			return ctx.Err()
		}
		for i := range candidates {
			s.taken[candidates[i].Session] = true
		}
	}
}

func (s *search) refresh(ctx context.Context) error {
	c := s.catalog
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.refresh(ctx, &s.query); err != nil {
		return err
	}
	if x := &c.index; s.onlyCounts && x.removals != x.checks.listedRemovals {
		return c.checkNames(ctx, x.checks.listedFolder)
	}
	return nil
}

// scan returns, in order, the first candidates that no earlier scan has taken.
func (s *search) scan(limit int) []candidate {
	s.catalog.mu.Lock()
	defer s.catalog.mu.Unlock()
	x := &s.catalog.index
	wanted, after := queryKey(&s.query), s.query.After
	// A query that must read the logs of the rows that may be stale does not rely on their times either.
	readsStaleRows := s.query.Exhaustive || asksForState(&s.query)
	latestOf := func(k *key) event.Time {
		if readsStaleRows && k.bits&mayBeStaleBit != 0 {
			return latestTime
		}
		return k.latest
	}

	type ranked struct {
		first eventlog.Position
		slot  int
	}
	var best []ranked
	keepBest := func() {
		slices.SortFunc(best, func(a, b ranked) int { return a.first.Compare(b.first) })
		best = best[:min(len(best), limit)]
	}
	// Later slots tend to be newer, so going backward soon raises the cutoff above most keys.
	cutoff := earliestTime
	admits := func(k *key) bool {
		return k.admits(&wanted) && latestOf(k) >= cutoff && (after == eventlog.Position{} || k.earliest <= after.Updated)
	}
	for slot := range x.slotsFor(&s.query, admits) {
		e, k := &x.entries[slot], &x.keys[slot]
		if !s.mayMatch(e) || s.taken[e.Session] || !(eventlog.Position{Updated: k.earliest, Session: e.Session}).Follows(after) {
			continue
		}
		if s.onlyCounts && e.isExact() && !s.query.Unleased {
			s.count++
			continue
		}
		best = append(best, ranked{eventlog.Position{Updated: latestOf(k), Session: e.Session}, slot})
		if len(best)/2 >= limit {
			keepBest()
			cutoff = best[limit-1].first.Updated
		}
	}
	keepBest()
	candidates := make([]candidate, len(best))
	for i, r := range best {
		candidates[i] = candidate{x.entries[r.slot], r.first}
	}
	return candidates
}

// mayMatch rules out, without a system call, some sessions that their keys let through.
func (s *search) mayMatch(e *entry) bool {
	if e.isExact() {
		return s.query.Matches(&e.Listing)
	}
	return (&eventlog.Query{ShortID: s.query.ShortID}).Matches(&e.Listing)
}

// examineAll adds the candidates that match to s.matches, and keeps what it learns of them in the index.
func (s *search) examineAll(ctx context.Context, batch []candidate) error {
	findings := make([]finding, len(batch))
	inParallel(len(batch), func(i int) {
		findings[i] = s.catalog.examine(ctx, &batch[i].entry, s.query.Unleased, s.describe)
	})
	if err := ctx.Err(); err != nil {
		return err
	}
	s.catalog.mu.Lock()
	defer s.catalog.mu.Unlock()
	for i, found := range findings {
		if found.correction != nil {
			s.catalog.index.updateIfUnchanged(&batch[i].entry, found.correction)
		}
		if found.listing == nil || !s.accepts(found) {
			continue
		}
		// A session that has been updated since the scan keeps its place.
		listing := *found.listing
		listing.Updated = min(listing.Updated, batch[i].first.Updated)
		if listing.Position().Follows(s.query.After) {
			heap.Push(&s.matches, listing)
		}
	}
	return nil
}

func (s *search) accepts(found finding) bool {
	if !found.unreadable {
		return s.query.Matches(found.listing)
	}
	if asksForState(&s.query) {
		return false
	}
	hasNoRow := found.listing.Updated == 0
	return s.query.Matches(found.listing) || (hasNoRow && s.query.Exhaustive && s.query.Name == eventlog.Digest{})
}

// yieldThrough yields the matches that do not come after a position. It reports whether the caller wants more.
func (s *search) yieldThrough(last eventlog.Position, yield func(eventlog.Listing) bool) bool {
	for len(s.matches) > 0 && s.matches[0].Position().Compare(last) <= 0 {
		listing := heap.Pop(&s.matches).(eventlog.Listing)
		s.query.After = listing.Position()
		if !yield(listing) {
			return false
		}
	}
	return true
}

// finding is what an examination of one session found.
type finding struct {
	listing    *eventlog.Listing // nil if the session is gone, or is leased and was not wanted so
	unreadable bool              // the listing is only the last one known
	correction func(*entry)      // updates the entry to what was found; nil if it is right already
}

// examine returns a session's exact listing. It reads the log only if the entry is not enough.
func (c *Catalog) examine(ctx context.Context, e *entry, onlyUnleased bool, describe eventlog.Describer) finding {
	if c.isMissing(e.Session) {
		return finding{correction: markNoFolder}
	}
	if writer, isOurs := c.writers.Load(e.Session); isOurs {
		if stored := writer.(*Writer).stored.Load(); stored != nil {
			return leasedFinding(e, stored, onlyUnleased)
		}
	}
	isKnown := e.isExact() || e.unreadable
	known := finding{listing: &e.Listing, unreadable: e.unreadable}
	if isKnown && !onlyUnleased {
		return known
	}
	// If the lease cannot be probed, the log cannot be read either, and describe says why.
	leased, _ := c.sessions.Leased(ctx, e.Session)
	switch {
	case leased && onlyUnleased && !e.mayBeStale:
		return finding{}
	case isKnown:
		return known
	}

	// The tail is taken first, so that a commit that the listing lacks makes the row stale.
	end, tailErr := c.tailOf(e.Session)
	listing, err := describe(ctx, e.Session)
	switch {
	case err != nil:
		return unreadableFinding(e, err)
	case leased:
		return leasedFinding(e, &listing, onlyUnleased)
	case tailErr != nil:
		return finding{listing: &listing}
	}
	return finding{listing: &listing, correction: func(e *entry) {
		e.row = row{Listing: listing, kind: closedRow, tail: end}
		e.mayBeStale = false
		e.logWasRead = true
		e.unsaved = true
	}}
}

// leasedFinding is the finding for a session with a live writer, who will add a row before it outgrows the listing.
func leasedFinding(e *entry, listing *eventlog.Listing, onlyUnleased bool) (found finding) {
	if !onlyUnleased {
		found.listing = listing
	}
	if e.mayBeStale || !e.logWasRead {
		found.correction = func(e *entry) {
			e.mayBeStale = false
			e.logWasRead = true
			if e.kind == openRow {
				e.addState(listing)
				e.Pool = listing.Pool
				if !e.outdated {
					e.Name = listing.Name
				}
				e.until = max(e.until, listing.Updated)
			}
		}
	}
	return found
}

func unreadableFinding(e *entry, err error) finding {
	if _, gone := errors.AsType[*eventlog.NotFoundError](err); gone {
		return finding{correction: markNoFolder}
	}
	_, damaged := errors.AsType[*eventlog.CorruptError](err)
	_, newerFormat := errors.AsType[*eventlog.FormatError](err)
	_, newerEvent := errors.AsType[*event.UnknownKindError](err)
	return finding{listing: &e.Listing, unreadable: true, correction: func(e *entry) {
		e.logWasRead = true
		// Any other failure may pass, so the next query tries again.
		if damaged || newerFormat || newerEvent {
			e.kind = unknownRow
			e.unreadable = true
		}
	}}
}

// matchHeap holds the matches that have not been yielded, with the first in the order on top.
type matchHeap []eventlog.Listing

func (h matchHeap) Len() int           { return len(h) }
func (h matchHeap) Less(i, j int) bool { return h[i].Position().Compare(h[j].Position()) < 0 }
func (h matchHeap) Swap(i, j int)      { h[i], h[j] = h[j], h[i] }
func (h *matchHeap) Push(x any)        { *h = append(*h, x.(eventlog.Listing)) }

func (h *matchHeap) Pop() any {
	last := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return last
}
