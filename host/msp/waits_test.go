package msp_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
	"github.com/refold/refold/host/msp"
	"github.com/refold/refold/host/runner/agent"
	"github.com/refold/refold/host/runner/agent/agenttest"
)

// withTool has the model call the tool "job" once for each prompt, unasked, and then say "done".
func withTool(run func(context.Context) (string, error), options ...agent.Option) option {
	model := agenttest.Model(func(c agenttest.Conversation) agenttest.Reply {
		if c.Replies == 0 {
			return agenttest.Call("job", `{"order":"A1"}`)
		}
		return agenttest.Say("done")
	})
	job := agent.Func("job", "", func(ctx context.Context, _ map[string]string) (string, error) { return run(ctx) }, options...)
	return func(cfg *host.Config, _ *msp.Options) {
		cfg.NewRunner, cfg.Approval.Allow = agent.Agent{Model: model, Tools: []agent.Tool{job}}.New, []string{"job"}
	}
}

func inPool(cfg *host.Config, _ *msp.Options) { cfg.Pool, cfg.Interrupted = "jobs", host.Continue }

// ended returns the items of one kind that the peer has seen end.
func (p *peer) ended(kind string) (items []object) {
	for _, params := range p.seen("item/completed") {
		if params.text("item.kind") == kind {
			items = append(items, params["item"].(map[string]any))
		}
	}
	return items
}

func TestAWaitIsANoticeAndItsClientSeesTheTurnGoOn(t *testing.T) {
	for kind, wait := range map[string]func() error{
		"waiting_for_timer": func() error { return agent.Sleep(time.Hour) },
		"waiting_for_call":  func() error { return agent.Defer(time.Hour) },
	} {
		onSite(t, func(_ *site, p *peer) {
			id := p.start()
			p.turns(id, "go")
			notice := p.ended("systemNotice")[0]
			p.equal("its kind", notice["noticeKind"], kind)
			p.equal("its call", notice.text("noticeSubject.id"), p.seen("item/started")[0].text("item.itemId"))
			p.equal("its end", int64(notice["nextFireAtMs"].(float64)), time.Now().Add(time.Hour).UnixMilli())

			time.Sleep(time.Hour - time.Second)
			p.equal("turns that have ended", len(p.seen("turn/completed")), 0)
			time.Sleep(time.Minute)
			p.equal("the turn", texts(p.seen("turn/completed"), "terminal"), "[completed]")
			p.equal("closes", len(p.seen("session/closed")), 0)

			history := p.call("session/read", object{"sessionId": id, "excludeItems": false}).list("history.items")
			p.equal("the history", texts(history, "kind"), "[userMessage toolCall systemNotice agentMessage]")
			p.equal("the notice in it", history[2], notice)
		}, inPool, withTool(func(context.Context) (string, error) { return "", wait() }))
	}
}

func TestAnUnknownCallIsWarnedOfAndResolved(t *testing.T) {
	onSite(t, func(s *site, p *peer) {
		id := p.start()
		p.turns(id, "pay")
		first := p.ended("toolCall")[0]
		p.equal("its failure", first["failureKind"], "outcome_unknown")

		p.turns(id, "pay again")
		request := p.seen("approval/request")[0]
		p.equal("the earlier call", request.text("warning.itemId"), first["itemId"])
		p.equal("the line for any client", request["reviewerReason"], `May repeat an earlier call (unknown): job {"order":"A1"}`)

		time.Sleep(24*time.Hour + time.Second)
		resolved := p.seen("approval/resolved")[0]
		p.equal("the expiry", []any{resolved["decision"], resolved["resolvedBy"], resolved["decidedAt"]}, []any{"timedOut", "policy", request["expiresAt"]})
		late := p.refused("approvalAlreadyResolved", "approval/decide", decision(request, "allow_once"))
		p.equal("a late decision", late.text("resolution.decision"), "timedOut")

		session, _ := event.ParseID(id)
		call, _ := event.ParseID(first.text("itemId"))
		_, err := s.host.Submit(s.Context(), session, host.NewID(), host.ResolveCall{Call: call, By: "the operator"})
		p.equal("the resolution's error", err, nil)
		notice := p.ended("systemNotice")[0]
		p.equal("the notice", []any{notice["noticeKind"], notice.text("noticeSubject.id")}, []any{"call_did_not_happen", call})
		p.equal("its source", strings.Contains(notice.text("fallbackText"), "according to the operator"), true)
	}, inPool, withTool(func(context.Context) (string, error) { return "", agent.Unknown(errors.New("504")) }))
}

func TestAReplacementIsANotice(t *testing.T) {
	onSite(t, func(s *site, p *peer) {
		id := p.start()
		p.turns(id, "one")
		session, _ := event.ParseID(id)
		view, err := s.host.View(s.Context(), session)
		p.equal("the view's error", err, nil)
		replacement, _ := view.Replacement(s.Context(), view.LastTurn.Turn)
		_, err = s.host.Submit(s.Context(), session, host.NewID(), host.StartTurn{Input: host.Input{Text: "two"}, Replaces: replacement})
		p.equal("the edit's error", err, nil)
		p.equal("the notice", p.ended("systemNotice")[0]["noticeKind"], "turns_replaced")
	})
}

func TestAQuestionTimesOut(t *testing.T) {
	onSite(t, func(_ *site, p *peer) {
		p.turns(p.start(), "ask")
		p.equal("its time", p.seen("userInput/request")[0]["autoResolutionMs"], 60000)
		time.Sleep(time.Minute)
		p.equal("its outcome", texts(p.seen("userInput/settled"), "outcome"), "[timedOut]")
	}, stepping(func(_ context.Context, step *host.Step) (host.Reply, error) {
		if step.Number > 1 {
			return host.Reply{}, nil
		}
		return host.Reply{Calls: []event.Call{{Tool: "ask_user", Questions: []event.Question{{Text: "Which?"}}, ApprovalTimeoutMs: 60000}}}, nil
	}))
}

func TestACallsProgressAndImages(t *testing.T) {
	onSite(t, func(_ *site, p *peer) {
		id := p.start()
		p.turns(id, "go")
		p.equal("the progress", texts(p.seen("item/updated"), "item.visibleOutput"), "[half way]")
		time.Sleep(time.Minute)

		call := p.ended("toolCall")[0]
		read := object{"sessionId": id, "itemId": call["itemId"], "outputRef": call.text("modelVisibleContent.0.outputRef.id")}
		whole := p.call("item/readOutput", read)
		p.equal("the image", []any{whole["content"], whole["encoding"], whole["mediaType"], whole["eof"]}, "[/wBwbmc= base64 image/png true]")
		part := p.call("item/readOutput", read.with(object{"offsetBytes": 2, "lengthBytes": 1}))
		p.equal("a part", []any{part["content"], part["eof"]}, "[cA== false]")
		p.refused("notFound", "item/readOutput", read.with(object{"outputRef": read.text("outputRef") + "0"}))
	}, withTool(func(ctx context.Context) (string, error) {
		agent.Progress(ctx, "half way")
		time.Sleep(time.Second)
		agent.Attach(ctx, event.Image{MediaType: "image/png", Data: []byte("\xff\x00png")})
		return "drawn", nil
	}))
}

func TestADecisionReachesASessionOnAnotherHost(t *testing.T) {
	onSite(t, func(s *site, p *peer) {
		id := p.start()
		p.turns(id, "call")
		other := newSite(s.T, s.dir, inPool).dial().greet(nil)
		other.refused("sessionInUse", "turn/start", prompt(id, "hello"))
		decided := other.post("approval/decide", decision(p.seen("approval/request")[0], "abort"))
		time.Sleep(time.Second)
		p.equal("the answer", other.answer(decided).text("result.status"), "accepted")
		p.equal("the turn", texts(p.seen("turn/completed"), "terminal"), "[completed]")
	}, inPool)
}
