package host

import (
	"context"
	"iter"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/host/internal/search"
	"github.com/refold/refold/host/stored"
)

// Find returns a page of the sessions that match a query, the most recently updated
// first. It takes no lease and changes nothing. Each summary is what [Host.View] would show.
func (h *Host) Find(ctx context.Context, query Query) (Page, error) {
	if err := query.validate(); err != nil {
		return Page{}, err
	}
	rows, err := query.forCatalog()
	if err != nil {
		return Page{}, err
	}
	sessions := search.Sessions{Source: h.source, Loaded: h.loadedSummary, Current: h.currentView}
	if query.Stored && !h.Durable() {
		if h.cfg.Catalog == nil {
			return Page{}, nil
		}
		source := &stored.Source{Store: h.cfg.Catalog, Monitor: monitor{h}}
		sessions = search.Sessions{Source: source, Loaded: func(ID) (Summary, bool) { return Summary{}, false }, Current: source.Read}
	}
	found, err := sessions.Find(ctx, search.Query{
		Rows: rows, TooOld: query.isTooOld, Title: query.Title, Text: query.Text, Limit: query.Limit,
		Match: query.matchesSummary, MatchIsSelective: query.Workspace != "" || query.Match != nil,
	})
	page := Page{Sessions: found.Sessions}
	if found.More {
		page.Next = pageToken(found.Last)
	}
	for _, unreadable := range found.Unreadable {
		page.Unreadable = append(page.Unreadable, Unreadable(unreadable))
	}
	return page, err
}

func (h *Host) loadedSummary(id ID) (summary Summary, loaded bool) {
	s := h.sessions.get(id)
	if s == nil {
		return Summary{}, false
	}
	return s.Summary(), true
}

// findRows yields the catalog rows of this host's sessions that match a query.
func (h *Host) findRows(ctx context.Context, query eventlog.Query) iter.Seq2[eventlog.Listing, error] {
	return h.source.Catalog().Find(ctx, query, h.describe)
}

// describe is the [eventlog.Describer] of this host's sessions.
func (h *Host) describe(ctx context.Context, id ID) (eventlog.Listing, error) {
	view, err := h.currentView(ctx, id)
	if err != nil {
		return eventlog.Listing{}, err
	}
	return *stored.ListingOf(view), nil
}

// mendCatalog lets a host that has written to its store bring that store's catalog up to date.
func (h *Host) mendCatalog(ctx context.Context) {
	mender := h.abilities.Mender
	if mender == nil {
		return
	}
	if err := mender.MendCatalog(ctx, h.describe); err != nil && ctx.Err() == nil {
		h.cfg.Logger.Warn("the catalog was not mended, so lists will be slower", "error", err)
	}
}
