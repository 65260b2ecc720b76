package main

import (
	"context"
	"errors"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/refold/refold/eventlog/disk"
	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/host"
)

// oneCall is a runner whose model calls a tool, and then answers with that call's result.
type oneCall struct {
	act       func(context.Context) (string, error)
	modelDown atomic.Bool
}

func (r *oneCall) Step(ctx context.Context, step *host.Step) (host.Reply, error) {
	messages, err := step.Context(ctx)
	if err != nil {
		return host.Reply{}, err
	}
	for _, message := range messages {
		if len(message.Results) > 0 && r.modelDown.Load() {
			return host.Reply{}, errors.New("no such model")
		}
		if len(message.Results) > 0 {
			return host.Reply{Answer: "told: " + message.Results[0].Output}, nil
		}
	}
	return host.Reply{Calls: []event.Call{{Tool: "refund"}}, Model: "small", Usage: &host.Usage{Input: 7, Output: 3}}, nil
}

func (r *oneCall) Act(ctx context.Context, _ host.Action) (string, error) { return r.act(ctx) }

// startInGoHost starts a turn in a Go program's host, and returns the shell of an operator of its store.
func startInGoHost(t *testing.T, runner *oneCall) (*service, *host.Host) {
	s := &service{T: t, home: shortHome(t), store: []string{"--data-dir", "data"}}
	h := must(host.New(host.Config{
		Store: must(disk.New(filepath.Join(s.home, "data"), disk.Options{})), Approval: host.Policy{Mode: host.AllowAll}, Pool: "shop",
		NewRunner: func(context.Context, host.Binding) (host.Runner, error) { return runner, nil },
	}))
	t.Cleanup(func() { _ = h.Close(context.Background()) })
	session := must(h.Start(t.Context(), host.StartOptions{Labels: host.Labels{"tenant": "north"}}))
	must(session.Submit(t.Context(), host.NewID(), host.StartTurn{Input: host.Input{Text: "refund me"}}))
	s.id = session.ID().String()
	return s, h
}

func TestAnUnknownOutcomeIsKeptUntilItIsResolved(t *testing.T) {
	t.Parallel()
	s, h := startInGoHost(t, &oneCall{act: func(context.Context) (string, error) { panic("after paying") }})
	call := s.rowOnceListed(`"status":"idle"`, "--unknown").UnknownCalls[0].String()
	must(0, h.Close(t.Context()))
	s.expect(0, "The outcome of call "+call+" is unknown", "show", s.id)
	s.expect(0, "kept, because the outcome of call "+call, "rm", "--older-than", "0s", "--yes")
	s.expect(exitUsage, "--happened", "resolve", s.id, call)
	s.expect(0, "resolved", "resolve", s.id, call[28:], "--happened", "--result", "refund 881", "--by", "manager")
	s.expect(0, "already resolved", "resolve", s.id, call[28:], "--happened")
	s.expect(exitFailure, "already resolved", "resolve", s.id, call, "--did-not-happen")
	s.expect(0, "resolution (it happened, says a person)\n    by manager\n    refund 881", "show", s.id)
	s.expect(0, "no sessions found", "ls", "--unknown")
	s.expect(0, "deleted "+s.id, "rm", "--older-than", "0s", "--yes")
}

func TestRetentionDeletesAnUnknownOutcomeThatACancelCaused(t *testing.T) {
	t.Parallel()
	running := make(chan struct{})
	s, h := startInGoHost(t, &oneCall{act: func(ctx context.Context) (string, error) {
		close(running)
		<-ctx.Done()
		return "", ctx.Err()
	}})
	<-running
	s.expect(0, "cancelled", "cancel", s.id)
	must(0, h.Close(t.Context()))
	s.expect(0, "1 unknown", "ls", "--unknown")
	s.expect(0, "deleted "+s.id, "rm", "--older-than", "0s", "--yes")
}

func TestADeferredCallIsCompletedFromAShell(t *testing.T) {
	t.Parallel()
	s, _ := startInGoHost(t, &oneCall{act: func(context.Context) (string, error) { return "", fold.Deferred{For: time.Hour} }})
	call := s.pending("call")
	s.expect(0, "waiting for the result of call "+call+", until", "show", s.id)
	cmd := refold(t, s.home, "complete", s.id, call, "-", "--data-dir", "data")
	cmd.Stdin = strings.NewReader("passed\r\n")
	must(cmd.Output())
	s.awaitIdle()
	s.expect(0, "told: passed", "show", s.id)
	s.expect(0, "already completed", "complete", s.id, call, "passed")
	s.expect(exitFailure, "already has its result", "complete", s.id, call, "failed")
}

func TestAFailedTurnIsRetriedOnce(t *testing.T) {
	t.Parallel()
	var refunds atomic.Int32
	runner := &oneCall{act: func(context.Context) (string, error) {
		refunds.Add(1)
		return "paid", nil
	}}
	runner.modelDown.Store(true)
	s, _ := startInGoHost(t, runner)
	s.rowOnceListed("", "--failed", "--since", "1h")
	runner.modelDown.Store(false)
	s.expect(0, "retried as turn", "retry", s.id)
	s.awaitIdle()
	s.expect(0, "already retried", "retry", s.id)
	if s.expect(0, "told: paid", "show", s.id); refunds.Load() != 1 {
		t.Errorf("there were %d refunds", refunds.Load())
	}
	s.expect(0, `{"value":"north","inputTokens":7,"outputTokens":3,"cachedTokens":0,"reasoningTokens":0,"models":[{"model":"small","inputTokens":7,`, "usage", "--by", "tenant", "--json")
}
