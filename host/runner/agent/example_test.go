package agent_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/refold/refold/eventlog/disk"
	"github.com/refold/refold/host"
	"github.com/refold/refold/host/runner/agent"
	"github.com/refold/refold/host/runner/agent/agenttest"
)

type forecastArgs struct {
	City string `json:"city" jsonschema:"the city's name in English"`
}

func forecast(_ context.Context, args forecastArgs) (string, error) {
	return "Rain in " + args.City, nil
}

var forecaster = agent.Agent{
	Model: agenttest.Script(
		agenttest.Call("forecast", `{"city":"Bergen"}`),
		agenttest.Say("Take an umbrella."),
	),
	Instructions: "You give advice about the weather.",
	Tools:        []agent.Tool{agent.Func("forecast", "Gives today's forecast.", forecast, agent.ReadOnly)},
}

func ask(ctx context.Context, dir, question string) (string, error) {
	store, err := disk.New(dir, disk.Options{})
	if err != nil {
		return "", err
	}
	h, err := host.New(host.Config{Store: store, NewRunner: forecaster.New, Approval: host.Policy{Allow: []string{"forecast"}}})
	if err != nil {
		return "", err
	}
	defer h.Close(ctx)

	session, err := h.Create(ctx, host.StartOptions{Labels: host.Labels{"tenant": "north"}})
	if err != nil {
		return "", err
	}
	ack, err := h.Submit(ctx, session, host.NewID(), host.StartTurn{Input: host.Input{Text: question}})
	if err != nil {
		return "", err
	}
	result, err := h.Await(ctx, session, ack.Subject)
	if err != nil {
		return "", err
	}
	if result.Error != nil {
		return "", fmt.Errorf("the turn failed: %w", result.Error)
	}
	if result.Terminal != host.Completed {
		return "", fmt.Errorf("the turn ended %s: %s", result.Terminal, result.Reason)
	}
	return result.Answer, nil
}

// An agent with one tool answers a question. Its model is scripted, so this needs no server.
func Example() {
	dir, err := os.MkdirTemp("", "refold")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)
	fmt.Println(ask(context.Background(), dir, "What should I take to Bergen?"))
	// Output: Take an umbrella. <nil>
}

func streamAnswer(ctx context.Context, h *host.Host, session host.ID, from host.Cursor) error {
	for e, err := range h.Subscribe(ctx, session, from) {
		if err != nil {
			return err
		}
		if e.Delta != nil && e.Delta.Type == host.AgentMessage {
			fmt.Print(e.Delta.Text)
		}
		if _, ended := e.Fact.(*host.TurnEnded); ended {
			break
		}
	}
	return nil
}

// A webhook is delivered twice. Its id names the session and the command, so one turn runs, and its answer is streamed.
func Example_idempotent() {
	ctx, dir := context.Background(), must(os.MkdirTemp("", "refold"))
	defer os.RemoveAll(dir)
	h := must(host.New(host.Config{Store: must(disk.New(dir, disk.Options{})), NewRunner: forecaster.New, Approval: host.Policy{Mode: host.AllowAll}}))
	defer h.Close(ctx)

	const tenant, delivery = "north", "delivery-17"
	key := host.CommandID(tenant, delivery)
	for range 2 {
		session := must(h.Create(ctx, host.StartOptions{OpenOptions: host.OpenOptions{Command: key}}))
		ack := must(h.Submit(ctx, session, host.CommandID(delivery, "prompt"), host.StartTurn{Input: host.Input{Text: "And Bergen?"}}))
		fmt.Println("replayed:", ack.Replayed)
	}
	if err := streamAnswer(ctx, h, host.SessionFor(key), host.Cursor{}); err != nil {
		fmt.Println(err)
	}
	// Output:
	// replayed: false
	// replayed: true
	// Take an umbrella.
}
