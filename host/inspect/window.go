package inspect

import (
	"strconv"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
	"github.com/refold/refold/projections"
)

// A session's page shows a window of its log, so that its cost does not grow with the session.
const (
	windowTurns  = 10
	windowEvents = 600
	windowBytes  = 512 << 10 // of the text that is shown
	// windowGrowth is how many times its first size a window can reach while a person follows it.
	windowGrowth = 2
)

// window is the positions of a run of events.
type window struct{ from, to event.Seq }

// load is how much of a page some events fill.
type load struct{ events, bytes int }

func (l *load) add(e event.Event) {
	l.events++
	l.bytes += min(projections.ViewEvent{Fact: e}.Size(), 2*maxExcerptBytes)
}

func (l load) fills(windows int) bool {
	return l.events >= windows*windowEvents || l.bytes >= windows*windowBytes
}

// window returns the events that the address asks for: from a turn on, from a position on, before a position, or else the latest.
func (v *visit) window(view *host.View) (w window, err error) {
	earliest, err := view.Earliest(v.Context())
	if err != nil {
		return w, err
	}
	floor := earliest.Seq + 1
	w.to = view.Seq
	switch {
	case v.FormValue("from") != "":
		w.from, err = parseSeq(v.FormValue("from"))
		w.from = max(w.from, floor)
		return w, err
	case v.FormValue("turn") != "":
		w.from, err = v.startOfTurn(view, v.FormValue("turn"))
		return w, err
	case v.FormValue("before") != "":
		before, err := parseSeq(v.FormValue("before"))
		if err != nil {
			return w, err
		}
		w.to = min(w.to, before-1)
	}
	w.from, err = v.startOfWindow(view, floor, w.to)
	return w, err
}

func parseSeq(text string) (event.Seq, error) {
	seq, err := strconv.ParseUint(text, 10, 62)
	if err != nil || seq == 0 {
		return 0, errNoPage
	}
	return event.Seq(seq), nil
}

// startOfWindow returns where the window that ends at a position begins. That is the start of a turn, unless one alone is too long.
func (v *visit) startOfWindow(view *host.View, floor, to event.Seq) (event.Seq, error) {
	var filled load
	var turns int
	var turnStart event.Seq
	for record, err := range view.RecordsBack(v.Context(), to) {
		if err != nil {
			return 0, err
		}
		if _, starts := record.Event.(*event.TurnStarted); starts {
			turns, turnStart = turns+1, record.Seq
		}
		filled.add(record.Event)
		switch {
		case record.Seq <= floor:
			return floor, nil
		case turns == windowTurns && turnStart == record.Seq && view.Turns > windowTurns, turns > 0 && filled.fills(1):
			return turnStart, nil
		case filled.fills(1):
			return record.Seq, nil
		}
	}
	return floor, nil
}

func (v *visit) startOfTurn(view *host.View, text string) (event.Seq, error) {
	turn, err := host.ParseID(text)
	if err != nil {
		return 0, errNoPage
	}
	for record, err := range view.RecordsBack(v.Context(), view.Seq) {
		if err != nil {
			return 0, err
		}
		if started, ok := record.Event.(*event.TurnStarted); ok && started.Turn == turn {
			return record.Seq, nil
		}
	}
	return 0, &host.TurnNotFoundError{Session: view.Session, Turn: turn}
}
