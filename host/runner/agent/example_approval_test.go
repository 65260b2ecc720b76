package agent_test

import (
	"context"
	"fmt"
	"os"

	"github.com/refold/refold/eventlog/disk"
	"github.com/refold/refold/host"
	"github.com/refold/refold/host/runner/agent"
	"github.com/refold/refold/host/runner/agent/agenttest"
)

// A tool that no rule covers waits for a person's approval, and then runs at most once.
func Example_approval() {
	ctx, dir := context.Background(), must(os.MkdirTemp("", "refold"))
	defer os.RemoveAll(dir)
	model := agenttest.Script(agenttest.Call("refund", `{"Order":"A1"}`), agenttest.Say("It is refunded."))

	refund := func(_ context.Context, in struct{ Order string }) (string, error) {
		fmt.Println("refunding", in.Order)
		return "done", nil
	}
	support := agent.Agent{Model: model, Tools: []agent.Tool{agent.Func("refund", "Refunds an order.", refund)}}
	h := must(host.New(host.Config{Store: must(disk.New(dir, disk.Options{})), NewRunner: support.New, Pool: "support"}))
	defer h.Close(ctx)

	session := must(h.Create(ctx, host.StartOptions{}))
	ack := must(h.Submit(ctx, session, host.NewID(), host.StartTurn{Input: host.Input{Text: "Refund order A1"}}))
	for e, err := range h.Subscribe(ctx, session, host.Cursor{}) {
		if request, ok := must(e, err).Fact.(*host.ApprovalRequested); ok {
			// This could as well come tomorrow, on another replica.
			must(h.Submit(ctx, session, host.NewID(), host.DecideApproval{Approval: request.Approval, Choice: host.AllowOnce, By: "staff"}))
			break
		}
	}
	fmt.Println(must(h.Await(ctx, session, ack.Subject)).Answer)
	// Output:
	// refunding A1
	// It is refunded.
}
