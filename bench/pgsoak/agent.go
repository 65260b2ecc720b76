//go:build unix

package pgsoak

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"time"

	"github.com/refold/refold/bench/internal/shop"
	"github.com/refold/refold/host/runner/agent"
	"github.com/refold/refold/host/runner/agent/openai"
)

const (
	toolTimeout = 300 * time.Millisecond
	// patience is how long a turn waits for a job or an approval.
	patience = 1500 * time.Millisecond
)

// newAgent returns an agent with the shop's tools, and a child that has the same.
func newAgent(till shop.Till, modelURL string) agent.Agent {
	t := tools{till}
	filling := func(name string, options ...agent.Option) agent.Tool {
		run := func(ctx context.Context, args shop.Args) (string, error) { return t.fill(ctx, name, args) }
		return agent.Func(name, "Fills an order.", run, append(options, agent.Timeout(toolTimeout))...)
	}
	clerk := agent.Agent{
		Model: openai.Chat(openai.Config{URL: modelURL, Model: "soak"}), NoQuestions: true,
		Tools: []agent.Tool{
			filling(shop.Look, agent.ReadOnly),
			filling(shop.Put, agent.Idempotent),
			filling(shop.Pay),
			filling(shop.Charge, agent.SameEffect("order"), agent.Reconcile(toolTimeout/3, t.reconcileCharge)),
			filling(shop.Refund, agent.ApprovalTimeout(patience)),
			agent.Func(shop.Ship, "Starts a job.", t.ship),
			agent.Func(shop.Nap, "Sleeps.", nap, agent.ReadOnly),
		},
	}
	manager := clerk
	manager.Tools = append(manager.Tools, agent.Child(shop.Delegate, "Has a clerk make a call.", clerk, agent.Parallel))
	return manager
}

type tools struct{ till shop.Till }

func runOf(ctx context.Context, tool string, args shop.Args) shop.Run {
	call := agent.CallFrom(ctx)
	return shop.Run{Tool: tool, Order: args.Order, Key: call.Key.String(), Attempt: call.Attempt}
}

// fill takes no notice of its context, so it can return late.
func (t tools) fill(ctx context.Context, tool string, args shop.Args) (string, error) {
	if err := maybeMisbehave(); err != nil {
		return "", err
	}
	if err := t.till.Fill(runOf(ctx, tool, args)); err != nil {
		return "", agent.Unknown(err)
	}
	time.Sleep(rand.N(60 * time.Millisecond))
	return shop.Result, maybeMisbehave()
}

// maybeMisbehave now and then panics, outlasts the tool's timeout, or gives an error that says nothing of the effect.
func maybeMisbehave() error {
	switch rand.N(50) {
	case 0:
		panic("the tool has a bug")
	case 1:
		time.Sleep(toolTimeout + rand.N(toolTimeout))
	case 2:
		return fmt.Errorf("read the till's answer: %w", io.ErrUnexpectedEOF)
	}
	return nil
}

func (t tools) reconcileCharge(ctx context.Context, args shop.Args) (agent.Finding, error) {
	happened, err := t.till.Settle(runOf(ctx, shop.Charge, args))
	switch {
	case err != nil || rand.N(4) == 0:
		return agent.Finding{}, errors.Join(err, errors.New("the till does not answer"))
	case happened:
		return agent.Happened(shop.Result), nil
	}
	return agent.NotHappened(), nil
}

// ship leaves its result to a client, which plays the job.
func (t tools) ship(ctx context.Context, args shop.Args) (string, error) {
	if _, err := t.fill(ctx, shop.Ship, args); err != nil {
		return "", err
	}
	return "", agent.Defer(patience)
}

func nap(context.Context, shop.Args) (string, error) { return "", agent.Sleep(rand.N(leaseTimeout)) }
