package host

import (
	"context"
	"slices"
	"sync"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/host/internal/textsearch"
)

const (
	// maxFindBatch is the most sessions that a query examines together.
	maxFindBatch = 512
	// maxKeptViews bounds how many sessions a query keeps in memory after it has read them for the catalog.
	maxKeptViews = 1024
)

// Find returns a page of the sessions that match a query, the most recently updated
// first. It takes no lease and changes nothing. Each summary is what [Host.Read] would show.
func (h *Host) Find(ctx context.Context, query Query) (Page, error) {
	if err := query.validate(); err != nil {
		return Page{}, err
	}
	rowQuery, err := query.forCatalog()
	if err != nil {
		return Page{}, err
	}
	f := &finder{sessionSource: h.ownSessions(), query: query, rowQuery: rowQuery, described: map[ID]*View{}}
	if query.Stored && !h.Durable() {
		if h.cfg.Catalog == nil {
			return Page{}, nil
		}
		f.sessionSource = sessionSource{host: h, store: h.cfg.Catalog}
	}
	if query.Title != "" {
		f.title = textsearch.New(query.Title)
	}
	if query.Text != "" {
		f.text = textsearch.New(query.Text)
	}
	if err := f.fillPage(ctx); err != nil {
		return Page{}, err
	}
	// A session that was updated since the catalog was asked may be out of order.
	slices.SortFunc(f.page.Sessions, func(a, b Summary) int {
		return eventlog.Position{Updated: a.Updated, Session: a.Session}.Compare(eventlog.Position{Updated: b.Updated, Session: b.Session})
	})
	return f.page, nil
}

// Listing is a stored session. If it cannot be read, Err says why and only its Session is known.
type Listing struct {
	Summary
	Err error
}

// List returns all stored sessions, as [Host.Find] orders them, and then those that cannot
// be read. Ephemeral sessions are not stored, so never listed. In a large store, use Find.
func (h *Host) List(ctx context.Context) ([]Listing, error) {
	page, err := h.Find(ctx, Query{Stored: true})
	var listings []Listing
	listings = slices.Grow(listings, len(page.Sessions)+len(page.Unreadable))
	for _, summary := range page.Sessions {
		listings = append(listings, Listing{Summary: summary})
	}
	for _, unreadable := range page.Unreadable {
		listing := Listing{Err: unreadable.Err}
		listing.Session = unreadable.Session
		listings = append(listings, listing)
	}
	return listings, err
}

// finder is one call of Find.
type finder struct {
	sessionSource
	query       Query
	rowQuery    eventlog.Query
	title, text *textsearch.Phrase // nil if not asked for

	page Page
	last eventlog.Position // in the catalog, of the page's last session

	mu        sync.Mutex
	described map[ID]*View // read for the catalog, and kept so that they need not be read again
}

// fillPage examines the catalog's rows in batches, until the page is full and one more session matches.
func (f *finder) fillPage(ctx context.Context) error {
	size := maxFindBatch
	if f.query.Limit > 0 {
		size = min(f.query.Limit, maxFindBatch-1) + 1
	}
	var batch []eventlog.Listing
	examined := 0
	for row, err := range catalogOf(f.store).Find(ctx, f.rowQuery, f.describe) {
		if err != nil {
			return err
		}
		if f.query.isTooOld(row.Updated) {
			break
		}
		batch = append(batch, row)
		if len(batch) < size {
			continue
		}
		f.addMatches(ctx, batch)
		if f.page.Next != "" || ctx.Err() != nil {
			return ctx.Err()
		}
		batch = batch[:0]
		examined += size
		size = f.nextBatchSize(size, examined)
	}
	f.addMatches(ctx, batch)
	return ctx.Err()
}

// nextBatchSize doubles the last size, but stops at twice the rows that should fill the page at the rate of matches so far.
func (f *finder) nextBatchSize(last, examined int) int {
	size := min(2*last, maxFindBatch)
	found := len(f.page.Sessions)
	if found == 0 || f.query.Limit == 0 {
		return size
	}
	missing := min(f.query.Limit-found, maxFindBatch) + 1
	return min(size, 2*missing*examined/found)
}

func (f *finder) addMatches(ctx context.Context, rows []eventlog.Listing) {
	summaries := make([]*Summary, len(rows))
	errs := make([]error, len(rows))
	_ = inParallel(len(rows), func(i int) error {
		summaries[i], errs[i] = f.examine(ctx, &rows[i])
		return nil
	})
	for i, row := range rows {
		switch {
		case is[*NotFoundError](errs[i]):
		case errs[i] != nil:
			selected := row.Updated != 0 && f.rowQuery.Matches(&row)
			f.page.Unreadable = append(f.page.Unreadable, Unreadable{Session: row.Session, Err: errs[i], Selected: selected})
		case summaries[i] == nil:
		case f.query.Limit > 0 && len(f.page.Sessions) == f.query.Limit:
			f.page.Next = pageToken(f.last)
			return
		default:
			f.page.Sessions = append(f.page.Sessions, *summaries[i])
			f.last = row.Position()
		}
	}
}

// examine returns the summary of a row's session, or nil if that does not match. The cheaper tests come first.
func (f *finder) examine(ctx context.Context, row *eventlog.Listing) (*Summary, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	described := f.takeDescribed(row.Session)
	// Most logs lack the text, so their summaries are read first only if those can rule them out.
	scansFirst := f.text != nil && f.title == nil && f.query.Workspace == "" && f.query.Match == nil
	if scansFirst && f.logLacks(ctx, row.Session, f.text) {
		return nil, nil
	}
	summary, actual, err := f.summarize(ctx, row, described)
	if err != nil || !f.rowQuery.Matches(actual) || !f.query.matchesSummary(&summary) {
		return nil, err
	}
	if f.title != nil {
		if found, err := f.hasTitle(ctx, &summary, f.title); !found {
			return nil, err
		}
	}
	if f.text != nil {
		if found, err := f.hasText(ctx, row.Session, f.text); !found {
			return nil, err
		}
	}
	return &summary, nil
}

// describe is the query's [eventlog.Describer].
func (f *finder) describe(ctx context.Context, id ID) (eventlog.Listing, error) {
	view, err := f.currentView(ctx, id)
	if err != nil {
		return eventlog.Listing{}, err
	}
	listing := listingOf(view.state)
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.rowQuery.Matches(listing) && len(f.described) < maxKeptViews {
		f.described[id] = view
	}
	return *listing, nil
}

func (f *finder) takeDescribed(id ID) *View {
	f.mu.Lock()
	defer f.mu.Unlock()
	view := f.described[id]
	delete(f.described, id)
	return view
}
