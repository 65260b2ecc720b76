package inspect

import (
	"fmt"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
)

// sessionPage is what the pages of one session share.
type sessionPage struct {
	*host.View
	Path   string // of its first page
	Tab    string
	Needs  []need
	MayAct bool
	// ForkKey makes one fork of two clicks. It is zero if the host cannot fork.
	ForkKey host.ID
}

func (v *visit) sessionPage(view *host.View, tab string) sessionPage {
	p := sessionPage{View: view, Path: pathOf(view.Session), Tab: tab, Needs: v.needsOf(view.Summary, view.Pending()), MayAct: v.viewer.MayAct}
	if v.host.Durable() {
		p.ForkKey = host.NewID()
	}
	return p
}

func pathOf(session host.ID) string { return "sessions/" + session.String() }

// Facts returns the session's pins, but for its labels.
func (p sessionPage) Facts() (pins []event.Pin) {
	labels := host.Labels{}.Options()
	for _, pin := range p.Pins {
		if _, isLabel := labels[pin.Plugin]; !isLabel {
			pins = append(pins, pin)
		}
	}
	return pins
}

// transcriptPage is a window of a session's turns.
type transcriptPage struct {
	sessionPage
	Shown          []*turn
	Earlier, Later string // addresses of the windows beside it
	IsPruned       bool   // just before it
}

func showSession(v *visit, view *host.View) error {
	w, err := v.window(view)
	if err != nil {
		return err
	}
	earliest, err := view.Earliest(v.Context())
	if err != nil {
		return err
	}
	story, last, err := v.read(view, w)
	if err != nil {
		return err
	}
	content := transcriptPage{sessionPage: v.sessionPage(view, "turns"), Shown: story.turns}
	shown := page{template: "session", Title: titleOf(view.Summary), Section: "sessions", Content: &content}
	if w.from > earliest.Seq+1 {
		content.Earlier = fmt.Sprintf("%s?before=%d", content.Path, w.from)
	} else {
		content.IsPruned = earliest.Seq > 0
	}
	// The script asks for the same start each time, so that no turn leaves the top of the page.
	shown.Source, shown.Refresh = fmt.Sprintf("%s?from=%d", content.Path, w.from), refreshQuiet
	if last < view.Seq {
		content.Later, shown.Source = fmt.Sprintf("%s?from=%d", content.Path, last+1), v.self()
	} else {
		shown.Stream = content.Path + "/stream"
	}
	if view.Phase == host.PhaseRunning || view.Phase == host.PhaseWaiting {
		shown.Refresh = refreshBusy
	}
	const allOpenUpTo = 3
	for i, t := range story.turns {
		t.IsOpen = len(story.turns) <= allOpenUpTo || i == len(story.turns)-1 || t.ID.String() == v.FormValue("turn")
	}
	return v.show(shown)
}

// read folds as much of a window as fits a page, and returns the position of the last event that did.
func (v *visit) read(view *host.View, w window) (s *story, last event.Seq, err error) {
	s = newStory(view)
	var filled load
	last = min(w.from-1, view.Seq)
	for record, err := range view.Records(v.Context(), w.from) {
		if err != nil {
			return nil, 0, err
		}
		_, startsTurn := record.Event.(*event.TurnStarted)
		if record.Seq > w.to || filled.fills(windowGrowth) || startsTurn && len(s.turns) >= windowGrowth*windowTurns {
			break
		}
		filled.add(record.Event)
		s.apply(record.Record)
		last = record.Seq
	}
	if last < view.Seq {
		s.cut()
		return s, last, nil
	}
	for _, e := range view.Unlogged() {
		s.apply(event.Record{Time: view.Updated, Event: e})
	}
	s.reach(v.now)
	return s, last, nil
}
