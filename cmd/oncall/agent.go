package main

import (
	"context"
	"fmt"
	"time"

	"github.com/refold/refold/host"
	"github.com/refold/refold/host/runner/agent"
)

// platform is the systems that the agent works with. Each method acts for the tenant of the call or the delivery.
type platform interface {
	queryLogs(ctx context.Context, of target) (string, error)
	// startJob tests the last release, and later posts to /jobs. It starts one job for each key.
	startJob(ctx context.Context, session, key host.ID, of target) error
	rollBack(ctx context.Context, key host.ID, of target) error
	hasRolledBack(ctx context.Context, key host.ID) (bool, error)
	// settlingTime is how long after a request for a rollback that can still begin.
	settlingTime() time.Duration
	// post writes in a tenant's chat, once for each id.
	post(ctx context.Context, id host.ID, tenant, text string) error
}

type target struct {
	Service     string      `json:"service"`
	Environment environment `json:"environment"`
}

type environment string

func (environment) Enum() []environment { return []environment{"staging", "production"} }

type verdict struct {
	Cause     string `json:"cause" jsonschema:"in one sentence"`
	Mitigated bool   `json:"mitigated"`
}

var verdicts = agent.Typed[verdict]()

const tokensPerHour = 2_000_000

func oncallAgent(model agent.Model, p platform) agent.Agent {
	t := tools{p}
	return agent.Agent{
		Model:        model,
		Instructions: "You are on call. Find the cause of the alerts. Test the last release before you roll back to it, and let that settle before you judge.",
		Output:       verdicts,
		AroundModel:  []agent.ModelMiddleware{agent.TokenBudget("tenant", tokensPerHour, time.Hour)},
		NoQuestions:  true,
		Tools: []agent.Tool{
			agent.Func("query_logs", "Returns a service's recent errors.", p.queryLogs, agent.ReadOnly),
			agent.Func("run_ci", "Tests a service's last release.", t.runCI, agent.Idempotent),
			agent.Func("roll_back", "Rolls a service back to its last release.", t.rollBack,
				agent.AskIf(func(of target) bool { return of.Environment == "production" }),
				agent.ApprovalTimeout(30*time.Minute),
				agent.SameEffect("service", "environment"),
				agent.Reconcile(p.settlingTime(), t.findRollBack)),
			agent.Func("pause", "Waits before you look again.", pause, agent.ReadOnly),
		},
	}
}

type tools struct{ platform platform }

func (t tools) runCI(ctx context.Context, of target) (string, error) {
	call := agent.CallFrom(ctx)
	if err := t.platform.startJob(ctx, call.Session, call.Key, of); err != nil {
		return "", err
	}
	return "", agent.Defer(time.Hour)
}

const rolledBack = "It has been rolled back."

func (t tools) rollBack(ctx context.Context, of target) (string, error) {
	return rolledBack, t.platform.rollBack(ctx, agent.CallFrom(ctx).Key, of)
}

// findRollBack is asked about a rollback whose answer was lost. A second one would go back two releases.
func (t tools) findRollBack(ctx context.Context, _ target) (agent.Finding, error) {
	found, err := t.platform.hasRolledBack(ctx, agent.CallFrom(ctx).Key)
	if found {
		return agent.Happened(rolledBack), err
	}
	return agent.NotHappened(), err
}

type pauseArgs struct {
	Seconds uint16 `json:"seconds"`
}

func pause(_ context.Context, args pauseArgs) (string, error) {
	return "", agent.Sleep(time.Duration(args.Seconds) * time.Second)
}

// tellTheTeam is a sink. Whichever replica has the incident calls it, until it succeeds.
func (t tools) tellTheTeam(ctx context.Context, d host.Delivery) error {
	var text string
	switch fact := d.Fact.(type) {
	case *host.ApprovalRequested:
		text = fmt.Sprintf("May I %s %s? Decide request %s.", fact.Call.Tool, fact.Call.Args, fact.Approval)
	case *host.ItemEnded:
		text = fmt.Sprintf("I cannot tell whether %s %s happened. Please check.", fact.Call.Tool, fact.Call.Args)
	case *host.TurnEnded:
		v, err := verdicts.Read(d.Result)
		text = fmt.Sprintf("%s Mitigated: %t.", v.Cause, v.Mitigated)
		if err != nil {
			text = "I have no verdict: " + err.Error()
		}
	default:
		return nil
	}
	return t.platform.post(ctx, d.ID, d.Labels["tenant"], fmt.Sprintf("Incident %s: %s", d.Session, text))
}
