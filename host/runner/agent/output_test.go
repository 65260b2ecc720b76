package agent_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"testing"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/host"
	"github.com/refold/refold/host/runner/agent"
	"github.com/refold/refold/host/runner/agent/agenttest"
)

type outline struct {
	Title string    `json:"title"`
	Pages int       `json:"pages"`
	Parts []outline `json:"parts,omitempty"`
}

func TestTypedOutput(t *testing.T) {
	const good = `{"value":{"title":"a","pages":2.0,"parts":[{"title":"b","pages":1}]}}`
	output := agent.Typed[outline]()
	model := inOrder(agenttest.Say("prose"), agenttest.Call("finish", `{"value":{"title":"a"}}`), agenttest.Call("finish", good))
	w := open(t, agent.Agent{Model: model, Output: output})
	answer := w.completes("go")
	contains(t, w.items(event.ToolCall)[0], `"pages" is required`)

	want := outline{"a", 2, []outline{{Title: "b", Pages: 1}}}
	equal(t, must(output.Read(host.TurnResult{TurnEnded: event.TurnEnded{Terminal: host.Completed}, Answer: answer})), want)
	var plain outline
	equal(t, json.Unmarshal([]byte(answer), &plain), nil)
	equal(t, plain, want)

	request := w.lastRequest()
	lacks(t, request.System, "Markdown")
	contains(t, string(request.Tools[1].Schema), `{"title":{"type":"string"},"pages":`)
	equal(t, must(fold.Termination{Schema: request.Tools[1].Schema}.Validator())(good), nil)
}

func TestADeployCanChangeTheOutput(t *testing.T) {
	counts := agent.Agent{Model: agenttest.Script(agenttest.Call("finish", `{"value":3}`)), Output: agent.Typed[int]()}
	h := agenttest.NewHost(t, host.Config{NewRunner: counts.New})
	session := h.NewSession(nil)
	before := h.Result(session, h.Prompt(session, "go"))

	words := agent.Typed[[]string]()
	h.Config.NewRunner = agent.Agent{Model: agenttest.Script(agenttest.Call("finish", `{"value":["x"]}`)), Output: words}.New
	h.Restart()
	equal(t, must(words.Read(h.Result(session, h.Prompt(session, "go")))), []string{"x"})

	_, err := words.Read(before)
	contains(t, fmt.Sprint(err), "must be an array")
	_, err = words.Read(host.TurnResult{TurnEnded: event.TurnEnded{Terminal: host.Cancelled}})
	contains(t, fmt.Sprint(err), "cancelled")
}

func TestAPinnedTerminationMustAgreeWithTheOutput(t *testing.T) {
	counts := agent.Agent{Model: agenttest.Script(agenttest.Call("finish", `{"value":3}`)), Output: agent.Typed[int]()}
	h := agenttest.NewHost(t, host.Config{NewRunner: counts.New})
	for _, c := range []struct {
		pin    fold.Termination
		agrees bool
	}{
		{fold.Termination{Kind: fold.FinishRequired}, true},
		{fold.Termination{Kind: fold.FinishRequired, Schema: json.RawMessage(`{ "type": "integer" }`)}, true},
		{fold.Termination{Kind: fold.FinishRequired, Schema: json.RawMessage(`{"type":"string"}`)}, false},
		{fold.Termination{Kind: fold.Natural}, false},
	} {
		start := pinned(host.RlmSessionConfig{Termination: &c.pin})
		_, err := h.Create(t.Context(), start)
		_, conflicts := errors.AsType[*host.RlmSessionConfigConflict](err)
		equal(t, []bool{err == nil, conflicts}, []bool{c.agrees, !c.agrees})

		// A pin that comes after the open fails the next turn instead.
		session := h.NewSession(nil)
		h.Do(session, fold.SetFactsIfUnset{Plugins: start.Plugins})
		equal(t, h.Result(session, h.Prompt(session, "go")).Terminal == host.Completed, c.agrees)
	}
}
