package mcp_test

import (
	"testing"
	"time"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/host"
	"github.com/refold/refold/host/runner/agent"
	"github.com/refold/refold/host/runner/agent/agenttest"
	"github.com/refold/refold/host/runner/agent/mcp"
)

func runnerWith(servers mcp.Servers) host.RunnerFactory {
	return agent.Agent{Model: relayModel, Sources: []agent.ToolSource{must(mcp.New(mcp.Config{Servers: servers}))}}.New
}

func TestWhichCallsRunAgainAfterACrash(t *testing.T) {
	for tool, wantRuns := range map[string]int{"s__echo": 2, "s__key": 2, "s__dotted_name-10c733ab": 1} {
		r := newRemote(t, remoteOptions{})
		r.IdempotentTools = []string{"key"}
		h := agenttest.NewHost(t, host.Config{NewRunner: runnerWith(mcp.Servers{"s": r.Server}), Approval: host.Policy{Mode: event.AllowAll}})
		session := h.NewSession(nil)
		h.CrashAt(agenttest.AfterTool(tool))
		turn := h.Prompt(session, tool+" {}")
		h.AwaitCrash()
		h.Restart()
		equal(t, h.Result(session, turn).Terminal, event.Completed)
		equal(t, len(r.entered), wantRuns)
	}
}

func TestARecordedCallReachesOnlyTheServerThatItWasMadeFor(t *testing.T) {
	first, second := newRemote(t, remoteOptions{}), newRemote(t, remoteOptions{})
	for says, after := range map[string]mcp.Servers{"{}": {"s": first.Server}, "has changed": {"s": second.Server}, "has no tool": {}} {
		h := agenttest.NewHost(t, host.Config{NewRunner: runnerWith(mcp.Servers{"s": first.Server})})
		session := h.NewSession(nil)
		turn := h.Prompt(session, "s__echo {}")
		approval := h.Pending(session).Approval.Approval
		h.Crash()
		h.Config.NewRunner = runnerWith(after)
		h.Restart()
		h.Do(session, host.DecideApproval{Approval: approval, Choice: fold.AllowOnce})
		if len(after) == 0 {
			equal(t, h.Waiting(session).Kind, event.ForRetry) // for a host that has the server
			h.Advance(time.Hour)
		}
		contains(t, h.Result(session, turn).Answer, says)
	}
	equal(t, len(first.entered), 1)
	equal(t, len(second.entered), 0)
}
