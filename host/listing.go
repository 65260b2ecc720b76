package host

import (
	"context"
	"iter"
	"slices"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/fold"
)

// listingOf returns the catalog row of a session in the given state.
func listingOf(state *fold.State) *eventlog.Listing { return listingAfter(nil, state) }

// listingAfter is listingOf for a session whose earlier row is at hand, or nil.
// Labels are only ever added, so it reuses their digests unless there are more of them.
func listingAfter(earlier *eventlog.Listing, state *fold.State) *eventlog.Listing {
	listing := headerListing(earlier, &state.Header)
	listing.Pool = eventlog.PoolDigest(state.Pool())
	listing.Unfinished = state.Unfinished()
	listing.Runnable = state.Runnable()
	listing.Waiting = state.WaitingSince()
	return listing
}

// headerListing returns the row of a session that has no unfinished turn.
func headerListing(earlier *eventlog.Listing, header *fold.Header) *eventlog.Listing {
	listing := &eventlog.Listing{Session: header.Session, Parent: header.Parent, Updated: header.Updated, Pool: eventlog.PoolDigest(header.Pool)}
	labelCount := 0
	for i := range header.Pins {
		if header.Pins[i].Plugin == fold.LabelsPluginID {
			labelCount++
		}
	}
	if earlier != nil && len(earlier.Labels) == labelCount {
		listing.Labels = earlier.Labels
	} else {
		listing.Labels = labelDigests(header.Pins.Labels())
	}
	return listing
}

// labelDigests returns the digests of labels, in an order that is always the same.
func labelDigests(labels Labels) []eventlog.Digest {
	var digests []eventlog.Digest
	for key, value := range labels {
		digests = append(digests, eventlog.LabelDigest(key, value))
	}
	slices.SortFunc(digests, func(a, b eventlog.Digest) int { return slices.Compare(a[:], b[:]) })
	return digests
}

// withListings gives each commit the row of state as it then is. The caller applies the commits to state as it yields them.
func withListings(commits eventlog.Commits, state *fold.State) eventlog.Commits {
	return func(yield func(eventlog.Commit, error) bool) {
		var listing *eventlog.Listing
		for commit, err := range commits {
			listing = listingAfter(listing, state)
			commit.Listing = listing
			if !yield(commit, err) {
				return
			}
		}
	}
}

// findRows yields the catalog rows of this host's sessions that match a query.
func (h *Host) findRows(ctx context.Context, query eventlog.Query) iter.Seq2[eventlog.Listing, error] {
	return catalogOf(h.cfg.Store).Find(ctx, query, h.describe)
}

// describe is the [eventlog.Describer] of this host's sessions.
func (h *Host) describe(ctx context.Context, id ID) (eventlog.Listing, error) {
	view, err := h.currentView(ctx, id)
	if err != nil {
		return eventlog.Listing{}, err
	}
	return *listingOf(view.state), nil
}

// mendCatalog lets a host that has written to its store leave that store's catalog complete.
func (h *Host) mendCatalog(ctx context.Context) {
	mender := h.cfg.Store.Abilities().Mender
	if mender == nil {
		return
	}
	if err := mender.MendCatalog(ctx, h.describe); err != nil && ctx.Err() == nil {
		h.cfg.Logger.Warn("the catalog was not mended, so lists will be slower", "error", err)
	}
}

func catalogOf(store eventlog.Store) eventlog.Catalog {
	if catalog := store.Abilities().Catalog; catalog != nil {
		return catalog
	}
	return scanningCatalog{store}
}
