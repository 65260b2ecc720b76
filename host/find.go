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
	sessions, prepared, err := h.prepareSearch(&query)
	if err != nil || sessions.Source == nil {
		return Page{}, err
	}
	found, err := sessions.Find(ctx, prepared)
	page := Page{Sessions: found.Sessions}
	if found.More {
		page.Next = pageToken(found.Last)
	}
	for _, unreadable := range found.Unreadable {
		page.Unreadable = append(page.Unreadable, Unreadable(unreadable))
	}
	return page, err
}

// Count returns how many sessions match a query, whatever its Limit and After. It reads few logs
// or none, unless the query has a field that [Query] says reads them, or asks for the phase idle or waiting.
func (h *Host) Count(ctx context.Context, query Query) (int, error) { return h.count(ctx, query, 0) }

// CountUpTo is [Host.Count] for a caller that need not tell most, which must be positive, from more. It stops there.
func (h *Host) CountUpTo(ctx context.Context, query Query, most int) (int, error) {
	count, err := h.count(ctx, query, most)
	return min(count, most), err
}

// count may stop at enough, unless that is zero.
func (h *Host) count(ctx context.Context, query Query, enough int) (int, error) {
	query.Limit, query.After, query.OldestFirst = enough, "", false
	sessions, prepared, err := h.prepareSearch(&query)
	if err != nil || sessions.Source == nil {
		return 0, err
	}
	prepared.Rows.Exhaustive = false
	switch {
	case query.needsEveryLog():
		found, err := sessions.Find(ctx, prepared)
		return len(found.Sessions), err
	case enough > 0, query.Phase != "", query.Unknown, !query.UpdatedAfter.IsZero(), !query.UpdatedBefore.IsZero():
		return sessions.Count(ctx, prepared)
	}
	return sessions.CountRows(ctx, prepared)
}

// prepareSearch returns where to look for a query's sessions, and for what. With nowhere to look, there is no Source.
func (h *Host) prepareSearch(query *Query) (sessions search.Sessions, prepared search.Query, err error) {
	if err := query.validate(); err != nil {
		return sessions, prepared, err
	}
	prepared = search.Query{
		Now: h.now(), TooOld: query.isTooOld, Title: query.Title, Text: query.Text, Limit: query.Limit,
		Match: query.matchesSummary, MatchIsSelective: query.Workspace != "" || query.Match != nil,
	}
	after, err := parsePageToken(query.After)
	if query.OldestFirst {
		prepared.OldestFirst, prepared.NewerThan, after = true, after, eventlog.Position{}
	}
	prepared.Rows = query.forCatalog(prepared.Now, after)
	switch {
	case !query.Stored || h.Durable():
		sessions = search.Sessions{Source: h.source, Loaded: h.loadedSummary, Current: h.currentView}
	case h.cfg.Catalog != nil:
		source := &stored.Source{Store: h.cfg.Catalog, Monitor: monitor{h}}
		sessions = search.Sessions{Source: source, Loaded: func(ID) (Summary, bool) { return Summary{}, false }, Current: source.Read}
	}
	return sessions, prepared, err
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
