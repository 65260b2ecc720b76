package host

import (
	"encoding/json"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/fold"
)

// listingOf returns the catalog row of a session in the given state.
func listingOf(state *fold.State) *eventlog.Listing {
	header := &state.Header
	listing := &eventlog.Listing{
		Session: header.Session, Parent: header.Parent, Updated: header.Updated, Pool: eventlog.PoolDigest(header.Pool),
		Unfinished: state.Unfinished(), Runnable: state.Runnable(), Waiting: state.WaitingSince(),
	}
	for _, pin := range header.Pins {
		if pin.Plugin != fold.LabelsPluginID {
			continue
		}
		var value string
		if json.Unmarshal([]byte(pin.Value), &value) == nil {
			listing.Labels = append(listing.Labels, eventlog.LabelDigest(pin.Fact, value))
		}
	}
	return listing
}

// listed gives each commit the row of state as it then is. The caller applies the commits to state as it yields them.
func listed(commits eventlog.Commits, state *fold.State) eventlog.Commits {
	return func(yield func(eventlog.Commit, error) bool) {
		for commit, err := range commits {
			commit.Listing = listingOf(state)
			if !yield(commit, err) {
				return
			}
		}
	}
}
