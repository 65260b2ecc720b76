package agent_test

import (
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/refold/refold/eventlog/disk"
	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
	"github.com/refold/refold/host/runner/agent"
	"github.com/refold/refold/host/runner/agent/agenttest"
)

func TestOneSessionsRefusalSlowsTheOthersAndTheirQueueHoldsUpNoDrain(t *testing.T) {
	dir := t.TempDir()
	synctest.Test(t, func(t *testing.T) {
		var calls atomic.Int64
		assistant := agent.Agent{Model: agenttest.Model(func(agenttest.Conversation) agenttest.Reply {
			if calls.Add(1) == 1 {
				return limited(0)
			}
			return agenttest.Say("done")
		})}
		cfg := host.Config{Store: must(disk.New(dir, disk.Options{})), NewRunner: assistant.New}
		h, turn := must(host.New(cfg)), host.NewID()
		var sessions []host.ID
		for range 10 {
			session := must(h.Start(t.Context(), host.StartOptions{}))
			must(session.Submit(t.Context(), turn, host.StartTurn{Input: host.Input{Text: "go"}}))
			sessions = append(sessions, session.ID())
			synctest.Wait()
		}
		equal(t, calls.Load(), 2)

		began := time.Now()
		equal(t, h.Close(t.Context()), nil)
		equal(t, time.Since(began), 0)
		next := must(host.New(cfg))
		for _, session := range sessions {
			equal(t, must(next.Await(t.Context(), session, turn)).Terminal, event.Completed)
		}
		equal(t, calls.Load(), 11)
		equal(t, next.Close(t.Context()), nil)
	})
}

func TestASummaryGoesOnWhereARateLimitStoppedIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pieces := 0
		w := open(t, agent.Agent{ContextWindow: 2000, Model: agenttest.Model(func(c agenttest.Conversation) agenttest.Reply {
			if !c.Summary {
				return agenttest.Say(words(20_000))
			}
			if pieces++; pieces%2 == 0 {
				return limited(time.Minute)
			}
			return agenttest.Say("so far")
		})})
		w.completes("the beginning")
		equal(t, w.compact().Text, "so far")
		equal(t, pieces > 4, true)
		equal(t, strings.Count(asJSON(w.requests()[1:]), "the beginning"), 1)
	})
}
