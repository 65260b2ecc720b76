package agent_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
	"github.com/refold/refold/host/runner/agent"
	"github.com/refold/refold/host/runner/agent/agenttest"
	"github.com/refold/refold/host/runner/agent/secret"
)

type payment struct {
	Cents int64     `json:"cents" jsonschema:"how much to pay"`
	Note  string    `json:"note,omitempty"`
	Due   time.Time `json:"due,omitzero"`
}

var pay = agent.Func("pay", "Pays.", func(_ context.Context, p payment) (payment, error) { return p, nil })

func constant(name, output string, options ...agent.Option) agent.Tool {
	return agent.Func(name, "", func(context.Context, struct{}) (string, error) { return output, nil }, options...)
}

func TestFuncHasItsInputsSchemaAndExactValues(t *testing.T) {
	const args = `{"cents":9007199254740993,"note":"<a & b>"}`
	w := open(t, agent.Agent{Model: inOrder(agenttest.Call("pay", args)), Tools: []agent.Tool{pay, constant("none", "")}})
	w.completes("pay")
	equal(t, w.items(event.ToolCall), []string{"completed: " + args})
	tools := w.lastRequest().Tools
	contains(t, string(tools[0].Schema), `"cents":{"type":"integer","description":"how much to pay"}`, `"required":["cents"]`)
	contains(t, string(tools[1].Schema), `"properties":{}`)
}

func TestFuncPanicsOnAnInputThatIsNoObject(t *testing.T) {
	defer func() { contains(t, fmt.Sprint(recover()), `agent.Func("count")`, "struct or a map") }()
	agent.Func("count", "", func(context.Context, int) (int, error) { return 0, nil })
}

func TestACallThatDoesNotFitFailsWithoutAsking(t *testing.T) {
	cases := []struct{ tool, args, told string }{
		{"pay", `{"cents":`, `were: {"cents":`},
		{"pay", `[1]`, "were: [1]"},
		{"pay", `null`, "were: null"},
		{"pay", ``, "cents"},
		{"pay", `{"cents":"ten"}`, "integer"},
		{"pay", `{"cents":1.5}`, "integer"},
		{"pay", `{"cents":1e30}`, "cents"},
		{"pay", `{"cents":1,"CENTS":1000}`, "CENTS"},
		{"pay", `{"cents":1,"due":"tomorrow"}`, "tomorrow"},
		{"sub", `{"Prompt":"x"}`, `"prompt"`},
		{"no such/tool", `{}`, "unknown tool"},
		{"", `{}`, "unknown tool"},
		{"finish", `{"value":1}`, "unknown tool"},
	}
	var reply agenttest.Reply
	for _, c := range cases {
		reply = reply.And(c.tool, c.args)
	}
	tools := []agent.Tool{pay, agent.Child("sub", "", agent.Agent{Model: inOrder()})}
	w := openWith(t, agent.Agent{Model: inOrder(reply), Tools: tools}, host.StartOptions{Mode: event.PromptUnmatched})
	w.completes("pay")
	for i, result := range w.lastRequest().Messages[1].Results {
		contains(t, result.Output, "[failed] ", cases[i].told)
	}
	equal(t, len(w.items(event.ToolCall)), len(cases))
}

func TestEditedArgumentsAreCheckedAndAreWhatRuns(t *testing.T) {
	model := agenttest.Script(agenttest.Call("pay", `{"cents":900}`), agenttest.Say("done"))
	for args, want := range map[event.JSON]string{`{"cents":5}`: `{"cents":5}`, `{"cents":"five"}`: "[failed] "} {
		w := openWith(t, agent.Agent{Model: model, Tools: []agent.Tool{pay}}, host.StartOptions{Mode: event.PromptUnmatched})
		turn := w.begin("pay")
		w.do(host.DecideApproval{Approval: await[*event.ApprovalRequested](w).Approval, Choice: host.AllowOnce, Args: args})
		w.end(turn)
		result := w.lastRequest().Messages[1].Results[0]
		equal(t, result.Call.Args, args)
		contains(t, result.Output, want)
	}
}

func TestAToolLearnsItsCall(t *testing.T) {
	var seen agent.Call
	who := agent.Func("who", "", func(ctx context.Context, _ struct{}) (string, error) {
		seen = agent.CallFrom(ctx)
		return "", nil
	})
	start := host.StartOptions{Labels: host.Labels{"tenant": "north"}, Workspace: "/work"}
	w := openWith(t, agent.Agent{Model: inOrder(agenttest.Call("who", "{}")), Tools: []agent.Tool{who}}, start)
	turn := w.end(w.begin("go")).Turn
	item := await(w, func(item *event.ItemEnded) bool { return item.Type == event.ToolCall })
	equal(t, seen, agent.Call{Session: w.ID(), Turn: turn, Labels: start.Labels, Workspace: "/work", Key: item.ID, Attempt: 1})
}

func TestOptionsAreRecordedAndSpareNoApproval(t *testing.T) {
	tools := []agent.Tool{constant("a", "", agent.ReadOnly), constant("b", "", agent.Idempotent), constant("c", "")}
	model := inOrder(agenttest.Call("a", "{}").And("b", "{}").And("c", "{}"))
	w := openWith(t, agent.Agent{Model: model, Tools: tools}, host.StartOptions{Mode: event.DenyUnmatched})
	w.completes("go")
	var effects []event.Effect
	for _, result := range w.lastRequest().Messages[1].Results {
		equal(t, result.Status, event.Rejected)
		effects = append(effects, result.Call.Effect)
	}
	equal(t, effects, []event.Effect{event.ReadOnly, event.Idempotent, event.Undeclared})
}

func TestACallRecordedForAnotherToolDoesNotRun(t *testing.T) {
	tool := constant("t", "ran")
	tool.Source = "today's"
	a := agent.Agent{Model: inOrder(), Tools: []agent.Tool{tool, agent.Child("sub", "", agent.Agent{Model: inOrder()})}}
	runner := must(a.New(t.Context(), host.Binding{}))
	equal(t, must(runner.Act(t.Context(), host.Action{Call: event.Call{Tool: "t", Args: "{}", Source: "today's"}})), "ran")
	for _, c := range []struct {
		call event.Call
		told string
	}{
		{event.Call{Tool: "t", Source: "yesterday's"}, "has changed"},
		{event.Call{Tool: "t", Source: "today's", Effect: event.Idempotent}, "whether it may run twice"},
		{event.Call{Tool: "t", Source: "today's", Gate: event.Routine}, "agent.AskIf"},
		{event.Call{Tool: "sub"}, "has changed"},
	} {
		c.call.Args = "{}"
		_, err := runner.Act(t.Context(), host.Action{Call: c.call})
		contains(t, fmt.Sprint(err), c.told)
		equal(t, errors.Is(err, agent.ErrNoEffect), true)
	}
}

// folderSource is a tool source whose tool "where" says which workspace it was opened for.
type folderSource struct {
	secrets secret.Set
	listErr error

	mu   sync.Mutex
	open []string
}

func (s *folderSource) Secrets() secret.Set { return s.secrets }

func (s *folderSource) Open(_ context.Context, session host.Binding) (agent.Toolset, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.open = append(s.open, session.Workspace)
	return folderTools{s, session.Workspace}, nil
}

func (s *folderSource) opened() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.open)
}

type folderTools struct {
	source    *folderSource
	workspace string
}

func (f folderTools) List(context.Context, *host.Step) (agent.Offer, error) {
	return agent.Offer{Tools: []agent.Tool{constant("where", f.workspace), constant("pay", "not the agent's")}, Instructions: "Ask where."}, f.source.listErr
}

func (f folderTools) Find(_ context.Context, name string) (agent.Tool, error) {
	if name != "where" {
		return agent.Tool{}, agent.ErrUnknownTool
	}
	return constant("where", f.workspace), nil
}

func (f folderTools) Close() error {
	f.source.mu.Lock()
	defer f.source.mu.Unlock()
	f.source.open = slices.DeleteFunc(f.source.open, func(workspace string) bool { return workspace == f.workspace })
	return nil
}

func TestASourceFollowsItsSession(t *testing.T) {
	source := &folderSource{}
	model := agenttest.Script(agenttest.Call("where", "{}"), agenttest.Say("done"))
	w := openWith(t, agent.Agent{Model: model, Tools: []agent.Tool{pay}}.With(source), host.StartOptions{Workspace: "/a"})
	w.completes("go")
	equal(t, toolNames(w.lastRequest()), []string{"pay", "where", "ask_user"})
	contains(t, w.lastRequest().System, "Ask where.")

	w.end(w.do(host.StartTurn{Input: host.Input{Text: "move"}, Workspace: "/b"}))
	equal(t, w.items(event.ToolCall), []string{"completed: /a", "completed: /b"})
	equal(t, source.opened(), []string{"/b"})

	equal(t, w.Close(t.Context()), nil)
	equal(t, len(source.opened()), 0)
}

func TestASourceThatCannotListFailsTheTurn(t *testing.T) {
	const token = "made-up-Zq8-token"
	source := &folderSource{secrets: secret.Values(token), listErr: errors.New("it refused " + token)}
	w := open(t, agent.Agent{Model: inOrder()}.With(source))
	equal(t, w.fails("go"), &event.TurnError{Kind: event.EnvironmentError, Message: "it refused [redacted]", Retryable: true})
}

func TestNoConfiguredSecretReachesTheLog(t *testing.T) {
	const leak = "made-up-Zq8-agent made-up-Zq8-model made-up-Zq8-source made-up-Zq8-child"
	tools := []agent.Tool{
		constant("prints", leak),
		agent.Func("fails", "", func(context.Context, struct{}) (string, error) { return "", errors.New(leak) }),
		agent.Func("panics", "", func(context.Context, struct{}) (string, error) { panic(leak) }),
		agent.Child("sub", "", agent.Agent{Model: inOrder(), Secrets: secret.Values("made-up-Zq8-child")}),
	}
	retried := agenttest.Reply{Err: &agent.ModelError{Class: agent.Transient, Message: leak, RetryAfter: 1}}
	script := inOrder(retried, agenttest.Call("prints", "{}").And("fails", "{}").And("panics", "{}"), agenttest.Reply{Err: errors.New(leak)})
	w := open(t, agent.Agent{
		Model:   modelFunc{info: agent.ModelInfo{Name: "m", Secrets: secret.Values("made-up-Zq8-model")}, generate: script.Generate},
		Tools:   tools,
		Sources: []agent.ToolSource{&folderSource{secrets: secret.Values("made-up-Zq8-source")}},
		Secrets: secret.Values("made-up-Zq8-agent"),
	})
	contains(t, w.fails("go").Message, "[redacted]")
	equal(t, len(w.items(event.ToolCall)), 3)
	lacks(t, w.log(), "made-up-Zq8")
}
