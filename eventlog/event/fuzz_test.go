package event_test

import (
	"bytes"
	"testing"

	"github.com/refold/refold/bench/sim/budget"
	"github.com/refold/refold/eventlog/event"
)

func fuzzEncode(events ...event.Event) []byte {
	var encoder event.Encoder
	for _, e := range events {
		encoder.Add(e)
	}
	return encoder.Payload()
}

// FuzzDecode gives the decoder any payload, as if its frame's checksum were
// valid. Whatever it accepts must have one stable encoding.
func FuzzDecode(f *testing.F) {
	id := event.ID{1}
	call := event.Call{ID: "c", Tool: "ask", Args: "{}", Questions: []event.Question{{ID: "q", Options: []string{"a", "b"}}}}
	seeds := []event.Event{
		&event.SessionCreated{Session: id, Mode: event.AllowAll, Model: event.Model{ID: "m", Chosen: true}},
		&event.CommandReceived{Command: id, Method: "turn/start", Signature: event.Signature{2}},
		&event.CommandSettled{Command: id, Outcome: event.Accepted, Detail: &event.Detail{Pins: 2}},
		&event.TurnQueued{Turn: id, Input: event.Input{Text: "hi", Images: []event.Image{{Data: []byte{3}, Width: 300}}}},
		&event.ItemStarted{ID: id, Type: event.ToolCall, Call: &call},
		&event.PromptSettled{Prompt: id, Answers: []event.Answer{{Question: "q", Labels: []string{"a"}}}},
		&event.SettingsChanged{Prompt: new(""), Generation: &event.Generation{TopP: new(0.5)}},
		&event.Checkpoint{Floor: 9, State: []byte{4}, Context: []event.Message{{Results: []event.Result{{Call: call}}}}},
	}
	for _, e := range seeds {
		f.Add(fuzzEncode(e), uint32(1))
	}
	f.Add(fuzzEncode(seeds...), uint32(len(seeds)))

	f.Fuzz(func(t *testing.T, payload []byte, count uint32) {
		var decoder event.Decoder
		var events []event.Event
		var err error
		budget.Check(t, len(payload), func() { events, err = decoder.Decode(nil, payload, int(count)) })
		if err != nil {
			return
		}
		first := fuzzEncode(events...)
		if events, err = decoder.Decode(nil, first, int(count)); err != nil {
			t.Fatalf("the encoding of accepted events does not decode: %v", err)
		}
		if second := fuzzEncode(events...); !bytes.Equal(first, second) {
			t.Fatalf("a round trip changed the encoding from %x to %x", first, second)
		}
	})
}
