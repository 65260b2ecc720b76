package agent_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
	"github.com/refold/refold/host/runner/agent"
	"github.com/refold/refold/host/runner/agent/agenttest"
)

// changing returns middleware that changes a call and passes it on.
func changing(change func(*agent.ModelCall)) []agent.ModelMiddleware {
	return []agent.ModelMiddleware{func(ctx context.Context, call agent.ModelCall, next agent.ModelFunc) (agent.Response, error) {
		change(&call)
		return next(ctx, call)
	}}
}

func TestAChangeLastsForOneAttemptAndIsMarked(t *testing.T) {
	w := open(t, agent.Agent{Model: agenttest.Script(agenttest.Call("fetch", `{}`), agenttest.Say("done")), Tools: []agent.Tool{constant("fetch", "found")},
		AroundModel: changing(func(call *agent.ModelCall) {
			if len(call.Messages) == 2 {
				call.Messages[1].Results[0].Output, call.System = "masked", "Changed."
			}
		})})
	turn := w.begin("one")
	w.end(turn)
	contains(t, asJSON(w.lastRequest()), "masked")
	w.completes("two")
	lacks(t, asJSON(w.lastRequest()), "masked", "Changed.")

	view := must(w.View(t.Context()))
	first, second := must(view.Request(t.Context(), turn, 1)), must(view.Request(t.Context(), turn, 2))
	equal(t, []bool{first.Changed, second.Changed}, []bool{false, true})
	equal(t, second.System, "Changed.")
}

func TestAModelThatMiddlewareChoosesGetsItsOwnBillAndNoOthersState(t *testing.T) {
	w := open(t, agent.Agent{Model: agenttest.Script(signed("hi")), AroundModel: changing(func(call *agent.ModelCall) {
		if call.Messages[len(call.Messages)-1].Text == "cheaply" {
			call.Model = "cheap"
		}
	})})
	w.completes("one")
	w.completes("cheaply")
	lacks(t, asJSON(w.lastRequest()), "signed")
	equal(t, all[*event.UsageReported](w)[1].Model, "cheap")
	w.completes("three")
	equal(t, w.lastRequest().Messages[3].State, nil)
}

// heldStream keeps a reply's text from the session.
type heldStream struct{ agent.Stream }

func (heldStream) Text(string) {}

func TestARefusedReplyIsPaidForAndNotPassedToAFallback(t *testing.T) {
	refuse := func(ctx context.Context, call agent.ModelCall, next agent.ModelFunc) (agent.Response, error) {
		call.Stream = heldStream{call.Stream}
		_, err := next(ctx, call)
		return agent.Response{}, errors.Join(err, errors.New("off topic"))
	}
	model := agenttest.Script(costing(agenttest.Say("a poem"), 7))
	w := open(t, agent.Agent{Model: agent.Fallback(model, model), AroundModel: []agent.ModelMiddleware{refuse}})
	result := w.end(w.begin("go"))
	equal(t, result.Error.Message, "off topic")
	equal(t, result.Usage, &event.Usage{Input: 7})
	lacks(t, w.log(), "a poem")
}

func TestATenantWithNoTokensWaitsForThem(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		budget := agent.TokenBudget("tenant", 10, 24*time.Hour)
		assistant := agent.Agent{Model: agenttest.Script(agenttest.Say("hi")), AroundModel: []agent.ModelMiddleware{budget}}
		north := openWith(t, assistant, host.StartOptions{Labels: host.Labels{"tenant": "north"}})
		south := openWith(t, assistant, host.StartOptions{Labels: host.Labels{"tenant": "south"}})
		began := time.Now()
		north.completes("one")
		waiting := north.begin("two")
		south.completes("one")
		equal(t, time.Since(began), 0)

		equal(t, north.end(waiting).Terminal, event.Completed)
		equal(t, time.Since(began), 24*time.Hour)
		equal(t, len(north.requests()), 2)
		equal(t, len(all[*event.RetryScheduled](north)), 0)
	})
}

func TestATokenBudgetCountsWhatOtherHostsHaveSpent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		// Each session has a budget of its own, as if it ran on another replica.
		h := agenttest.NewHost(t, host.Config{NewRunner: func(ctx context.Context, session host.Binding) (host.Runner, error) {
			budget := agent.TokenBudget("tenant", 10, time.Hour)
			return agent.Agent{Model: agenttest.Script(costing(agenttest.Say("hi"), 5)), AroundModel: []agent.ModelMiddleware{budget}}.New(ctx, session)
		}})
		began := time.Now()
		ends := func(session host.ID) time.Duration {
			must(h.Await(t.Context(), session, h.Prompt(session, "go")))
			return time.Since(began).Round(time.Minute)
		}
		north := func() host.ID { return h.NewSession(host.Labels{"tenant": "north"}) }
		one, other := north(), north()
		equal(t, []time.Duration{ends(one), ends(other), ends(h.NewSession(nil)), ends(other)}, []time.Duration{0, 0, 0, time.Hour})
		equal(t, ends(north()), time.Hour)
		time.Sleep(time.Minute)
		equal(t, ends(other), 2*time.Hour)
	})
}

func TestMiddlewareStandsAroundAChildsCallsToo(t *testing.T) {
	child := agent.Agent{Model: agenttest.Model(func(c agenttest.Conversation) agenttest.Reply { return agenttest.Say(c.System) })}
	w := open(t, agent.Agent{
		Model:       agenttest.Script(agenttest.Call("helper", `{"prompt":"go"}`), agenttest.Say("done")),
		Tools:       []agent.Tool{agent.Child("helper", "Helps.", child)},
		AroundModel: changing(func(call *agent.ModelCall) { call.System = "Guarded." }),
	})
	w.completes("go")
	equal(t, w.items(event.ToolCall), []string{"completed: Guarded."})
}
