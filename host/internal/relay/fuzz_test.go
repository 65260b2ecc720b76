package relay_test

import (
	"testing"

	"github.com/refold/refold/eventlog/codec"
	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/host/internal/relay"
)

// A command that one host can decode must reach the next as the same command.
func FuzzRequest(f *testing.F) {
	id := event.ID{1}
	for _, command := range []fold.Command{
		fold.StartTurn{Input: event.Input{Text: "hello"}}, fold.CompleteCall{Call: id, Result: "passed"}, fold.ResolveCall{Call: id},
		fold.SetApprovalMode{Mode: event.AllowAll, Client: "editor"}, fold.SetFactsIfUnset{Plugins: fold.PluginOptions{"acme": {"region": `"north"`}}},
	} {
		in, err := fold.NewIntake(id, command)
		if err != nil {
			f.Fatal(err)
		}
		f.Add(codec.Marshal(&relay.Request{Command: relay.EncodeCommand(in), Sender: relay.EncodeSender(&fold.Sender{Pool: "support"})}))
	}
	f.Add(codec.Marshal(&relay.Answer{Result: relay.EncodeResult(fold.Ack{}, &fold.CallError{Problem: fold.CallExpired})}))
	f.Fuzz(func(t *testing.T, data []byte) {
		var answer relay.Answer
		if codec.Unmarshal(data, &answer) == nil {
			if _, err := answer.Result.Decode(); err != nil {
				_ = err.Error()
			}
		}
		request, err := relay.DecodeRequest(data)
		if err != nil || request.Command == nil {
			return
		}
		in, err := request.Command.Decode()
		if err != nil {
			return
		}
		passed := relay.EncodeCommand(in)
		again, err := passed.Decode()
		if err != nil || string(relay.EncodeCommand(again).Payload) != string(passed.Payload) {
			t.Fatalf("%+v was passed on as %+v (%v)", in.Command(), again.Command(), err)
		}
	})
}
