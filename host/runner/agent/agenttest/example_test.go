package agenttest_test

import (
	"context"
	"sync/atomic"
	"testing"

	"github.com/refold/refold/host"
	"github.com/refold/refold/host/runner/agent"
	"github.com/refold/refold/host/runner/agent/agenttest"
)

func TestAPaymentIsNotRepeatedAfterACrash(t *testing.T) {
	var payments atomic.Int32
	pay := func(context.Context, struct{}) (string, error) {
		payments.Add(1)
		return "paid", nil
	}
	cashier := agent.Agent{
		// This model is stubborn: whatever it is told, it asks to pay twice.
		Model: agenttest.Script(agenttest.Call("pay", "{}"), agenttest.Call("pay", "{}"), agenttest.Say("Please check.")),
		Tools: []agent.Tool{agent.Func("pay", "Pays the bill.", pay)},
	}
	h := agenttest.NewHost(t, host.Config{NewRunner: cashier.New, Approval: host.Policy{Mode: host.AllowAll}})
	session := h.NewSession(nil)

	h.CrashAt(agenttest.AfterTool("pay"))
	turn := h.Prompt(session, "Pay my bill.")
	h.AwaitCrash()
	h.Restart()

	if result := h.Result(session, turn); result.Terminal != host.Completed {
		t.Errorf("the turn ended %s", result.Terminal)
	}
	if payments.Load() != 1 || !h.Calls(session)[0].OutcomeUnknown {
		t.Errorf("paid %d times, with the calls %+v", payments.Load(), h.Calls(session))
	}
}
