package inspect

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/refold/refold/host"
)

const (
	// inboxShare is how many sessions of each kind the whole inbox shows, so that a flood of one hides no other.
	inboxShare = 10
	// mostCounted is where a count stops, so that its cost does too.
	mostCounted = 500
	// failuresStay is how long a failed turn is in the inbox. Nobody has to retry one, so they would pile up.
	failuresStay = 7 * 24 * time.Hour
)

type inbox struct {
	Trays      []*tray
	Chosen     *tray // nil for all of them
	Needs      []need
	Unreadable []host.Unreadable
	Next       string
}

// tray is the sessions that have one kind of need.
type tray struct {
	Kind  needKind
	Name  string
	Count int64

	query host.Query
	page  host.Page
	needs []need
}

// Total returns the count for people to read.
func (t *tray) Total() string {
	if t.Count == mostCounted {
		return count(t.Count) + "+"
	}
	return count(t.Count)
}

// HasMore reports whether the page leaves some of the tray out.
func (t *tray) HasMore() bool { return t.page.Next != "" }

func (v *visit) newTrays() []*tray {
	return []*tray{
		{Kind: needsApproval, Name: "Approvals", query: host.Query{WaitsFor: host.ForApproval}},
		{Kind: needsAnswer, Name: "Questions", query: host.Query{WaitsFor: host.ForQuestion}},
		{Kind: needsFinding, Name: "Unknown outcomes", query: host.Query{Unknown: true}},
		{Kind: needsRetry, Name: "Failed", query: host.Query{Phase: host.PhaseFailed, UpdatedAfter: v.now.Time().Add(-failuresStay)}},
		{Kind: needsModel, Name: "Long retries", query: host.Query{WaitsFor: host.ForRetry, Match: isInLongRetry}},
		{Kind: needsHost, Name: "Stranded", query: host.Query{Phase: host.PhaseStranded}},
	}
}

func showInbox(v *visit) error {
	box, kind := inbox{Trays: v.newTrays()}, needKind(v.FormValue("kind"))
	var filling errgroup.Group
	for _, t := range box.Trays {
		t.query.OldestFirst, t.query.Limit = true, inboxShare
		if t.Kind == kind {
			box.Chosen, t.query.Limit, t.query.After = t, sessionsPerPage, v.FormValue("after")
		}
		filling.Go(func() error { return v.fill(t) })
	}
	if err := filling.Wait(); err != nil {
		return err
	}
	shown := box.Trays
	switch {
	case box.Chosen != nil:
		shown = []*tray{box.Chosen}
		if next := box.Chosen.page.Next; next != "" {
			box.Next = v.selfWith("after", next)
		}
	case kind != "":
		return errNoPage
	}
	for _, t := range shown {
		box.Needs = append(box.Needs, t.needs...)
		for _, damaged := range t.page.Unreadable {
			if !slices.ContainsFunc(box.Unreadable, func(u host.Unreadable) bool { return u.Session == damaged.Session }) {
				box.Unreadable = append(box.Unreadable, damaged)
			}
		}
	}
	slices.SortStableFunc(box.Needs, func(a, b need) int { return cmp.Compare(a.Since, b.Since) })
	return v.show(page{template: "inbox", Title: "Inbox", Section: "inbox", Content: box, Source: v.self(), Refresh: refreshBusy})
}

// fill finds a tray's oldest needs, and counts its sessions.
func (v *visit) fill(t *tray) (err error) {
	if t.page, err = v.find(t.query); err != nil {
		return err
	}
	t.Count = int64(len(t.page.Sessions))
	if t.page.Next != "" || t.query.After != "" {
		// A Match would have every log read. Without it, the count includes the few retries that are still quick.
		all := t.query
		all.Labels, all.Match = v.viewer.Labels, nil
		total, err := v.host.CountUpTo(v.Context(), all, mostCounted)
		if err != nil {
			return err
		}
		t.Count = int64(total)
	}
	for _, session := range t.page.Sessions {
		var pending *host.Request
		if t.Kind == needsAnswer { // A summary does not hold the questions.
			view, err := v.view(session.Session)
			if errors.Is(err, errNoSession) {
				continue
			} else if err != nil {
				return err
			}
			session, pending = view.Summary, view.Pending()
		}
		for _, n := range v.needsOf(session, pending) {
			if n.Named = true; n.Kind == t.Kind {
				t.needs = append(t.needs, n)
			}
		}
	}
	return nil
}
