package stored

import (
	"slices"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/projections"
)

// ListingOf returns a session's catalog row.
func ListingOf(v *View) *eventlog.Listing { return new(lister).after(v.state) }

// lister derives one session's catalog rows, and keeps the digests that seldom change. The zero value is ready to use.
type lister struct {
	digests    eventlog.Listing
	name, pool string
}

// after returns the row of the session in the given state.
func (l *lister) after(state *fold.State) *eventlog.Listing {
	listing := l.ofHeader(&state.Header, state.DuePool())
	listing.Unfinished = state.Unfinished()
	listing.Due = state.Due()
	listing.Waiting = state.WaitingSince()
	listing.Marks = marksOf(state)
	return listing
}

var phaseMarks = map[projections.Phase]eventlog.Marks{projections.PhaseRunning: eventlog.MarkRunning, projections.PhaseFailed: eventlog.MarkFailed}

var waitMarks = map[event.WaitKind]eventlog.Marks{
	event.ForApproval: eventlog.MarkApproval, event.ForQuestion: eventlog.MarkQuestion,
	event.ForCall: eventlog.MarkCall, event.ForTimer: eventlog.MarkTimer, event.ForRetry: eventlog.MarkRetry,
}

// MarksFor returns the marks that a session's row has if it is in a phase and has a wait of a kind. Either may be "".
func MarksFor(phase projections.Phase, wait event.WaitKind) eventlog.Marks {
	return phaseMarks[phase] | waitMarks[wait]
}

func marksOf(state *fold.State) (marks eventlog.Marks) {
	marks = phaseMarks[projections.PhaseOf(state)]
	for _, wait := range state.Waits() {
		marks |= waitMarks[wait.Kind]
	}
	if state.WaitingSince() == 0 {
		marks &^= eventlog.MarkApproval | eventlog.MarkQuestion // A child's request counts as its parent's.
	}
	if len(state.UnknownCalls()) > 0 {
		marks |= eventlog.MarkUnknown
	}
	if state.FirstUndelivered() != 0 {
		marks |= eventlog.MarkUndelivered
	}
	if state.IsNewborn() {
		marks |= eventlog.MarkNewborn
	}
	return marks
}

// ofHeader returns the part of a row that says nothing of work.
func (l *lister) ofHeader(header *fold.Header, pool string) *eventlog.Listing {
	if pool != l.pool {
		l.pool, l.digests.Pool = pool, eventlog.PoolDigest(pool)
	}
	if header.Name != l.name {
		l.name, l.digests.Name = header.Name, eventlog.NameDigest(header.Name)
	}
	// Labels are only ever added.
	if len(l.digests.Labels) != countLabels(header.Pins) {
		l.digests.Labels = LabelDigests(header.Pins.Labels())
	}
	listing := l.digests
	listing.Session, listing.Parent, listing.Updated = header.Session, header.Owner(), header.Updated
	return &listing
}

func countLabels(pins fold.Pins) (count int) {
	for i := range pins {
		if pins[i].Plugin == fold.LabelsPluginID {
			count++
		}
	}
	return count
}

// LabelDigests returns the digests of labels, in an order that is always the same.
func LabelDigests(labels fold.Labels) []eventlog.Digest {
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
		var lister lister
		for commit, err := range commits {
			commit.Listing = lister.after(state)
			if !yield(commit, err) {
				return
			}
		}
	}
}

// Catalog returns the store's catalog, or one that reads every session if it has none.
func (s *Source) Catalog() eventlog.Catalog {
	if catalog := s.Store.Abilities().Catalog; catalog != nil {
		return catalog
	}
	return scanningCatalog{s.Store}
}
