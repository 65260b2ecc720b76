package main

import (
	"cmp"
	"context"
	"os"
	"strings"
	"testing"

	"github.com/refold/refold/eventlog/disk"
	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
	"github.com/refold/refold/host/runner/agent"
	"github.com/refold/refold/host/runner/agent/agenttest"
)

// testdata/format3 was written in format 3, and every later release must open it whole. It has a session for
// each kind of wait, all long overdue, one with an unknown outcome, and one with an undelivered event.
func TestAStoreOfFormat3GoesOn(t *testing.T) {
	home, ctx := t.TempDir(), t.Context()
	must(0, os.CopyFS(home+"/data", os.DirFS("testdata/format3")))
	if verified := string(must(refold(t, home, "verify", "--data-dir=data").Output())); strings.Count(verified, "ok") != 7 {
		t.Errorf("verify says:\n%s", verified)
	}
	store, prompt := must(disk.New(home+"/data", disk.Options{})), host.CommandID("prompt")
	session := func(name string) host.ID { return host.SessionFor(host.CommandID(name)) }

	reader := must(host.New(host.Config{Store: store}))
	defer reader.Close(ctx)
	wantAnswers := map[event.WaitKind]string{
		host.ForApproval: "expired", host.ForQuestion: "expired", host.ForCall: "unknown", host.ForTimer: "is over", host.ForRetry: "no call",
	}
	for kind := range wantAnswers {
		if wait := must(reader.View(ctx, session(string(kind)))).WaitingFor; wait.Kind != kind || wait.Due.Time().UTC().Format("2006-01-02") != "2026-01-01" {
			t.Errorf("the session that waits for %s has %+v", kind, wait)
		}
	}
	if request := must(must(reader.View(ctx, session("unknown"))).Request(ctx, prompt, 1)); !strings.Contains(request.System, "Be brief.") || len(request.Tools) != 5 {
		t.Errorf("the model was sent %+v", request)
	}

	owed := make(chan host.Delivery, 1)
	support := agent.Agent{
		Tools: []agent.Tool{agent.Func("unknown", "Pays.", func(context.Context, map[string]string) (string, error) { return "paid twice", nil })},
		Model: agenttest.Model(func(c agenttest.Conversation) agenttest.Reply {
			if c.Prompt == "again" {
				return agenttest.Call("unknown", `{"order":"A1"}`)
			}
			return agenttest.Say(cmp.Or(c.LastOutput(), "no call"))
		}),
	}
	h := must(host.New(host.Config{
		Store: store, NewRunner: support.New, Pool: "support", Approval: host.Policy{Allow: []string{"unknown"}},
		Sinks: map[string]host.Sink{"audit": func(_ context.Context, d host.Delivery) error {
			if d.Session == session("undelivered") {
				owed <- d
			}
			return nil
		}},
	}))
	defer h.Close(ctx)
	for kind, want := range wantAnswers {
		if result := must(h.Await(ctx, session(string(kind)), prompt)); result.Terminal != host.Completed || !strings.Contains(result.Answer, want) {
			t.Errorf("the wait for %s ended in %+v", kind, result)
		}
	}
	if d := <-owed; d.Topic != host.TopicTurnEnded || d.Result.Answer != "finished" {
		t.Errorf("the sink was given %+v", d)
	}

	must(h.Submit(ctx, session("unknown"), host.NewID(), host.StartTurn{Input: host.Input{Text: "again"}}))
	for e, err := range h.Subscribe(ctx, session("unknown"), host.Cursor{}) {
		if ended, ok := must(e, err).Fact.(*host.ItemEnded); ok && ended.Text == "paid twice" {
			t.Fatal("the guard did not hold the repeat back")
		}
		if request, ok := e.Fact.(*host.ApprovalRequested); ok && request.Warning != nil {
			break
		}
	}
}
