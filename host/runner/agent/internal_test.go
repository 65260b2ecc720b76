package agent

import (
	"math/rand/v2"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/projections"
)

func TestAnyHistoryBecomesAlternatingMessages(t *testing.T) {
	call := []event.Result{{Call: event.Call{Tool: "a tool", Args: "["}, Status: event.Cancelled}}
	kinds := []event.Message{
		{Role: event.User, Text: "prompt"}, {Role: event.User, Text: " "}, {Role: event.Engine, Text: "note"},
		{Role: event.Assistant, Text: "reply"}, {Role: event.Assistant, Text: "\n"}, {Role: event.Assistant, Results: call},
	}
	random := rand.New(rand.NewPCG(1, 2))
	for range 2000 {
		history := make([]event.Message, random.IntN(7))
		for i := range history {
			history[i] = kinds[random.IntN(len(kinds))]
		}
		next := event.User
		messages, _ := new(renderCache).render(history, event.Rendering{API: "api", Model: "model", ResultLimit: maxResultBytes})
		for _, message := range messages {
			if message.Role != next || isBlank(message.Text) && len(message.Results) == 0 {
				t.Fatalf("%+v gave %+v, when the %s should have said something", history, message, next)
			}
			next = event.Assistant
			if message.Role == event.Assistant && len(message.Results) == 0 {
				next = event.User
			}
		}
		if next != event.Assistant {
			t.Fatalf("%+v does not end at the model's turn", history)
		}
	}
	if call[0].Call.Tool != "a tool" || call[0].Output != "" {
		t.Errorf("the history, which later steps share, was changed to %+v", call)
	}
}

func TestTextIsCutAtWholeCharactersWithinItsLimit(t *testing.T) {
	text := strings.Repeat("aé€😀", 100)
	for limit := minResultBytes; limit <= len(text); limit++ {
		for _, cut := range []string{projections.Elide(text, limit), firstPiece(text, limit)} {
			if len(cut) > limit || len(cut) < limit-12 || !utf8.ValidString(cut) {
				t.Fatalf("a limit of %d gave %d bytes: %q", limit, len(cut), cut)
			}
		}
	}
}
