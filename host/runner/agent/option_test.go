package agent_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
	"github.com/refold/refold/host/runner/agent"
	"github.com/refold/refold/host/runner/agent/agenttest"
	"github.com/refold/refold/host/runner/agent/secret"
)

var askForA1 = agent.AskIf(func(in orderArgs) bool { return in.Order == "A1" })

func (b begun) decide(choice host.Choice) {
	b.Do(b.session, host.DecideApproval{Approval: b.Pending(b.session).Approval.Approval, Choice: choice})
}

func TestNoRuleOrGrantCoversAskIf(t *testing.T) {
	var runs atomic.Int32
	b := begin(t, scripted(refundTool(&runs, succeeds, askForA1), agenttest.Call("refund", `{"order":"A2"}`), refundA1, refundA1))
	equal(t, b.Pending(b.session).Approval.Call.Args, `{"order":"A1"}`)
	equal(t, runs.Load(), 1)
	b.decide(host.AllowSession)
	b.decide(host.AllowOnce)
	equal(t, b.answer(), "refunded")
	equal(t, runs.Load(), 3)
}

func TestAskIfIsDeniedWhereNobodyCanBeAsked(t *testing.T) {
	a := scripted(refundTool(new(atomic.Int32), succeeds, askForA1), refundA1)
	h := agenttest.NewHost(t, host.Config{NewRunner: a.New, Approval: host.Policy{Mode: host.DenyUnmatched, Allow: []string{"refund"}}})
	session := h.NewSession(nil)
	contains(t, h.Result(session, h.Prompt(session, "go")).Answer, "[rejected]")
}

func TestARenamedToolRunsTheCallsOfItsOldName(t *testing.T) {
	b := begin(t, scripted(refundTool(new(atomic.Int32), succeeds, askForA1), refundA1))
	b.Pending(b.session)
	renamed := agent.Func("pay_back", "", func(context.Context, orderArgs) (string, error) { return "paid back", nil }, agent.Formerly("refund"))
	b.Config.NewRunner = scripted(renamed, refundA1, refundA1).New
	b.Restart()
	b.decide(host.AllowOnce)
	contains(t, b.answer(), "now called pay_back")
	equal(t, b.Calls(b.session)[0].Text, "paid back")
}

func TestACallWaitsForAHostThatHasItsTool(t *testing.T) {
	var runs atomic.Int32
	whole := scripted(refundTool(&runs, succeeds, askForA1), refundA1)
	b := begin(t, whole)
	b.Pending(b.session)
	b.Config.NewRunner = scripted(constant("other", ""), refundA1).New
	b.Restart()
	b.decide(host.AllowOnce)
	contains(t, awaitFact[*event.WaitBegan](t, b).Reason, "no tool refund")

	b.Config.NewRunner = whole.New
	b.Restart()
	b.Advance(time.Minute)
	equal(t, b.answer(), "refunded")
	equal(t, runs.Load(), 1)
}

func TestParallelChildrenRunTogether(t *testing.T) {
	var both sync.WaitGroup
	both.Add(2)
	meets := agent.Agent{Model: agenttest.Model(func(c agenttest.Conversation) agenttest.Reply {
		both.Done()
		both.Wait()
		return agenttest.Say("did " + c.Prompt)
	})}
	b := begin(t, scripted(agent.Child("helper", "", meets, agent.Parallel), agenttest.Call("helper", `{"prompt":"a"}`).And("helper", `{"prompt":"b"}`)))
	equal(t, b.answer(), "did b")
}

func TestAMisusedOptionRefusesTheAgent(t *testing.T) {
	child := agent.Agent{Model: inOrder()}
	for told, tool := range map[string]agent.Tool{
		`SameEffect names "Order"`: refundTool(nil, nil, agent.SameEffect("Order")),
		"only a Child":             refundTool(nil, nil, agent.Parallel),
		"negative":                 refundTool(nil, nil, agent.Timeout(-1)),
		`"finish" is used twice`:   refundTool(nil, nil, agent.Formerly("finish")),
		"a Child takes no":         agent.Child("c", "", child, agent.Timeout(time.Second)),
	} {
		_, err := scripted(tool).New(t.Context(), host.Binding{})
		contains(t, fmt.Sprint(err), told)
	}
}

func TestProgressIsThinnedAndKeepsASilentCallAlive(t *testing.T) {
	reports, reported := make(chan string), make(chan struct{})
	tool := refundTool(new(atomic.Int32), func(ctx context.Context) (any, error) {
		for text := range reports {
			agent.Progress(ctx, text)
			reported <- struct{}{}
		}
		return "refunded", nil
	})
	tool.Silence = time.Hour
	a := scripted(tool, refundA1)
	a.Secrets = secret.Values("made-up-Zq8-token")
	b := begin(t, a)
	report := func(text string) {
		reports <- text
		<-reported
	}
	for i := range 1000 {
		report(fmt.Sprint("step ", i, " made-up-Zq8-token"))
	}
	for range 3 {
		b.Advance(40 * time.Minute)
		report("")
	}
	var shown []string
	for e, err := range b.Subscribe(t.Context(), b.session, host.Cursor{}) {
		if item, ok := must(e, err).Fact.(*event.ItemUpdated); ok {
			if shown = append(shown, item.Text); item.Text == "step 999 [redacted]" {
				break
			}
		}
	}
	close(reports)
	equal(t, b.answer(), "refunded")
	equal(t, shown[0], "step 0 [redacted]")
	equal(t, len(shown) < 100, true)
	equal(t, b.Calls(b.session)[0].Revision, len(shown)+2)
}

func TestAttachedImagesReachTheModel(t *testing.T) {
	chart := event.Image{MediaType: "image/png", Data: []byte("pixels")}
	draws := func(name string, image event.Image, err error) agent.Tool {
		return agent.Func(name, "", func(ctx context.Context, _ struct{}) (string, error) {
			agent.Attach(ctx, image)
			return "drawn", err
		})
	}
	tools := []agent.Tool{draws("good", chart, nil), draws("fails", chart, errors.New("no")), draws("malformed", event.Image{MediaType: "text/html"}, nil)}
	w := open(t, agent.Agent{Tools: tools, Model: inOrder(agenttest.Call("good", "{}").And("fails", "{}").And("malformed", "{}"))})
	w.completes("go")
	results := w.lastRequest().Messages[1].Results
	equal(t, [][]event.Image{results[0].Images, results[1].Images, results[2].Images}, [][]event.Image{{chart}, nil, nil})
	contains(t, results[2].Output, "drawn", "images were dropped")
}
