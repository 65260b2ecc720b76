package agent_test

import (
	"context"
	"errors"
	"regexp"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
	"github.com/refold/refold/host/runner/agent"
	"github.com/refold/refold/host/runner/agent/agenttest"
)

type severity string

func (severity) Enum() []severity { return []severity{"low", "high"} }

type verdict struct {
	Cause    string   `json:"cause" jsonschema:"in one sentence"`
	Severity severity `json:"severity"`
}

var verdicts = agent.Typed[verdict]()

func TestAnAgentAnswersWithAVerdict(t *testing.T) {
	model := agenttest.Script(
		agenttest.Call("finish", `{"value":{"cause":"A bad deploy.","severity":"urgent"}}`),
		agenttest.Call("finish", `{"value":{"cause":"A bad deploy.","severity":"high"}}`),
	)
	b := begin(t, agent.Agent{Model: model, Output: verdicts})
	equal(t, must(verdicts.Read(b.Result(b.session, b.turn))), verdict{"A bad deploy.", "high"})
}

var cardNumber = regexp.MustCompile(`\b\d{13,19}\b`)

func keepCardsOut(ctx context.Context, call agent.ToolCall, next agent.ToolFunc) (string, error) {
	if cardNumber.Match(call.Args) {
		return "", errors.New("no tool may be given a card's number")
	}
	output, err := next(ctx, call.Args)
	return cardNumber.ReplaceAllString(output, "[card]"), err
}

func TestAGuardrailRefusesArgumentsAndChangesResults(t *testing.T) {
	var runs atomic.Int32
	leaks := func(context.Context) (any, error) { return "refunded to 4242424242424242", nil }
	a := scripted(refundTool(&runs, leaks), agenttest.Call("refund", `{"order":"4242424242424242"}`), refundA1)
	a.AroundTool = []agent.ToolMiddleware{keepCardsOut}
	equal(t, begin(t, a).answer(), "refunded to [card]")
	equal(t, runs.Load(), 1)
}

func limitEachTenant(limit int) agent.ToolMiddleware {
	var slotsByTenant sync.Map
	return func(ctx context.Context, call agent.ToolCall, next agent.ToolFunc) (string, error) {
		found, _ := slotsByTenant.LoadOrStore(agent.CallFrom(ctx).Labels["tenant"], make(chan struct{}, limit))
		slots := found.(chan struct{})
		select {
		case slots <- struct{}{}:
			defer func() { <-slots }()
			return next(ctx, call.Args)
		default:
			return "", agent.WaitUntil(time.Now().Add(5 * time.Second))
		}
	}
}

func TestATenantsCallWaitsForItsOthers(t *testing.T) {
	entered, release := make(chan string, 3), make(chan struct{})
	a := scripted(refundTool(new(atomic.Int32), func(ctx context.Context) (any, error) {
		entered <- agent.CallFrom(ctx).Labels["tenant"]
		<-release
		return "refunded", nil
	}), refundA1)
	a.AroundTool = []agent.ToolMiddleware{limitEachTenant(1)}
	h := agenttest.NewHost(t, host.Config{NewRunner: a.New, Approval: host.Policy{Allow: []string{"refund"}}})
	start := func(tenant string) begun {
		session := h.NewSession(host.Labels{"tenant": tenant})
		return begun{h, session, h.Prompt(session, "go")}
	}

	first := start("north")
	equal(t, <-entered, "north")
	second := start("north")
	equal(t, h.Waiting(second.session).Kind, event.ForRetry)
	start("south")
	equal(t, <-entered, "south")

	close(release)
	first.answer()
	h.Advance(5 * time.Second)
	equal(t, second.answer(), "refunded")
}
