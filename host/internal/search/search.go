// Package search finds sessions: the catalog narrows them down, and then as little as possible is read of each.
package search

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host/internal/textsearch"
	"github.com/refold/refold/host/stored"
	"github.com/refold/refold/projections"
)

const (
	// maxBatch is the most sessions that a search examines together.
	maxBatch = 512
	// maxKeptViews bounds how many sessions a search keeps in memory after it has read them for the catalog.
	maxKeptViews = 1024
)

// Sessions is where a search looks.
type Sessions struct {
	Source *stored.Source
	// Loaded returns the summary of a session that this host has loaded.
	Loaded func(event.ID) (projections.Summary, bool)
	// Current returns a session after the commands that this host has been given for it, or as it is stored.
	Current func(context.Context, event.ID) (*stored.View, error)
}

// Query selects the sessions that match all of its fields that are not zero.
type Query struct {
	Rows eventlog.Query
	Now  event.Time
	// TooOld ends the search at the first row for which it is true. It is required.
	TooOld func(updated event.Time) bool
	// Match tests a summary. It is required.
	Match func(*projections.Summary) bool
	// MatchIsSelective says that Match rules many sessions out.
	MatchIsSelective bool

	// OldestFirst reverses the order. The page then begins after NewerThan, if that is set.
	OldestFirst bool
	NewerThan   eventlog.Position

	Title, Text string
	Limit       int
}

// Page is a part of what a [Query] selects.
type Page struct {
	Sessions   []projections.Summary
	Unreadable []Unreadable
	// More says that other sessions match, which come after Last in the catalog.
	More bool
	Last eventlog.Position
}

// Unreadable is a session that was passed over because its log could not be read.
type Unreadable struct {
	Session  event.ID
	Err      error
	Selected bool // by what the catalog still knows of it
}

// Find returns a page of the sessions that match a query, the most recently updated first.
func (s Sessions) Find(ctx context.Context, query Query) (Page, error) {
	f := s.newFinder(query)
	if err := f.fillPage(ctx); err != nil {
		return Page{}, err
	}
	// A session that was updated since the catalog was asked may be out of order.
	slices.SortFunc(f.page.Sessions, func(a, b projections.Summary) int {
		return eventlog.Position{Updated: a.Updated, Session: a.Session}.Compare(eventlog.Position{Updated: b.Updated, Session: b.Session})
	})
	if query.OldestFirst {
		slices.Reverse(f.page.Sessions)
	}
	return f.page, nil
}

// finder is one call of Find or Count.
type finder struct {
	Sessions
	query       Query
	title, text *textsearch.Phrase // nil if not asked for
	page        Page

	mu        sync.Mutex
	described map[event.ID]*stored.View // read for the catalog, and kept so that they need not be read again
}

func (s Sessions) newFinder(query Query) *finder {
	f := &finder{Sessions: s, query: query, described: map[event.ID]*stored.View{}}
	if query.Title != "" {
		f.title = textsearch.New(query.Title)
	}
	if query.Text != "" {
		f.text = textsearch.New(query.Text)
	}
	return f
}

// fillPage examines the catalog's rows in batches, until the page is full and one more session matches.
func (f *finder) fillPage(ctx context.Context) error {
	size := maxBatch
	if f.query.Limit > 0 {
		size = min(f.query.Limit, maxBatch-1) + 1
	}
	var batch []candidate
	examined := 0
	rows := f.rows
	if f.query.OldestFirst {
		rows = f.rowsOldestFirst
	}
	for row, err := range rows(ctx) {
		if err != nil {
			return err
		}
		batch = append(batch, candidate{row: row})
		if len(batch) < size {
			continue
		}
		if err := f.addMatches(ctx, batch); err != nil || f.page.More {
			return err
		}
		batch = batch[:0]
		examined += size
		size = f.nextBatchSize(size, examined)
	}
	return f.addMatches(ctx, batch)
}

// nextBatchSize doubles the last size, but stops at twice the rows that should fill the page at the rate of matches so far.
func (f *finder) nextBatchSize(last, examined int) int {
	size := min(2*last, maxBatch)
	found := len(f.page.Sessions)
	if found == 0 || f.query.Limit == 0 {
		return size
	}
	missing := min(f.query.Limit-found, maxBatch) + 1
	return min(size, 2*missing*examined/found)
}

func (f *finder) addMatches(ctx context.Context, batch []candidate) error {
	if err := f.examine(ctx, batch); err != nil {
		return err
	}
	for i := range batch {
		c := &batch[i]
		switch _, deleted := errors.AsType[*eventlog.NotFoundError](c.err); {
		case deleted:
		case c.err != nil:
			selected := c.row.Updated != 0 && f.query.Rows.Matches(&c.row)
			f.page.Unreadable = append(f.page.Unreadable, Unreadable{Session: c.row.Session, Err: c.err, Selected: selected})
		case c.ruledOut:
		case f.query.Limit > 0 && len(f.page.Sessions) == f.query.Limit:
			f.page.More = true
			return nil
		default:
			f.page.Sessions = append(f.page.Sessions, c.summary)
			f.page.Last = c.row.Position()
		}
	}
	return nil
}

// describe is the search's [eventlog.Describer].
func (f *finder) describe(ctx context.Context, id event.ID) (eventlog.Listing, error) {
	view, err := f.Current(ctx, id)
	if err != nil {
		return eventlog.Listing{}, err
	}
	listing := stored.ListingOf(view)
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.query.Rows.Matches(listing) && len(f.described) < maxKeptViews {
		f.described[id] = view
	}
	return *listing, nil
}

func (f *finder) takeDescribed(id event.ID) *stored.View {
	f.mu.Lock()
	defer f.mu.Unlock()
	view := f.described[id]
	delete(f.described, id)
	return view
}
