package agenttest_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"testing"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
	"github.com/refold/refold/host/archive"
	"github.com/refold/refold/host/runner/agent"
	"github.com/refold/refold/host/runner/agent/agenttest"
)

// failureOf returns the message with which test fails, or "".
func failureOf(t *testing.T, test func(agenttest.T)) string {
	catcher := &fatalCatcher{T: t}
	done := make(chan struct{})
	go func() {
		defer close(done)
		test(catcher)
	}()
	<-done
	return catcher.message
}

type fatalCatcher struct {
	*testing.T
	message string
}

func (c *fatalCatcher) Fatalf(format string, args ...any) {
	c.message = fmt.Sprintf(format, args...)
	runtime.Goexit()
}

func TestAReplayOffersTheToolsOfThePage(t *testing.T) {
	recorded := agent.Agent{Model: agenttest.Script(agenttest.Say("Done."))}
	h := agenttest.NewHost(t, host.Config{NewRunner: recorded.New})
	session := h.NewSession(nil)
	page := event.Page{Tools: []event.PageTool{{Name: "scroll", Schema: `{"type":"object"}`}}}
	h.Result(session, h.Do(session, host.StartTurn{Input: host.Input{Text: "Hello."}, Page: page}).Subject)
	agenttest.Replay(t, bytes.NewReader(exportOf(t, h, session)), agent.Agent{})
}

func TestReplay(t *testing.T) {
	var runs int
	newAgent := func() agent.Agent {
		return agent.Agent{Instructions: "Be brief.", Tools: []agent.Tool{
			agent.Func("refund", "Refunds.", func(context.Context, struct{ Order string }) (string, error) {
				runs++
				return "refunded", nil
			}),
		}}
	}

	// The recording has a refused call, an edited approval, a steer, a crash and a turn that is unfinished.
	recorded := newAgent()
	recorded.Model = agenttest.Script(agenttest.Call("refund", `{}`), agenttest.Call("refund", `{"Order":"A1"}`), agenttest.Say("Done."))
	h := agenttest.NewHost(t, host.Config{NewRunner: recorded.New, Prompt: new("The shop is North.")})
	session := h.NewSession(host.Labels{"tenant": "north"})
	turn := h.Prompt(session, "Refund A1.")
	approval := h.Pending(session).Approval.Approval
	h.Crash()
	h.Restart()
	h.Do(session, host.Steer{Turn: turn, Input: host.Input{Text: "And the other."}})
	h.Do(session, host.DecideApproval{Approval: approval, Choice: host.AllowOnce, Args: `{"Order":"A2"}`})
	h.Pending(session)
	export := exportOf(t, h, session)

	for want, change := range map[string]func(*agent.Agent){
		"":          func(*agent.Agent) {},
		"Be kind.":  func(a *agent.Agent) { a.Instructions = "Be kind." },
		"Pays back": func(a *agent.Agent) { a.Tools[0].Description = "Pays back." },
		fmt.Sprintf(`step 2 of turn %s differs from the recording: its call of refund with {"Order":"A1"} is now refused`, turn): func(a *agent.Agent) {
			a.Tools[0].Validate = func(json.RawMessage) error { return errors.New("orders have six digits") }
		},
		"step 3 of turn": func(a *agent.Agent) {
			a.AroundModel = []agent.ModelMiddleware{func(ctx context.Context, call agent.ModelCall, next agent.ModelFunc) (agent.Response, error) {
				if last := &call.Messages[len(call.Messages)-1]; call.Labels["tenant"] == "north" && last.Role == event.User {
					last.Text = strings.ReplaceAll(last.Text, "other", "rest")
				}
				return next(ctx, call)
			}}
		},
	} {
		changed := newAgent()
		change(&changed)
		failure := failureOf(t, func(t agenttest.T) { agenttest.Replay(t, bytes.NewReader(export), changed) })
		if !strings.Contains(failure, want) || (failure == "") != (want == "") {
			t.Errorf("the replay failed with %q, want %q", failure, want)
		}
	}
	if runs != 1 {
		t.Errorf("the tool ran %d times, and only the recording should have run it", runs)
	}
}

func TestReplayOfASessionWithNoStepFails(t *testing.T) {
	h := agenttest.NewHost(t, host.Config{NewRunner: agent.Agent{Model: agenttest.Script()}.New})
	export := bytes.NewReader(exportOf(t, h, h.NewSession(nil)))
	if failure := failureOf(t, func(t agenttest.T) { agenttest.Replay(t, export, agent.Agent{}) }); !strings.Contains(failure, "no step") {
		t.Errorf("the replay failed with %q", failure)
	}
}

func TestReplayOfTypedAnswersAfterACompactionAndAPrune(t *testing.T) {
	counts := agent.Agent{Model: agenttest.Script(agenttest.Call("finish", `{"value":3}`)), Output: agent.Typed[int]()}
	h := agenttest.NewHost(t, host.Config{NewRunner: counts.New})
	session := h.NewSession(nil)
	h.Result(session, h.Prompt(session, "Count."))
	compaction := host.NewID()
	if _, err := h.Submit(t.Context(), session, compaction, host.Compact{}); err != nil {
		t.Fatal(err)
	}
	h.Result(session, compaction)
	last := h.Prompt(session, "Again.")
	h.Result(session, last)
	h.Restart()
	if _, err := h.Prune(t.Context(), session, host.PruneOptions{KeepTurns: 1}); err != nil {
		t.Fatal(err)
	}

	export := exportOf(t, h, session)
	agenttest.Replay(t, bytes.NewReader(export), counts)
	counts.Output = agent.Typed[string]()
	failure := failureOf(t, func(t agenttest.T) { agenttest.Replay(t, bytes.NewReader(export), counts) })
	if !strings.Contains(failure, "step 1 of turn "+last.String()) || !strings.Contains(failure, "integer") {
		t.Errorf("the replay failed with %q", failure)
	}
}

func exportOf(t *testing.T, h *agenttest.Host, session host.ID) []byte {
	t.Helper()
	var export bytes.Buffer
	view, err := h.View(t.Context(), session)
	if err == nil {
		err = archive.Export(t.Context(), &export, view)
	}
	if err != nil {
		t.Fatal(err)
	}
	return export.Bytes()
}
