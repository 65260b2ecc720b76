package inspect

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
	"github.com/refold/refold/projections"
)

// story folds a window of a session's events into turns. It keeps no more of a text than a page shows.
type story struct {
	view    *host.View
	turns   []*turn
	entries map[host.ID]*entry // by item

	spans   *projections.Timeline
	timings projections.Timings
	now     event.Time // of the last event
}

// turn is one turn, and what happened between its end and the next.
type turn struct {
	ID       host.ID // zero for what comes before the window's first turn
	Began    event.Time
	End      *event.TurnEnded
	Retries  host.ID
	Prompt   string
	Badge    badge
	Entries  []*entry
	Timeline timeline

	BeganEarlier bool // than the window
	IsReplaced   bool
	IsOpen       bool // on the page
}

// entry is a message, a tool call, a summary, or with no Type a note.
type entry struct {
	Key   string
	Type  event.ItemType
	Seq   event.Seq // of its latest revision; 0 if that is not yet logged
	Time  event.Time
	Badge badge // zero if there is nothing to remark
	Text  excerpt
	// Remarks are short facts about it, such as that its arguments were edited.
	Remarks []string
	Images  int
	IsDraft bool

	Tool  string
	Args  arguments
	Child host.ID
}

func newStory(view *host.View) *story {
	return &story{view: view, entries: map[host.ID]*entry{}, spans: projections.NewTimeline(view.Session)}
}

func (s *story) apply(r event.Record) {
	s.now = r.Time
	item, isItem := projections.EntryOf(r)
	_, isRestated := r.Event.(*event.ItemUpdated) // which can follow the end of its turn
	if isSet(item.Turn) && !isRestated && !slices.ContainsFunc(s.turns, func(t *turn) bool { return isSet(t.ID) }) {
		// The window begins within this turn.
		s.apply(event.Record{Seq: r.Seq, Time: r.Time, Event: &event.TurnStarted{Turn: item.Turn}})
		s.latest().BeganEarlier = true
	}
	s.spans.Apply(r.Time, r.Event)
	s.timings.Apply(r)
	switch e := r.Event.(type) {
	case *event.TurnStarted:
		s.turns = append(s.turns, &turn{ID: e.Turn, Began: r.Time, Retries: e.Retries, IsReplaced: s.view.Replaced().Contains(r.Seq)})
	case *event.TurnEnded:
		t := s.latest()
		t.End, t.Badge = e, statusBadge(e.Terminal)
		if timings := s.timings.Turns; len(timings) > 0 {
			t.Timeline.Timing = &timings[len(timings)-1]
		}
	case *event.ChildStarted:
		if call := s.entries[e.Item]; call != nil {
			call.Child = e.Child
		}
	case *event.CallResolved:
		if call := s.entries[e.Call.Item]; call != nil {
			call.Badge = findingBadges[e.Call.Standing]
		}
	}
	if isItem {
		s.addItem(item)
	} else if note := noteOn(r.Event); note.Text != "" {
		s.add(&entry{Key: fmt.Sprint("note-", r.Seq, r.Event.Kind()), Seq: r.Seq, Time: r.Time, Badge: badge{Tone: note.Tone}, Text: excerptOf(note.Text)})
	}
	for _, span := range s.spans.TakeEnded() {
		s.draw(span)
	}
}

var findingBadges = map[event.Standing]badge{event.Happened: {good, "found to have happened"}, event.NotHappened: {quiet, "found not to have happened"}}

func (s *story) latest() *turn {
	if len(s.turns) == 0 {
		s.turns = []*turn{{Began: s.now}}
	}
	return s.turns[len(s.turns)-1]
}

func (s *story) add(e *entry) {
	t := s.latest()
	t.Entries = append(t.Entries, e)
}

func (s *story) addItem(item projections.Entry) {
	e := s.entries[item.ID]
	if e == nil {
		e = &entry{Key: item.ID.String(), Type: item.Type, Time: item.Time}
		s.entries[item.ID] = e
		s.add(e)
	}
	e.Seq, e.Text, e.Images, e.Remarks = item.Seq, excerptOf(cmp.Or(item.Display, item.Text)), len(item.Images), remarksOn(&item.Item)
	e.IsDraft = item.Status == host.InProgress && item.Call == nil
	switch {
	case item.OutcomeUnknown:
		e.Badge = unknownBadge
	case item.Status == host.Completed && item.Call == nil:
		e.Badge = badge{}
	default:
		e.Badge = statusBadge(item.Status)
	}
	if item.Call != nil {
		e.Tool, e.Args = item.Call.Tool, readArguments(item.Call.Args)
	}
	if t := s.latest(); item.Type == host.UserMessage && t.Prompt == "" {
		t.Prompt = event.Cut(e.Text.Text, 200)
	}
}

func remarksOn(item *host.Item) (remarks []string) {
	for _, remark := range []struct {
		applies bool
		text    string
	}{
		{item.Steered, "sent during the turn"},
		{item.Retracted, "taken back"},
		{item.Display != "", "the model was sent another text"},
		{item.Edited, "a person edited the arguments"},
		{item.NoEffect, "it did not run"},
		{item.Failure != "" && item.Failure != item.Text && !item.OutcomeUnknown, event.Cut(item.Failure, 200)},
	} {
		if remark.applies {
			remarks = append(remarks, remark.text)
		}
	}
	return remarks
}

// draw puts a span on its turn's timeline. A compaction between turns has none.
func (s *story) draw(span projections.Span) {
	if t := s.latest(); span.Turn.ID == t.ID {
		var child host.ID
		if call := s.entries[span.Item]; call != nil {
			child = call.Child
		}
		t.Timeline.add(span, child)
	}
}

// cut ends a story whose session goes on beyond its window.
func (s *story) cut() { s.leaveOpen(s.now, badge{quiet, "goes on"}) }

// reach ends a story that has come to the present.
func (s *story) reach(now event.Time) {
	for _, draft := range s.view.Drafts() {
		if e := s.entries[draft.Item]; e != nil {
			e.Text = excerptOf(draft.Text)
		}
	}
	phase := phaseBadge(s.view.Summary)
	if call := s.entries[s.waitingCall()]; call != nil {
		call.Badge = phase
	}
	hasGap := slices.ContainsFunc(s.spans.Open, func(span projections.Span) bool { return span.Kind == projections.NoHostSpan })
	if running := s.view.Running(); running != nil && s.view.Phase == host.PhaseStranded && !hasGap {
		s.draw(projections.Span{Kind: projections.NoHostSpan, Turn: projections.TurnRef{ID: running.ID}, Began: max(s.now, s.view.WaitingFor.Due)})
	}
	s.leaveOpen(max(now, s.now), phase)
}

// waitingCall returns the item of the call that the session waits for, if there is one.
func (s *story) waitingCall() host.ID {
	switch pending := s.view.Pending(); {
	case pending == nil:
		return s.view.WaitingFor.ID
	case pending.Approval != nil:
		return pending.Approval.Item
	default:
		return pending.Prompt.Item
	}
}

// leaveOpen draws the spans that have not ended, up to a time.
func (s *story) leaveOpen(until event.Time, status badge) {
	if len(s.spans.Open) == 0 {
		return
	}
	for _, span := range s.spans.Open {
		s.draw(span)
	}
	if t := s.latest(); t.End == nil {
		t.Badge, t.Timeline.ended = status, until
	}
}
