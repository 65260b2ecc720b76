package host

import (
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/host/stored"
	"github.com/refold/refold/projections"
)

// maxPhraseBytes is the longest text that a query can search for.
const maxPhraseBytes = 4 << 10

type (
	// Phase is what a session is doing, in one word that is the same on every host.
	Phase = projections.Phase
	// Wait is something that a session waits for: its Kind, the ID of its request or call, and when it is Due.
	Wait = fold.Wait
	// WaitKind is what a turn waits for.
	WaitKind = event.WaitKind
)

// The phases of a [Summary].
const (
	PhaseIdle     = projections.PhaseIdle     // nothing is unfinished, and the last turn did not fail
	PhaseRunning  = projections.PhaseRunning  // a turn is under way or queued, and waits for nothing
	PhaseWaiting  = projections.PhaseWaiting  // for what the summary's WaitingFor says
	PhaseStranded = projections.PhaseStranded // work has been due for a minute, and no host has the session
	PhaseFailed   = projections.PhaseFailed   // nothing is unfinished, and the last turn failed
)

// Query selects the sessions that match all of its fields that are not zero.
type Query struct {
	// The store's catalog answers these without reading any log.

	Labels        Labels // a session must have all of them, and may have more
	Pool          string
	Parent        ID
	Name          string // the whole of it, in any letter case
	ShortID       string // how the session's id begins or ends
	Waiting       bool   // for a person's decision or answer; a child's request counts as its parent's
	Unfinished    bool   // a turn is running, parked or queued
	Phase         Phase
	WaitsFor      WaitKind // one of its waits is of this kind; a child's request counts as its parent's
	Unknown       bool     // it has a call whose outcome is unknown, and that nobody has resolved
	Undelivered   bool     // a sink has yet to be given one of its events
	UpdatedAfter  time.Time
	UpdatedBefore time.Time

	// These read a little of each session that the fields above leave.

	Workspace string
	// Title is text in the session's name or first prompt, in any letter case.
	Title string
	// Match is any further test. It is called from several goroutines at once.
	Match func(Summary) bool

	// Text is text in a message, a tool call, a result or the name, in any letter case. It reads
	// the whole log of each session that the other fields leave. Pruned turns are not searched.
	Text string

	// Stored makes an ephemeral host search [Config.Catalog] and not its own sessions.
	Stored bool

	// OldestFirst reverses the order.
	OldestFirst bool

	// Limit is the most sessions that the page holds. Zero is all of them.
	Limit int
	// After is the Next of the page before, which must be from the same query. A session
	// that is updated between two pages becomes the newest: it is on no later page, or with OldestFirst on the last.
	After string
}

// Page is a part of what a [Query] selects.
type Page struct {
	// Sessions has the most recently updated first, unless the query reverses that. Opening a session does not update it.
	Sessions []Summary
	// Next is the After of the next page, or "" if this is the last.
	Next string
	// Unreadable is the sessions that were passed over because their logs could not be read.
	Unreadable []Unreadable
}

// Unreadable is a session whose log is damaged, too new, or out of reach.
type Unreadable struct {
	Session ID
	Err     error
	// Selected says that the store's catalog still knows the session, and that what it knows matches the query.
	Selected bool
}

// PageTokenError reports a [Query.After] that is not the Next of a page.
type PageTokenError struct{ Token string }

func (e *PageTokenError) Error() string {
	return fmt.Sprintf("%.100q is not a place in a list of sessions: ask for the first page again", e.Token)
}

// pageToken is the place of a page's last row, so it means the same to every host.
func pageToken(last eventlog.Position) string {
	return fmt.Sprintf("list1:%d:%s", int64(last.Updated), last.Session)
}

func parsePageToken(token string) (eventlog.Position, error) {
	if token == "" {
		return eventlog.Position{}, nil
	}
	// Whatever fails to parse also fails the round trip.
	updatedText, sessionText, _ := strings.Cut(strings.TrimPrefix(token, "list1:"), ":")
	updated, _ := strconv.ParseInt(updatedText, 10, 64)
	session, _ := event.ParseID(sessionText)
	position := eventlog.Position{Updated: event.Time(updated), Session: session}
	if pageToken(position) != token {
		return eventlog.Position{}, &PageTokenError{token}
	}
	return position, nil
}

func (q *Query) validate() error {
	if q.Limit < 0 {
		return &fold.InvalidError{Field: "the query's limit", Problem: "must not be negative"}
	}
	if !slices.Contains([]Phase{"", PhaseIdle, PhaseRunning, PhaseWaiting, PhaseStranded, PhaseFailed}, q.Phase) {
		return &fold.InvalidError{Field: "the query's phase", Problem: "must be idle, running, waiting, stranded or failed"}
	}
	if q.WaitsFor != "" && !q.WaitsFor.Valid() {
		return &fold.InvalidError{Field: "the kind of wait", Problem: "must be approval, question, call, timer or retry"}
	}
	for _, phrase := range []string{q.Title, q.Text} {
		if len(phrase) > maxPhraseBytes || !utf8.ValidString(phrase) {
			return &fold.InvalidError{Field: "the text to search for", Problem: fmt.Sprintf("must be at most %d bytes of UTF-8", maxPhraseBytes)}
		}
	}
	return q.Labels.Validate()
}

// forCatalog returns the part of the query that a catalog answers, for the rows that come after a place in that catalog.
func (q *Query) forCatalog(now event.Time, after eventlog.Position) eventlog.Query {
	if !q.UpdatedBefore.IsZero() {
		// The zero id comes after every session of its millisecond.
		newestExcluded := eventlog.Position{Updated: event.At(q.UpdatedBefore) + 1}
		if newestExcluded.Follows(after) {
			after = newestExcluded
		}
	}
	rows := eventlog.Query{
		Labels: stored.LabelDigests(q.Labels), Pool: eventlog.PoolDigest(q.Pool), Parent: q.Parent,
		Name: eventlog.NameDigest(q.Name), ShortID: strings.ToLower(q.ShortID),
		Waiting: q.Waiting, Unfinished: q.Unfinished, After: after, Exhaustive: q.Limit == 0,
		Marks: stored.MarksFor(q.Phase, q.WaitsFor),
	}
	if q.Unknown {
		rows.Marks |= eventlog.MarkUnknown
	}
	if q.Undelivered {
		rows.Marks |= eventlog.MarkUndelivered
	}
	switch q.Phase {
	case PhaseWaiting:
		rows.Unfinished = true
	case PhaseStranded:
		rows.DueBy, rows.Unleased = now-event.Time(projections.StrandedAfter.Milliseconds()), true
	default:
	}
	return rows
}

// needsEveryLog reports whether no session can be known to match from its row alone.
func (q *Query) needsEveryLog() bool {
	return q.Workspace != "" || q.Title != "" || q.Text != "" || q.Match != nil || q.Phase == PhaseIdle || q.Phase == PhaseWaiting
}

func (q *Query) isTooOld(updated event.Time) bool {
	return !q.UpdatedAfter.IsZero() && !updated.Time().After(q.UpdatedAfter)
}

func (q *Query) isTooNew(updated event.Time) bool {
	return !q.UpdatedBefore.IsZero() && !updated.Time().Before(q.UpdatedBefore)
}

// matchesSummary applies the fields that need nothing but a session's summary.
func (q *Query) matchesSummary(s *Summary) bool {
	switch {
	case q.isTooOld(s.Updated), q.isTooNew(s.Updated), q.Phase != "" && q.Phase != s.Phase:
		return false
	case q.Workspace != "" && (s.Workspace == "" || filepath.Clean(s.Workspace) != filepath.Clean(q.Workspace)):
		return false
	}
	return q.Match == nil || q.Match(*s)
}
