package agent_test

import (
	"context"
	"fmt"
	"os"

	"github.com/refold/refold/eventlog/disk"
	"github.com/refold/refold/host"
)

func notify(_ context.Context, d host.Delivery) error {
	switch fact := d.Fact.(type) {
	case *host.ApprovalRequested:
		fmt.Println(d.Labels["tenant"], "must approve", fact.Call.Tool)
	case *host.TurnEnded:
		fmt.Println(d.Labels["tenant"], "has an answer:", d.Result.Answer)
	}
	return nil
}

func Example_sink() {
	ctx, dir := context.Background(), must(os.MkdirTemp("", "sessions"))
	defer os.RemoveAll(dir)
	store := must(disk.New(dir, disk.Options{}))
	config := host.Config{Store: store, NewRunner: forecaster.New, Sinks: map[string]host.Sink{"notify": notify}}
	config.Approval.Allow = []string{"forecast"}
	h := must(host.New(config))
	defer h.Close(ctx) // It waits for the deliveries under way.

	session := must(h.Create(ctx, host.StartOptions{Labels: host.Labels{"tenant": "north"}}))
	ack := must(h.Submit(ctx, session, host.NewID(), host.StartTurn{Input: host.Input{Text: "And Bergen?"}}))
	must(h.Await(ctx, session, ack.Subject))
	// Output: north has an answer: Take an umbrella.
}
