package agent_test

import (
	"context"
	"encoding/json"
	"testing"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/host"
	"github.com/refold/refold/host/runner/agent"
	"github.com/refold/refold/host/runner/agent/agenttest"
)

func TestTextReasoningAndUsageAreRecorded(t *testing.T) {
	usage := &event.Usage{Input: 11, Output: 7, Cached: 5, Reasoning: 3}
	w := open(t, agent.Agent{Model: inOrder(agenttest.Reply{Reasoning: "one two three", Text: "Hello, wörld", Response: agent.Response{Usage: usage}})})
	result := w.end(w.begin("go"))
	equal(t, result.Answer, "Hello, wörld")
	equal(t, result.Usage, usage)
	equal(t, w.items(event.Reasoning), []string{"completed: one two three"})
	equal(t, all[*event.ContextMeasured](w)[0].Context.Used, 18)

	w.completes("again")
	contains(t, asJSON(w.lastRequest()), "Hello, wörld")
	lacks(t, asJSON(w.lastRequest()), "three", "lashlang")
}

func TestSettingsAndInputReachTheModel(t *testing.T) {
	start := pinned(host.RlmSessionConfig{FinalAnswerFormat: &fold.FinalAnswerFormat{Kind: fold.CustomFormat, Guidance: "in haiku"}})
	generation := event.Generation{Temperature: new(0.0), TopP: new(0.9), MaxTokens: 99}
	start.Settings = event.Settings{Prompt: new("You are a clerk."), Generation: &generation}
	w := openWith(t, agent.Agent{Model: inOrder(), Instructions: "Be brief.", Effort: "low"}, start)
	images := []event.Image{{MediaType: "image/png", Data: []byte("png")}}
	w.end(w.do(host.StartTurn{Effort: "high", Input: host.Input{Text: "look", Images: images}}))

	request := w.lastRequest()
	equal(t, request.Model, "scripted")
	equal(t, request.Session, w.ID())
	equal(t, request.Effort, "high")
	equal(t, request.Generation, generation)
	equal(t, request.Messages, []event.Message{{Role: event.User, Text: "look", Images: images}})
	contains(t, request.System, "Be brief.", "You are a clerk.", "in haiku")

	w.do(host.SetModel{Model: "large"})
	w.completes("again")
	equal(t, w.lastRequest().Model, "large")
	equal(t, w.lastRequest().Effort, "low")
}

func TestASessionWithNoModelFails(t *testing.T) {
	failure := open(t, agent.Agent{Model: modelFunc{}}).fails("go")
	equal(t, failure.Kind, event.ConfigError)
	contains(t, failure.Message, "--model")
}

func TestAskUser(t *testing.T) {
	model := agenttest.Script(
		agenttest.Call("ask_user", `{"options":["x"]}`),
		agenttest.Call("ask_user", `{"question":"Which?","options":["A","B","A",""]}`),
		agenttest.Say("done"))
	w := openWith(t, agent.Agent{Model: model}, host.StartOptions{Mode: event.DenyUnmatched})
	turn := w.begin("choose")
	prompt := await[*event.PromptRequested](w)
	equal(t, prompt.Call.Questions, []event.Question{{ID: "q1", Text: "Which?", Options: []string{"A", "B"}}})
	w.do(host.AnswerPrompt{Prompt: prompt.Prompt, Answers: []event.Answer{{Question: "q1", Label: "B"}}})
	equal(t, w.end(turn).Terminal, event.Completed)
	results := w.items(event.ToolCall)
	contains(t, results[0], "failed: ask_user takes")
	contains(t, results[1], "completed: ", "B")
}

func TestNoQuestionsLeavesAskUserOut(t *testing.T) {
	w := open(t, agent.Agent{Model: inOrder(agenttest.Call("ask_user", `{"question":"Which?"}`)), NoQuestions: true})
	w.completes("choose")
	equal(t, toolNames(w.lastRequest()), nil)
	contains(t, w.items(event.ToolCall)[0], "failed: unknown tool")
}

func TestFinishRequired(t *testing.T) {
	const good = `{"value": {"total": 9007199254740993}}`
	const schema = `{"properties":{"total":{"$ref":"#/$defs/n"}},"required":["total"],"$defs":{"n":{"type":"integer"}}}`
	finishes := agenttest.Call("finish", good)
	finishes.State = json.RawMessage(`"holds the finish call"`)
	model := inOrder(agenttest.Say("prose"), agenttest.Call("finish", `{"value":{"total":"many"}}`), agenttest.Call("finish", `{}`),
		agenttest.Call("finish", good).And("other", "{}"), finishes)
	start := pinned(host.RlmSessionConfig{Termination: &fold.Termination{Kind: fold.FinishRequired, Schema: json.RawMessage(schema)}})
	start.Mode = event.DenyUnmatched
	w := openWith(t, agent.Agent{Model: model}, start)
	equal(t, w.completes("go"), `{"total":9007199254740993}`)

	contains(t, w.requests()[1].Messages[2].Text, "finish")
	results := w.items(event.ToolCall)
	equal(t, len(results), 4)
	contains(t, results[0], "failed: ", `"total"`, "integer")
	contains(t, results[1], "failed: ", `needs a "value"`)
	contains(t, results[2], "failed: ", "only call")

	// The schema on offer must work where it was put.
	validate := must(fold.Termination{Schema: w.lastRequest().Tools[1].Schema}.Validator())
	equal(t, validate(good), nil)
	equal(t, validate(`{"value":{"total":"many"}}`) != nil, true)

	equal(t, w.fails("go").Kind, event.StepLimit)
	lacks(t, asJSON(w.lastRequest()), "holds the finish call")
}

func TestProviderStateGoesBackOnlyToItsOwnModel(t *testing.T) {
	signed := agenttest.Say("hello")
	signed.State = json.RawMessage(`{"signature":"abc"}`)
	w := open(t, agent.Agent{Model: inOrder(signed)})
	w.completes("one")
	w.completes("two")
	equal(t, w.lastRequest().Messages[1].State, &event.ProviderState{API: "agenttest", Model: "scripted", Data: `{"signature":"abc"}`})

	w.do(host.SetModel{Model: "other"})
	w.completes("three")
	lacks(t, asJSON(w.lastRequest()), "signature")
}

// The strict model of the world checks that roles alternate.
func TestRequestsOnlyGrowThroughFailuresCancelsAndSteers(t *testing.T) {
	entered, release := make(chan struct{}), make(chan struct{})
	wait := agent.Func("wait", "", func(ctx context.Context, _ struct{}) (string, error) {
		entered <- struct{}{}
		select {
		case <-release:
		case <-ctx.Done():
		}
		return "", nil
	}, agent.ReadOnly)
	model := inOrder(agenttest.Fail(agent.Permanent, "still loading"), agenttest.Call("wait", "{}"), agenttest.Call("wait", ""))
	w := open(t, agent.Agent{Model: model, Tools: []agent.Tool{wait}})
	equal(t, w.fails("one").Message, "still loading")

	cancelled := w.begin("two")
	<-entered
	w.do(host.Cancel{Turn: cancelled})

	steered := w.begin("three")
	<-entered
	w.do(host.Steer{Turn: steered, Input: host.Input{Text: "four"}})
	close(release)
	equal(t, w.end(steered).Terminal, event.Completed)
	w.completes("five")

	requests := w.requests()
	equal(t, len(requests), 5)
	for i, request := range requests[1:] {
		before := requests[i]
		equal(t, request.System, before.System)
		equal(t, request.Tools, before.Tools)
		equal(t, request.Messages[:len(before.Messages)], before.Messages)
	}
	contains(t, asJSON(w.lastRequest()), "[cancelled]", "four")
}

func TestAMistakeInAnAgentRefusesItsSessions(t *testing.T) {
	tool := func(name string) agent.Tool {
		return agent.Func(name, "", func(context.Context, struct{}) (string, error) { return "", nil })
	}
	with := func(tools ...agent.Tool) agent.Agent { return agent.Agent{Model: inOrder(), Tools: tools} }
	for want, mistaken := range map[string]agent.Agent{
		"no Model":                           {},
		`"a" is used twice`:                  with(tool("a"), tool("a")),
		"built-in":                           with(tool("ask_user")),
		`tool "a b": a name has`:             with(tool("a b")),
		`tool "sub": the agent has no Model`: with(agent.Child("sub", "", agent.Agent{})),
		"no Run":                             with(agent.Tool{ToolSpec: tool("a").ToolSpec}),
		"Schema":                             with(agent.Tool{ToolSpec: agent.ToolSpec{Name: "a"}}),
		"negative":                           {Model: inOrder(), ContextWindow: -1},
	} {
		_, err := mistaken.New(t.Context(), host.Binding{})
		if err == nil {
			t.Fatalf("no error, want one with %q", want)
		}
		contains(t, err.Error(), want)
	}
}
