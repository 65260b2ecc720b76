package agenttest_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"
	"go.uber.org/goleak"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
	"github.com/refold/refold/host/runner/agent"
	"github.com/refold/refold/host/runner/agent/agenttest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Fatalf("(-want +got):\n%s", diff)
	}
}

// recorder makes tools that note the key of each call that they run.
type recorder struct {
	mu   sync.Mutex
	keys map[string][]host.ID
}

func (r *recorder) tool(name string, options ...agent.Option) agent.Tool {
	return agent.Func(name, "", func(ctx context.Context, _ struct{}) (string, error) {
		r.mu.Lock()
		defer r.mu.Unlock()
		if r.keys == nil {
			r.keys = map[string][]host.ID{}
		}
		r.keys[name] = append(r.keys[name], agent.CallFrom(ctx).Key)
		return name + " ran", nil
	}, options...)
}

func (r *recorder) runs(name string) []host.ID {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.keys[name]
}

// callsAndReports returns a model that makes the calls of one reply, and then answers with their results.
func callsAndReports(calls agenttest.Reply) agenttest.Model {
	return func(c agenttest.Conversation) agenttest.Reply {
		if c.Replies == 0 {
			return calls
		}
		var outputs []string
		for _, result := range c.Results {
			outputs = append(outputs, result.Output)
		}
		return agenttest.Say(strings.Join(outputs, "; "))
	}
}

func allowingAll(a agent.Agent) host.Config {
	return host.Config{NewRunner: a.New, Approval: host.Policy{Mode: event.AllowAll}}
}

func TestEachKindOfToolAfterACrash(t *testing.T) {
	for _, c := range []struct {
		options []agent.Option
		point   agenttest.Point
		runs    int
		told    string
	}{
		{nil, agenttest.BeforeModel(), 1, "act ran"},
		{nil, agenttest.AfterModel(), 1, "act ran"},
		{nil, agenttest.BeforeTool("act"), 0, "unknown"},
		{nil, agenttest.AfterTool("act"), 1, "unknown"},
		{[]agent.Option{agent.Idempotent}, agenttest.BeforeTool("act"), 1, "act ran"},
		{[]agent.Option{agent.Idempotent}, agenttest.AfterTool("act"), 2, "act ran"},
		{[]agent.Option{agent.ReadOnly}, agenttest.AfterTool("act"), 2, "act ran"},
	} {
		t.Run(fmt.Sprint(c.options, " ", c.point), func(t *testing.T) {
			var tools recorder
			a := agent.Agent{Model: callsAndReports(agenttest.Call("act", "{}")), Tools: []agent.Tool{tools.tool("act", c.options...)}}
			h := agenttest.NewHost(t, allowingAll(a))
			session := h.NewSession(nil)
			h.CrashAt(c.point)
			turn := h.Prompt(session, "go")
			h.AwaitCrash()
			h.Restart()

			if answer := h.Result(session, turn).Answer; !strings.Contains(answer, c.told) {
				t.Errorf("the model was told %q, want %q", answer, c.told)
			}
			equal(t, len(tools.runs("act")), c.runs)
			for _, key := range tools.runs("act") {
				equal(t, key, h.Calls(session)[0].ID)
			}
		})
	}
}

func TestACrashAfterAnyCommitRepeatsNoEffectAndNoChild(t *testing.T) {
	for commits, crashed := 1, true; crashed; commits++ {
		point := agenttest.AfterCommit(commits)
		crashed = false
		t.Run(point.String(), func(t *testing.T) {
			var tools recorder
			child := agent.Agent{Model: callsAndReports(agenttest.Call("inner", "{}")), Tools: []agent.Tool{tools.tool("inner")}}
			h := agenttest.NewHost(t, allowingAll(agent.Agent{
				Model: callsAndReports(agenttest.Call("look", "{}").And("sub", `{"prompt":"dig"}`).And("outer", "{}")),
				Tools: []agent.Tool{tools.tool("look", agent.ReadOnly), agent.Child("sub", "", child), tools.tool("outer")},
			}))
			session, turn := h.NewSession(nil), host.NewID()
			start := host.StartTurn{Input: host.Input{Text: "go"}}
			h.CrashAt(point)
			if _, err := h.Submit(t.Context(), session, turn, start); err == nil {
				_, _ = h.Await(h.Alive(), session, turn)
			}
			crashed = h.Alive().Err() != nil
			h.Restart()

			_, err := h.Submit(t.Context(), session, turn, start)
			equal(t, err, nil)
			result := h.Result(session, turn)
			equal(t, result.Terminal, event.Completed)
			equal(t, strings.HasPrefix(result.Answer, "look ran; "), true)
			for _, name := range []string{"inner", "outer"} {
				runs, reported := len(tools.runs(name)), strings.Contains(result.Answer, name+" ran")
				if runs > 1 || reported && runs == 0 || !reported && !strings.Contains(result.Answer, "unknown") {
					t.Errorf("%s ran %d times, and the model was told %q", name, runs, result.Answer)
				}
			}
			page, err := h.Find(t.Context(), host.Query{})
			equal(t, err, nil)
			equal(t, len(page.Sessions), 2)
		})
	}
}

func TestACrashedHostStoresNothingMore(t *testing.T) {
	h := agenttest.NewHost(t, allowingAll(agent.Agent{Model: agenttest.Script(agenttest.Say("hello"))}))
	session := h.NewSession(nil)
	h.Crash()
	equal(t, errors.Is(context.Cause(h.Alive()), agenttest.ErrCrashed), true)
	if _, err := h.Submit(t.Context(), session, host.NewID(), host.Rename{Name: "late"}); err == nil {
		t.Fatal("a crashed host acknowledged a command")
	}
	h.Restart()
	view, err := h.View(t.Context(), session)
	equal(t, err, nil)
	equal(t, view.Name, "")
}

func TestACrashCancelsARunningTool(t *testing.T) {
	entered, cancelled := make(chan struct{}), make(chan struct{})
	slow := agent.Func("slow", "", func(ctx context.Context, _ struct{}) (string, error) {
		close(entered)
		<-ctx.Done()
		close(cancelled)
		return "too late", nil
	})
	h := agenttest.NewHost(t, allowingAll(agent.Agent{Model: callsAndReports(agenttest.Call("slow", "{}")), Tools: []agent.Tool{slow}}))
	session := h.NewSession(nil)
	turn := h.Prompt(session, "go")
	<-entered
	h.Crash()
	<-cancelled
	h.Restart()
	h.Result(session, turn)
	equal(t, h.Calls(session)[0].OutcomeUnknown, true)
}

func TestAChildsApprovalOutlivesADeployAndACrash(t *testing.T) {
	var tools recorder
	child := agent.Agent{Instructions: "You dig.", Tools: []agent.Tool{tools.tool("inner")}}
	child.Model = agenttest.Model(func(c agenttest.Conversation) agenttest.Reply {
		reply := agenttest.Call("inner", "{}")
		if c.Replies > 0 {
			reply = agenttest.Say(fmt.Sprint(c.Prompt, ": ", c.LastOutput(), ", own instructions: ", strings.Contains(c.System, "You dig."), ", tools: ", len(c.Tools)))
		}
		reply.Usage = &event.Usage{Input: 1_000_000}
		return reply
	})
	parent := agent.Agent{Model: callsAndReports(agenttest.Call("sub", `{"prompt":"dig"}`)), Tools: []agent.Tool{agent.Child("sub", "", child)}, NoQuestions: true}
	h := agenttest.NewHost(t, host.Config{NewRunner: parent.New})
	session := h.NewSession(host.Labels{"tenant": "north"})
	turn := h.Prompt(session, "go")
	request := h.Pending(session).Approval
	equal(t, request.Call.Tool, "inner")

	h.Restart()
	h.Crash()
	h.Restart()
	equal(t, h.Pending(session).Approval.Approval, request.Approval)
	equal(t, len(tools.runs("inner")), 0)
	h.Do(session, host.DecideApproval{Approval: request.Approval, Choice: host.AllowOnce})
	result := h.Result(session, turn)
	equal(t, result.Answer, "dig: inner ran, own instructions: true, tools: 1")
	equal(t, result.Usage.Input/1_000_000, 2)
}

func TestAScriptStartsAgainAtEachPromptAndFailsWhenItRunsOut(t *testing.T) {
	h := agenttest.NewHost(t, allowingAll(agent.Agent{Model: agenttest.Script(agenttest.Say("hello"))}))
	session := h.NewSession(nil)
	for range 2 {
		equal(t, h.Result(session, h.Prompt(session, "go")).Answer, "hello")
	}

	h.Config = allowingAll(agent.Agent{Model: agenttest.Script(agenttest.Call("missing", "{}"))})
	h.Restart()
	equal(t, h.Result(session, h.Prompt(session, "go")).Error.Message, "the script has 1 replies, and the turn asked for another")
}
