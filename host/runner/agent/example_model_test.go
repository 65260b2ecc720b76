package agent_test

import (
	"context"
	"fmt"
	"regexp"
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

func ExampleTokenBudget() {
	budget := agent.TokenBudget("tenant", 10, 200*time.Millisecond)
	assistant := agent.Agent{Model: parrot, AroundModel: []agent.ModelMiddleware{budget}}

	converse(assistant, "north", "this spends it all", "this waits for more")
	// Output:
	// completed "this spends it all"
	// completed "this waits for more"
}
