package fold_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/projections"
)

// A host that loads a session knows only its state, and must end the same spans as one that has seen it all.
func TestATimelineThatBeginsAtAnyStateEndsTheSameSpans(t *testing.T) {
	outline := func(spans []projections.Span) (lines []string) {
		for _, span := range spans {
			// A state does not keep when a compaction or a hand-over began, or a model call that has not been logged.
			if span.Kind == projections.ToolSpan || span.Kind == projections.WaitSpan || span.Kind == projections.TurnSpan && span.Item == (event.ID{}) {
				lines = append(lines, fmt.Sprint(span.Kind, span.ID(), span.Name, span.Status, span.Began, span.Ended))
			}
		}
		slices.Sort(lines)
		return lines
	}
	kinds := map[projections.SpanKind]bool{}
	for seed := range uint64(60) {
		var whole, reloaded *projections.Timeline
		parents, ended, seen := map[event.ID]bool{}, map[event.ID]bool{{}: true}, 0
		d := wander(t, seed, 80, func(d *driver) {
			if whole == nil {
				whole, reloaded = projections.NewTimeline(d.state.Header.Session), projections.NewTimeline(d.state.Header.Session)
			}
			for _, r := range d.log[seen:] {
				whole.Apply(r.Time, r.Event)
				reloaded.Apply(r.Time, r.Event)
			}
			if got, want := outline(reloaded.TakeEnded()), outline(whole.TakeEnded()); !slices.Equal(got, want) {
				t.Fatalf("seed %d, after event %d: ended\n%q\nand not\n%q", seed, seen, got, want)
			}
			seen, reloaded = len(d.log), projections.TimelineOf(d.state)
		})
		again := projections.NewTimeline(d.state.Header.Session)
		for _, r := range d.log {
			again.Apply(r.Time, r.Event)
		}
		for _, span := range slices.Concat(again.TakeEnded(), again.Open) {
			if ended[span.ID()] {
				t.Fatalf("seed %d: two spans have the id of %+v", seed, span)
			}
			ended[span.ID()], parents[span.Parent()], kinds[span.Kind] = true, true, true
		}
		for parent := range parents {
			if !ended[parent] {
				t.Fatalf("seed %d: span %s has parts, and does not exist", seed, parent)
			}
		}
	}
	if len(kinds) != 5 {
		t.Errorf("the moves reach only %v", kinds)
	}
}
