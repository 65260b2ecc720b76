package metrics_test

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
	"github.com/refold/refold/host/metrics"
	"github.com/refold/refold/host/runner/agent"
	"github.com/refold/refold/host/runner/agent/agenttest"
)

// observe returns a host of an agent, its metrics and their registry.
func observe(t *testing.T, a agent.Agent, sinks map[string]host.Sink) (*agenttest.Host, *metrics.Metrics, *prometheus.Registry) {
	registry := prometheus.NewPedanticRegistry()
	m := metrics.New(registry)
	h := agenttest.NewHost(t, host.Config{
		NewRunner: a.New, Observer: m, Approval: host.Policy{Mode: host.AllowAll}, Sinks: sinks, Logger: slog.New(slog.DiscardHandler),
	})
	m.Host(h.Host)
	return h, m, registry
}

func counting(reply agenttest.Reply) agenttest.Reply {
	reply.Usage = &event.Usage{Input: 100, Cached: 10, Output: 1}
	return reply
}

func TestNoLabelHoldsANameThatAModelOrAClientMadeUp(t *testing.T) {
	lookUp := agent.Func("look_up", "Looks up.", func(context.Context, struct{}) (string, error) { return "private", nil })
	model := agenttest.Script(counting(agenttest.Call("look_up", "{}").And("private_tool", "{}")), counting(agenttest.Say("private")))
	h, m, registry := observe(t, agent.Agent{Model: model, Tools: []agent.Tool{lookUp}}, nil)
	m.Models("large")
	for _, chosen := range []string{"", "scripted", "large", "private model"} {
		session := h.NewSession(nil)
		if chosen != "" {
			h.Do(session, host.SetModel{Model: chosen})
		}
		h.Result(session, h.Prompt(session, "private"))
	}
	want(t, registry, map[string]float64{
		"tokens_total scripted input": 400, "tokens_total scripted cached": 40, "tokens_total large output": 2, "tokens_total other output": 2,
		"model_duration_seconds scripted": 4, "model_first_token_seconds large": 1, "tool_duration_seconds completed look_up": 4,
	})
	for name := range values(registry) {
		if strings.Contains(name, "private") {
			t.Errorf("there is a series %q", name)
		}
	}
	if problems := must(testutil.GatherAndLint(registry)); len(problems) > 0 {
		t.Error(problems)
	}
}

func TestTheSeriesFollowWaitsAndUndeliveredEvents(t *testing.T) {
	job := agent.Func("run_job", "Runs a job.", func(context.Context, struct{}) (string, error) { return "", agent.Defer(time.Hour) })
	down := func(context.Context, host.Delivery) error { return errors.New("down") }
	model := agenttest.Script(agenttest.Call("run_job", "{}"), agenttest.Say("done"))
	h, _, registry := observe(t, agent.Agent{Model: model, Tools: []agent.Tool{job}}, map[string]host.Sink{"audit": down})
	session := h.NewSession(nil)
	turn := h.Prompt(session, "run it")
	h.Waiting(session)
	awaitSeries(t, registry, map[string]float64{"waits_total call": 1, "sessions_waiting_for call": 1, "sessions_waiting_for timer": 0})

	h.Advance(time.Hour)
	h.Result(session, turn)
	awaitSeries(t, registry, map[string]float64{
		"sessions_waiting_for call": 0, "unknown_outcomes_total": 1, "sessions_unresolved": 1, "sessions_undelivered": 1, "sessions_stranded": 0,
	})
}

func TestRetriesAreCounted(t *testing.T) {
	model := agenttest.Script(agenttest.Fail(agent.Transient, "overloaded"))
	h, _, registry := observe(t, agent.Agent{Model: model}, nil)
	session := h.NewSession(nil)
	h.Prompt(session, "hello")
	h.Waiting(session)
	if all := values(registry); all["refold_retries_total step"] < 1 || all["refold_retries_total call"] != 0 {
		t.Errorf("the retries show as %v", all)
	}
}
