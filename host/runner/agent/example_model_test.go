package agent_test

import (
	"context"
	"fmt"
	"regexp"
	"sync"
	"time"

	"github.com/refold/refold/eventlog/ring"
	"github.com/refold/refold/host"
	"github.com/refold/refold/host/runner/agent"
	"github.com/refold/refold/host/runner/agent/agenttest"
)

// converse prints how each prompt is answered, in one session of a tenant.
func converse(assistant agent.Agent, tenant string, prompts ...string) {
	ctx := context.Background()
	h := must(host.New(host.Config{Store: ring.New(1 << 20), NewRunner: assistant.New}))
	defer h.Close(ctx)
	session := must(h.Start(ctx, host.StartOptions{Labels: host.Labels{"tenant": tenant}}))
	for _, prompt := range prompts {
		ack := must(session.Submit(ctx, host.NewID(), host.StartTurn{Input: host.Input{Text: prompt}}))
		result := must(session.Await(ctx, ack.Subject))
		fmt.Printf("%s %q\n", result.Terminal, result.Answer)
	}
}

var parrot = agenttest.Model(func(c agenttest.Conversation) agenttest.Reply { return agenttest.Say(c.Prompt) })

func ExampleFallback() {
	claude, gpt := agenttest.Script(agenttest.Fail(agent.Transient, "overloaded")), parrot
	assistant := agent.Agent{Model: agent.Fallback(claude, gpt)}

	converse(assistant, "north", "hello")
	// Output: completed "hello"
}

func ExampleModelMiddleware_guardrail() {
	cardNumber, privateKey := regexp.MustCompile(`\d{13,19}`), regexp.MustCompile(`BEGIN [A-Z ]*PRIVATE KEY`)
	guardrail := func(ctx context.Context, call agent.ModelCall, next agent.ModelFunc) (agent.Response, error) {
		for i, message := range call.Messages {
			if privateKey.MatchString(message.Text) {
				return agent.Response{}, agent.Refuse("a private key must not be sent to the model")
			}
			call.Messages[i].Text = cardNumber.ReplaceAllString(message.Text, "[card]")
		}
		return next(ctx, call)
	}
	assistant := agent.Agent{Model: parrot, AroundModel: []agent.ModelMiddleware{guardrail}}

	converse(assistant, "north", "-----BEGIN PRIVATE KEY-----", "charge 4242424242424242")
	// Output:
	// failed ""
	// completed "charge [card]"
}

// budgets allows each tenant some tokens in each period. A service with replicas would keep this in its database.
type budgets struct {
	tokens int64
	period time.Duration

	mu    sync.Mutex
	spent map[string]int64
	ends  time.Time // of the present period
}

// left returns a tenant's tokens, and when it gets new ones.
func (b *budgets) left(tenant string) (int64, time.Time) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if now := time.Now(); !now.Before(b.ends) {
		b.spent, b.ends = map[string]int64{}, now.Add(b.period)
	}
	return b.tokens - b.spent[tenant], b.ends
}

func (b *budgets) spend(tenant string, tokens int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.spent[tenant] += tokens
}

func tenantBudget(budget *budgets) agent.ModelMiddleware {
	return func(ctx context.Context, call agent.ModelCall, next agent.ModelFunc) (agent.Response, error) {
		tenant := call.Labels["tenant"]
		if tokens, renewal := budget.left(tenant); tokens <= 0 {
			return agent.Response{}, agent.WaitUntil(renewal)
		}
		response, err := next(ctx, call)
		if used := response.Usage; used != nil {
			budget.spend(tenant, used.Input+used.Output)
		}
		return response, err
	}
}

func ExampleModelMiddleware_budget() {
	budget := &budgets{tokens: 10, period: 200 * time.Millisecond}
	assistant := agent.Agent{Model: parrot, AroundModel: []agent.ModelMiddleware{tenantBudget(budget)}}

	converse(assistant, "north", "this spends it all", "this waits for more")
	// Output:
	// completed "this spends it all"
	// completed "this waits for more"
}
