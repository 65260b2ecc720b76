package projections_test

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/projections"
)

func TestCursorsSortAsStringsAndParseBack(t *testing.T) {
	var texts []string
	for _, c := range []projections.Cursor{{}, {Seq: 9}, {Seq: 9, Delta: 2}, {Seq: 9, Delta: 16}, {Seq: 10}, {Seq: 16}, {Seq: 1 << 40}} {
		c.Session = event.ID{7}
		if got, err := projections.ParseCursor(c.String()); got != c || err != nil {
			t.Errorf("%s parsed as %s (%v)", c, got, err)
		}
		texts = append(texts, c.String())
	}
	if !slices.IsSorted(texts) {
		t.Errorf("out of order: %q", texts)
	}
	for _, text := range []string{"", "no such cursor", texts[1] + " ", texts[1] + ".00000000", strings.Replace(texts[1], "v1", "v9", 1)} {
		if _, err := projections.ParseCursor(text); !errors.As(err, new(*projections.CursorError)) {
			t.Errorf("%q gave %v", text, err)
		}
	}
}

func TestTranscriptKeepsTheOrderOfOpeningAndTheLatestRevision(t *testing.T) {
	var transcript projections.Transcript
	var got []string
	for _, e := range []event.Event{
		&event.ItemEnded{ID: event.ID{1}, Text: "prompt"},
		&event.ItemStarted{ID: event.ID{2}},
		&event.ItemEnded{ID: event.ID{3}, Text: "steer"},
		&event.ItemUpdated{ID: event.ID{1}, Text: "retracted prompt"},
		&event.ItemEnded{ID: event.ID{2}, Text: "reply"},
		&event.TurnEnded{},
		&event.ItemStarted{ID: event.ID{4}, Text: "open"},
	} {
		for _, entry := range transcript.Apply(event.Record{Event: e}) {
			got = append(got, entry.Text)
		}
	}
	if want := []string{"retracted prompt", "reply", "steer"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
	if held := transcript.Flush(); len(held) != 1 || held[0].Text != "open" {
		t.Errorf("held back %+v", held)
	}
}

func TestAContextThatStartsInTheMiddleOfATurnIsStillValid(t *testing.T) {
	context := projections.TruncatedContext()
	for _, e := range []event.Event{
		&event.ItemEnded{Type: event.ToolCall, Status: event.Completed, Step: 3, Call: &event.Call{Tool: "read"}, Text: "contents"},
		&event.TurnRetracted{},
		&event.TurnEnded{},
	} {
		context.Apply(event.Record{Event: e})
	}
	got := context.Messages()
	if len(got) != 2 || got[0].Role != event.Engine || len(got[1].Results) != 1 || got[1].Results[0].Output != "contents" {
		t.Errorf("got %+v, want word of the loss and then the call with its result", got)
	}
}
