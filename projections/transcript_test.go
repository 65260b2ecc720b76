package projections_test

import (
	"testing"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/projections"
)

func TestATranscriptDoesNotHoldAWholeTurn(t *testing.T) {
	var transcript projections.Transcript
	call := func(id byte, status event.Status) event.Item {
		return event.Item{ID: event.ID{id}, Type: event.ToolCall, Status: status}
	}
	for i, step := range []struct {
		event event.Event
		final string // the ids that it releases
	}{
		{&event.ItemEnded{ID: event.ID{'p'}, Type: event.UserMessage, Status: event.Completed}, ""},
		{new(event.ItemStarted(call('a', event.InProgress))), "p"},
		{new(event.ItemStarted(call('b', event.InProgress))), ""},
		{new(event.ItemStarted(call('c', event.InProgress))), ""},
		{new(event.ItemEnded(call('b', event.Completed))), ""},
		{new(event.ItemEnded(call('a', event.Completed))), "ab"},
		{new(event.ItemEnded(call('c', event.Failed))), "c"},
		{&event.TurnEnded{}, ""},
	} {
		final := ""
		for _, entry := range transcript.Apply(event.Record{Event: step.event}) {
			final += string(entry.ID[:1])
		}
		if final != step.final {
			t.Errorf("event %d released %q, want %q", i, final, step.final)
		}
	}
}
