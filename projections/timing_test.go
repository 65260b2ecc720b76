package projections_test

import (
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/projections"
)

func TestTimingsCountEachMomentOnce(t *testing.T) {
	turn, next, job, lookup := event.ID{1}, event.ID{2}, event.ID{3}, event.ID{4}
	call := func(id event.ID) event.Item {
		return event.Item{ID: id, Type: event.ToolCall, Call: &event.Call{Tool: "tool"}}
	}
	commits := []struct {
		at     event.Time
		events []event.Event
	}{
		{1000, []event.Event{&event.TurnStarted{Turn: turn}}},
		{1001, []event.Event{
			&event.ModelCalled{Step: 1, Began: 1000, FirstToken: 1001}, new(event.ItemStarted(call(job))), new(event.ItemStarted(call(lookup))),
			&event.StepEnded{}, &event.ApprovalRequested{Item: job},
		}},
		{1011, []event.Event{&event.ApprovalResolved{Item: job}, &event.ActionPermitted{Item: job}}},
		{1111, []event.Event{&event.WaitBegan{Item: job, For: event.ForCall}, &event.ActionPermitted{Item: lookup}}},
		{1311, []event.Event{new(event.ItemEnded(call(lookup)))}},
		{2311, []event.Event{new(event.ItemEnded(call(job)))}},
		{12311, []event.Event{&event.SessionResumed{}, &event.TurnSuspended{Crash: true}}},
		{12313, []event.Event{&event.TurnSuspended{}}},
		{32313, []event.Event{&event.SessionResumed{}}},
		{32317, []event.Event{&event.TurnEnded{Turn: turn}}},
		{90000, []event.Event{&event.TurnStarted{Turn: next}}},
		{80000, []event.Event{&event.WaitBegan{For: event.ForRetry}}}, // The clock has gone back.
		{90005, []event.Event{&event.WaitEnded{}}},
	}
	var timings projections.Timings
	for _, commit := range commits {
		for _, e := range commit.events {
			timings.Apply(event.Record{Time: commit.at, Event: e})
		}
	}
	want := []projections.Timing{
		{
			Turn: turn, TotalMs: 31317, Ended: true, ModelMs: 7, ToolsMs: 300, NoHostMs: 30000, FirstTokenMs: 1,
			WaitsMs: map[event.WaitKind]int64{event.ForApproval: 10, event.ForCall: 1000},
		},
		{Turn: next, TotalMs: 5, WaitsMs: map[event.WaitKind]int64{event.ForRetry: 5}},
	}
	if diff := cmp.Diff(want, timings.Turns); diff != "" {
		t.Error(diff)
	}
}
