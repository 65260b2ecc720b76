package acp_test

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
	"github.com/refold/refold/host/acp"
	"github.com/refold/refold/host/runner/agent"
	"github.com/refold/refold/host/runner/agent/agenttest"
)

const (
	endTurn   = `"stopReason":"end_turn"`
	cancelled = `"stopReason":"cancelled"`
	asking    = "session/request_permission"
)

// refunder is an agent that answers "refund" by calling its one tool, and repeats any other prompt.
type refunder struct{ refunds atomic.Int32 }

func (r *refunder) config() host.Config {
	refund := func(context.Context, struct{ Order int }) (string, error) {
		r.refunds.Add(1)
		return "refunded", nil
	}
	model := agenttest.Model(func(c agenttest.Conversation) agenttest.Reply {
		if c.Replies == 0 && strings.HasSuffix(c.Prompt, "refund") {
			reply := agenttest.Call("refund", `{"Order":7}`)
			reply.Reasoning = "It is due."
			return reply
		}
		return agenttest.Say("done here")
	})
	return host.Config{NewRunner: agent.Agent{Model: model, Tools: []agent.Tool{agent.Func("refund", "", refund)}}.New}
}

func stepping(step host.StepFunc) host.Config { return host.Config{NewRunner: step.New} }

// hanging says one word and waits to be cancelled, unless its prompt is "quick".
func hanging(ctx context.Context, step *host.Step) (host.Reply, error) {
	step.Say("half")
	if step.Input[0].Text == "quick" {
		return host.Reply{}, nil
	}
	<-ctx.Done()
	return host.Reply{}, ctx.Err()
}

func TestAnApprovedCall(t *testing.T) {
	var r refunder
	e := connect(t, r.config(), acp.Options{}, nil)
	e.startPrompt(e.newSession(), text("refund"))
	request := e.request(asking)
	contains(t, string(request.Params), `"title":"refund"`, `"rawInput":{"Order":7}`, `"kind":"allow_always"`, `"kind":"reject_once"`)
	equal(t, r.refunds.Load(), 0)
	e.choose(request, "allow_once")
	contains(t, e.response(), endTurn, `"totalTokens"`)
	equal(t, e.takeUpdates(), []string{
		"agent_thought_chunk It is due.",
		`tool_call refund pending {"Order":7}`,
		"tool_call_update in_progress",
		"tool_call_update completed refunded",
		"agent_message_chunk done here",
	})
}

func TestAllowAlwaysCoversOneSession(t *testing.T) {
	var r refunder
	e := connect(t, r.config(), acp.Options{}, nil)
	session := e.newSession()
	e.startPrompt(session, text("refund"))
	e.choose(e.request(asking), "allow_session")
	contains(t, e.response(), endTurn)
	contains(t, e.prompt(session, "refund"), endTurn)
	e.startPrompt(e.newSession(), text("refund"))
	e.request(asking)
	equal(t, r.refunds.Load(), 2)
}

func TestNothingButAnAllowRunsACall(t *testing.T) {
	for name, c := range map[string]struct {
		answer func(e *editor, session string, request frame)
		want   string
	}{
		"rejected":       {func(e *editor, _ string, r frame) { e.choose(r, "abort") }, endTurn},
		"unknown option": {func(e *editor, _ string, r frame) { e.choose(r, "yes") }, cancelled},
		"no outcome":     {func(e *editor, _ string, r frame) { e.reply(r, object{}) }, cancelled},
		"dismissed":      {func(e *editor, _ string, r frame) { e.reply(r, object{"outcome": object{"outcome": "cancelled"}}) }, cancelled},
		"error":          {func(e *editor, _ string, r frame) { e.write(object{"id": r.ID, "error": object{"code": -32601}}) }, cancelled},
		"cancelled":      {func(e *editor, session string, _ frame) { e.cancel(session) }, cancelled},
		"quit":           {func(e *editor, _ string, _ frame) { e.quit() }, cancelled},
	} {
		t.Run(name, func(t *testing.T) {
			var r refunder
			e := connect(t, r.config(), acp.Options{}, nil)
			session := e.newSession()
			e.startPrompt(session, text("refund"))
			c.answer(e, session, e.request(asking))
			contains(t, e.response(), c.want)
			contains(t, strings.Join(e.takeUpdates(), "\n"), "tool_call_update failed")
			equal(t, r.refunds.Load(), 0)
		})
	}
}

func TestCancel(t *testing.T) {
	e := connect(t, stepping(hanging), acp.Options{}, nil)
	session := e.newSession()
	e.startPrompt(session, text("go"))
	e.awaitUpdate("agent_message_chunk half")
	e.cancel(session)
	contains(t, e.response(), cancelled)

	// A cancel that overtakes its prompt still counts, and one with nothing to cancel does not reach the next prompt.
	for range 20 {
		e.startPrompt(session, text("go"))
		e.cancel(session)
		contains(t, e.response(), cancelled)
		e.cancel(session)
		contains(t, e.prompt(session, "quick"), endTurn)
	}
}

func TestASecondPromptCancelsTheFirst(t *testing.T) {
	e := connect(t, stepping(hanging), acp.Options{}, nil)
	session := e.newSession()
	e.startPrompt(session, text("go"))
	e.awaitUpdate("agent_message_chunk half")
	contains(t, e.call("session/load", e.opening(session)), "is answering a prompt")
	e.startPrompt(session, text("quick"))
	contains(t, e.response()+e.response(), cancelled, endTurn)
}

func TestStopReasons(t *testing.T) {
	for class, want := range map[agent.ErrorClass]string{
		agent.OutputCut:    `"stopReason":"max_tokens"`,
		agent.Filtered:     `"stopReason":"refusal"`,
		agent.Unauthorized: "-32000 the cause",
		agent.Permanent:    "-32603 the cause",
	} {
		failing := agent.Agent{Model: agenttest.Script(agenttest.Fail(class, "the cause"))}
		e := connect(t, host.Config{NewRunner: failing.New}, acp.Options{}, nil)
		contains(t, e.prompt(e.newSession(), "go"), want)
	}
	e := connect(t, stepping(func(context.Context, *host.Step) (host.Reply, error) {
		return host.Reply{}, &event.TurnError{Kind: event.StepLimit}
	}), acp.Options{}, nil)
	contains(t, e.prompt(e.newSession(), "go"), `"stopReason":"max_turn_requests"`)
}

func TestContextUsage(t *testing.T) {
	measured := agent.Agent{Model: agenttest.Script(agenttest.Say("hi")), ContextWindow: 32000}
	e := connect(t, host.Config{NewRunner: measured.New}, acp.Options{}, nil)
	e.prompt(e.newSession(), "go")
	equal(t, e.takeUpdates(), []string{"agent_message_chunk hi", "usage_update 32000"})
}

func TestPromptContent(t *testing.T) {
	e := connect(t, stepping(func(_ context.Context, step *host.Step) (host.Reply, error) {
		step.Say(step.Input[0].Text)
		for _, image := range step.Input[0].Images {
			step.Say(fmt.Sprintf("|%s %s", image.MediaType, image.Data))
		}
		return host.Reply{}, nil
	}), acp.Options{}, nil)
	session := e.newSession()
	resource := func(content object) object { return object{"type": "resource", "resource": content} }
	e.startPrompt(session,
		text("Compare "), resource(object{"uri": "file:///a.go", "text": "package a"}),
		text(" with "), object{"type": "resource_link", "name": "b.go", "uri": "file:///b.go"},
		resource(object{"uri": "file:///c.bin", "blob": "AAE="}),
		object{"type": "image", "mimeType": "image/png", "data": "b25l"},
		resource(object{"uri": "file:///d.gif", "mimeType": "image/gif", "blob": "dHdv"}))
	contains(t, e.response(), endTurn)
	const message = "Compare <file:///a.go> with [b.go](file:///b.go)\n<file:///c.bin>"
	equal(t, e.takeUpdates(), []string{"agent_message_chunk " + message +
		"\n\n<resource uri=\"file:///a.go\">\npackage a\n</resource>" +
		"\n\n<resource uri=\"file:///c.bin\">\n[application/octet-stream, 2 bytes, not shown]\n</resource>" +
		"|image/png one|image/gif two"})
	e.call("session/load", e.opening(session))
	equal(t, e.takeUpdates()[0], "user_message_chunk "+message+"image/pngimage/gif")

	for says, block := range map[string]object{
		"must be text, an image": {"type": "audio", "mimeType": "audio/wav", "data": "AAE="},
		"not base64":             {"type": "image", "mimeType": "image/png", "data": "?"},
		"needs some text":        text(""),
		"without a uri":          resource(object{"text": "package a"}),
		"params.prompt.0.text cannot be a JSON number": {"type": "text", "text": 1},
	} {
		e.startPrompt(session, block)
		contains(t, e.response(), "-32602", says)
	}
}

const eliciting = "elicitation/create"

// showsForms is the capabilities of a client that can put a question to its user.
var showsForms = object{"elicitation": object{"form": object{}}}

// asker asks one question, and repeats the answer.
var asker = agent.Agent{Model: agenttest.Model(func(c agenttest.Conversation) agenttest.Reply {
	if c.Replies == 0 {
		return agenttest.Call("ask_user", `{"question":"Which store?","options":["disk","ring"]}`)
	}
	return agenttest.Say(c.LastOutput())
})}

func TestQuestions(t *testing.T) {
	lastUpdate := func(e *editor) string {
		contains(t, e.response(), endTurn)
		return e.updates[len(e.updates)-1]
	}
	e := connect(t, host.Config{NewRunner: asker.New}, acp.Options{}, showsForms)
	session := e.newSession()
	for want, answer := range map[string]object{
		"chunk disk":        {"action": "accept", "content": object{"q1": "disk"}},
		"chunk paper":       {"action": "accept", "content": object{"q1_other": "paper"}},
		"chunk ring (fast)": {"action": "accept", "content": object{"q1": "ring", "q1_other": "fast"}},
		"no answer could":   {"action": "accept"},
		"declined":          {"action": "decline"},
	} {
		e.startPrompt(session, text("go"))
		request := e.request(eliciting)
		contains(t, string(request.Params), `"message":"Which store?"`, `"mode":"form"`, `"enum":["disk","ring"]`, session)
		e.reply(request, answer)
		contains(t, lastUpdate(e), want)
	}

	e = connect(t, host.Config{NewRunner: asker.New}, acp.Options{}, nil)
	e.startPrompt(e.newSession(), text("go"))
	contains(t, lastUpdate(e), "cannot ask its user")
}

func TestASlowClientLosesNoText(t *testing.T) {
	const word, count = "0123456789", 20_000
	said := make(chan struct{})
	e := connect(t, stepping(func(_ context.Context, step *host.Step) (host.Reply, error) {
		defer close(said)
		for range count {
			step.Say(word)
		}
		return host.Reply{}, nil
	}), acp.Options{}, nil)
	e.startPrompt(e.newSession(), text("go"))
	<-said
	contains(t, e.response(), endTurn)
	equal(t, e.takeUpdates(), []string{"agent_message_chunk " + strings.Repeat(word, count)})
}

func TestAReadOnlyCallHasItsKindExceptWhileItIsAskedAbout(t *testing.T) {
	look := agent.Func("look", "", func(context.Context, struct{}) (string, error) { return "seen", nil }, agent.ReadOnly)
	e := connect(t, callingOnce(look), acp.Options{}, nil)
	e.startPrompt(e.newSession(), text("go"))
	request := e.request(asking)
	contains(t, string(request.Params), `"kind":"other"`)
	e.choose(request, "allow_once")
	contains(t, e.response(), endTurn)
	equal(t, strings.Count(e.transcript.String(), `"kind":"read"`), 2)
}

// callingOnce returns a host whose model calls the tool once for each prompt, and then says "done".
func callingOnce(tool agent.Tool) host.Config {
	model := agenttest.Model(func(c agenttest.Conversation) agenttest.Reply {
		if c.Replies == 0 {
			return agenttest.Call(tool.Name, "{}")
		}
		return agenttest.Say("done")
	})
	return host.Config{NewRunner: agent.Agent{Model: model, Tools: []agent.Tool{tool}}.New}
}
