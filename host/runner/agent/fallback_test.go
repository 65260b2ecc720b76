package agent_test

import (
	"context"
	"fmt"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
	"github.com/refold/refold/host/runner/agent"
	"github.com/refold/refold/host/runner/agent/agenttest"
)

// named gives a model a name, and fails the test if it is sent another's name or state.
func named(t *testing.T, name string, model agenttest.Model) agent.Model {
	return modelFunc{agent.ModelInfo{API: "test", Name: name}, func(ctx context.Context, request *agent.Request, stream agent.Stream) (agent.Response, error) {
		for _, message := range request.Messages {
			if request.Model != name || message.State != nil && message.State.Model != name {
				t.Errorf("%s was sent %s", name, asJSON(request))
			}
		}
		return model.Generate(ctx, request, stream)
	}}
}

func costing(reply agenttest.Reply, tokens int64) agenttest.Reply {
	reply.Usage = &event.Usage{Input: tokens}
	return reply
}

func limited(delay time.Duration) agenttest.Reply {
	return agenttest.Reply{Err: &agent.ModelError{Class: agent.Transient, Message: "slow down", Status: http.StatusTooManyRequests, RetryAfter: delay}}
}

func TestUsageAndStateStayWithTheirModel(t *testing.T) {
	broken := costing(agenttest.Fail(agent.Transient, "overloaded"), 2)
	broken.Text = "half"
	first := &strictModel{t: t, Model: named(t, "first", inOrder(costing(signed("one"), 1), broken, costing(signed("three"), 4)))}
	second := named(t, "second", inOrder(costing(signed("two"), 3)))
	w := open(t, agent.Agent{Model: agent.Fallback(first, second)})
	w.do(host.SetModel{Model: "first"})
	equal(t, []string{w.completes("a"), w.completes("b"), w.completes("c")}, []string{"one", "two", "three"})

	var billed []string
	for _, report := range all[*event.UsageReported](w) {
		billed = append(billed, fmt.Sprint(report.Model, report.Usage.Input))
	}
	equal(t, billed, []string{"first1", "first2", "second3", "first4"})
	equal(t, w.items(event.AgentMessage), []string{"completed: one", "failed: half", "completed: two", "completed: three"})
	contains(t, all[*event.RetryScheduled](w)[0].Reason, "second is called instead of first", "overloaded")
	contains(t, asJSON(first.requests[2]), "signed one")
}

func TestOnlyAModelThatCannotAnswerIsReplaced(t *testing.T) {
	for class, isReplaced := range map[agent.ErrorClass]bool{
		agent.Transient: true, agent.Garbled: true, agent.Permanent: true, agent.Unauthorized: true,
		agent.Filtered: false, agent.Refused: false, agent.OutputCut: false,
	} {
		w := open(t, agent.Agent{Model: agent.Fallback(named(t, "first", inOrder(agenttest.Fail(class, "no"))), named(t, "second", inOrder()))})
		equal(t, w.end(w.begin("go")).Terminal == event.Completed, isReplaced)
	}
}

func TestAModelThatHasAskedForADelayIsPassedOver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		first := named(t, "first", inOrder(limited(time.Minute), agenttest.Say("first")))
		w := open(t, agent.Agent{Model: agent.Fallback(first, named(t, "second", agenttest.Script(agenttest.Say("second"))))})
		equal(t, []string{w.completes("a"), w.completes("b")}, []string{"second", "second"})
		time.Sleep(time.Minute)
		equal(t, w.completes("c"), "first")
	})
}

func TestAModelThatHasHungIsTriedLastForAWhile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hangs := true
		first := modelFunc{agent.ModelInfo{API: "test", Name: "first"}, func(ctx context.Context, _ *agent.Request, stream agent.Stream) (agent.Response, error) {
			if hangs {
				<-ctx.Done()
			}
			stream.Text("first")
			return agent.Response{}, ctx.Err()
		}}
		second := named(t, "second", inOrder(agenttest.Say("second"), agenttest.Say("second"), agenttest.Say("second"), agenttest.Fail(agent.Transient, "down")))
		w := open(t, agent.Agent{Model: agent.Fallback(first, second), StallTimeout: time.Minute})
		began := time.Now()
		equal(t, []string{w.completes("a"), w.completes("b")}, []string{"second", "second"})
		equal(t, time.Since(began), time.Minute)

		time.Sleep(5 * time.Minute)
		w.completes("c")
		equal(t, time.Since(began), 7*time.Minute)
		hangs = false
		equal(t, []string{w.completes("d"), w.completes("e")}, []string{"first", "first"})
	})
}

func TestWhenNoModelAnswersTheStepWaitsForTheSoonest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		noCredit := named(t, "first", agenttest.Script(agenttest.Fail(agent.Permanent, "no credit")))
		w := open(t, agent.Agent{Model: agent.Fallback(noCredit, named(t, "second", inOrder(limited(time.Hour))), named(t, "third", inOrder(limited(time.Minute))))})
		began := time.Now()
		w.completes("go")
		equal(t, time.Since(began).Round(time.Second), time.Minute)
		equal(t, all[*event.UsageReported](w)[0].Model, "third")
	})
}

func TestASummaryFallsBackToo(t *testing.T) {
	first := named(t, "first", inOrder(agenttest.Say("hello"), agenttest.Fail(agent.Transient, "down")))
	w := open(t, agent.Agent{Model: agent.Fallback(first, named(t, "second", inOrder(agenttest.Say("the summary"))))})
	w.completes("one")
	equal(t, w.compact().Text, "the summary")
}

func TestAFallbackThatCannotWorkIsRefused(t *testing.T) {
	for words, other := range map[string]agent.Model{"no Model": nil, "no name": named(t, "", nil)} {
		_, err := agent.Agent{Model: agent.Fallback(inOrder(), other)}.New(t.Context(), host.Binding{})
		contains(t, err.Error(), words)
	}
	wrapped := struct{ agent.Model }{agent.Fallback(inOrder(), inOrder())}
	equal(t, open(t, agent.Agent{Model: wrapped}).fails("go").Kind, event.ConfigError)
}
