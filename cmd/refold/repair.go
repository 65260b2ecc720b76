package main

import (
	"context"

	"github.com/refold/refold/host"
)

type repairCmd struct {
	sessionArg
	JSON bool `help:"Print the result as JSON."`
}

func (*repairCmd) Help() string {
	return "It copies all that is readable, before and after the damage, and says what was lost. The original is left alone.\n\n" +
		"Example:\n\n\trefold repair 0198f0aa"
}

type repairResult struct {
	Session  host.ID       `json:"sessionId"`
	Source   host.ID       `json:"sourceSessionId"`
	Turns    int           `json:"turnCount"`
	Kept     int           `json:"keptEvents"`
	Dropped  int           `json:"droppedEvents"`
	Unqueued int           `json:"droppedQueuedTurns"`
	Lost     []repairSpan  `json:"lostEvents"`
	Damage   []repairPlace `json:"damage"`
}

type repairSpan struct {
	First uint64 `json:"first"`
	Last  uint64 `json:"last"`
}

type repairPlace struct {
	Segment string `json:"segment"`
	Offset  int64  `json:"offset"`
}

func (c *repairCmd) Run(ctx context.Context, a *app) error {
	st, id, err := c.find(ctx, a)
	if err != nil {
		return err
	}
	r, err := withSpinner("repairing", func() (*host.Repaired, error) { return st.Repair(ctx, id) })
	if err != nil {
		return err
	}
	result := repairResult{
		Session: r.Session, Source: id, Turns: r.Turns, Kept: r.Kept, Dropped: r.Dropped, Unqueued: r.Unqueued,
		Lost: []repairSpan{}, Damage: []repairPlace{},
	}
	for _, span := range r.Lost {
		result.Lost = append(result.Lost, repairSpan{uint64(span.First), uint64(span.Last)})
	}
	for _, place := range r.Damage {
		result.Damage = append(result.Damage, repairPlace(place))
	}
	if c.JSON {
		return a.printJSON(result)
	}
	a.printf("salvaged %d events and %d turns into session %s\n", r.Kept, r.Turns, r.Session)
	for _, place := range r.Damage {
		a.printf("lost: what was at segment %s, offset %d\n", place.Segment, place.Offset)
	}
	for _, span := range r.Lost {
		a.printf("lost: events %d to %d\n", span.First, span.Last)
	}
	if r.Dropped > 0 {
		a.printf("lost: %d readable events that depended on those\n", r.Dropped)
	}
	if r.Unqueued > 0 {
		a.printf("lost: %d turns that were queued\n", r.Unqueued)
	}
	if len(r.Lost) > 0 && r.Lost[0].First == 1 {
		a.printf("lost: the session's start, with its workspace and first pins; state them when you first open the copy, as with --dialect\n")
	}
	if len(r.Damage)+len(r.Lost)+r.Dropped == 0 {
		a.printf("no event was lost\n")
	} else {
		a.printf("A pin, a mode change or a command id that was recorded there is gone too: check with refold show.\n")
	}
	return nil
}
