package agent_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"sync/atomic"
	"testing"
	"time"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host/runner/agent"
	"github.com/refold/refold/host/runner/agent/agenttest"
)

// then returns middleware that makes its call, and then returns output and err whatever came of that.
func then(output string, err error) agent.ToolMiddleware {
	return func(ctx context.Context, call agent.ToolCall, next agent.ToolFunc) (string, error) {
		_, _ = next(ctx, call.Args)
		return output, err
	}
}

func TestMiddlewareCannotChangeWhatIsKnownOfAnEffect(t *testing.T) {
	retries := func(ctx context.Context, call agent.ToolCall, next agent.ToolFunc) (string, error) {
		_, _ = next(ctx, call.Args)
		return next(ctx, call.Args)
	}
	refuses := func(context.Context, agent.ToolCall, agent.ToolFunc) (string, error) {
		return "", context.DeadlineExceeded
	}
	breaksArgs := func(ctx context.Context, _ agent.ToolCall, next agent.ToolFunc) (string, error) {
		return next(ctx, json.RawMessage(`{}`))
	}
	recovers := func(ctx context.Context, call agent.ToolCall, next agent.ToolFunc) (_ string, err error) {
		defer func() { err = fmt.Errorf("recovered: %v", recover()) }()
		return next(ctx, call.Args)
	}
	for name, c := range map[string]struct {
		around   agent.ToolMiddleware
		run      func(context.Context) (any, error)
		wantRuns int32
		want     string
		told     string
	}{
		"refuses":                   {refuses, succeeds, 0, "did not run", "deadline exceeded"},
		"breaks the arguments":      {breaksArgs, succeeds, 0, "did not run", `"order" is required`},
		"changes a result":          {then("edited", nil), succeeds, 1, "completed", "edited"},
		"withholds a result":        {then("", errors.New("it is private")), succeeds, 1, "completed", "withheld: it is private"},
		"postpones too late":        {then("", agent.WaitUntil(time.Time{})), succeeds, 1, "completed", "withheld"},
		"hides a lost answer":       {then("fine", nil), failsWith(io.EOF), 1, "unknown", "EOF"},
		"calls an error harmless":   {then("", agent.NoEffect(errors.New("fine"))), failsWith(errors.New("504")), 1, "failed", "fine"},
		"recovers a panic":          {recovers, func(context.Context) (any, error) { panic("paid") }, 1, "unknown", "unknown"},
		"retries a lost answer":     {retries, failsWith(io.EOF), 1, "unknown", "EOF"},
		"retries what did not run":  {retries, failsWith(agent.NoEffect(errors.New("429"))), 2, "did not run", "429"},
		"rewords the start of wait": {then("", errors.New("failed")), failsWith(agent.Sleep(0)), 1, "completed", "wait is over"},
	} {
		t.Run(name, func(t *testing.T) {
			var runs atomic.Int32
			a := scripted(refundTool(&runs, c.run), refundA1)
			a.AroundTool = []agent.ToolMiddleware{c.around}
			b := begin(t, a)
			equal(t, b.firstOutcome(), c.want)
			equal(t, runs.Load(), c.wantRuns)
			contains(t, b.answer(), c.told)
		})
	}
}

func TestAParentsMiddlewareStandsOutsideItsChilds(t *testing.T) {
	tags := func(tag string) agent.ToolMiddleware {
		return func(ctx context.Context, call agent.ToolCall, next agent.ToolFunc) (string, error) {
			output, err := next(ctx, call.Args)
			return fmt.Sprintf("%s(%s)", tag, output), err
		}
	}
	child := scripted(refundTool(new(atomic.Int32), succeeds), refundA1)
	child.AroundTool = []agent.ToolMiddleware{tags("child")}
	parent := scripted(agent.Child("helper", "", child), agenttest.Call("helper", `{"prompt":"go"}`))
	parent.AroundTool = []agent.ToolMiddleware{tags("first"), tags("second")}
	equal(t, begin(t, parent).answer(), "first(second(child(refunded)))")
}

func TestAPostponedCallSurvivesACrashAndRunsOnce(t *testing.T) {
	var runs atomic.Int32
	var open atomic.Bool
	due := time.Now().Add(time.Hour)
	a := scripted(refundTool(&runs, succeeds), refundA1)
	a.AroundTool = []agent.ToolMiddleware{func(ctx context.Context, call agent.ToolCall, next agent.ToolFunc) (string, error) {
		if !open.Load() {
			return "", agent.WaitUntil(due)
		}
		return next(ctx, call.Args)
	}}
	b := begin(t, a)
	equal(t, b.Waiting(b.session).Due, event.At(due))
	b.Crash()
	b.Restart()
	open.Store(true)
	b.Advance(time.Hour)
	equal(t, b.answer(), "refunded")
	equal(t, runs.Load(), 1)
}
