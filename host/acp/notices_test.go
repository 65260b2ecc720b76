package acp_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
	"github.com/refold/refold/host/acp"
	"github.com/refold/refold/host/runner/agent"
)

// withJob returns a host whose model calls the tool "job" once for each prompt, unasked.
func withJob(run func(context.Context) (string, error), options ...agent.Option) host.Config {
	cfg := callingOnce(agent.Func("job", "", func(ctx context.Context, _ struct{}) (string, error) { return run(ctx) }, options...))
	cfg.Approval.Allow = []string{"job"}
	return cfg
}

// awaitUpdateThatBegins reads until there has been an update with that prefix.
func (e *editor) awaitUpdateThatBegins(prefix string) {
	e.t.Helper()
	for len(e.updates) == 0 || !strings.HasPrefix(e.updates[len(e.updates)-1], prefix) {
		equal(e.t, e.read().Method, "session/update")
	}
}

func (e *editor) submit(session string, command host.Command) {
	must(e.host.Submit(e.t.Context(), must(event.ParseID(session)), host.NewID(), command))
}

func TestAPromptStaysOpenWhileItsCallWaits(t *testing.T) {
	keys := make(chan host.ID, 1)
	e := connect(t, withJob(func(ctx context.Context) (string, error) {
		keys <- agent.CallFrom(ctx).Key
		return "", agent.Defer(time.Hour)
	}), acp.Options{}, nil)
	session := e.newSession()
	e.startPrompt(session, text("go"))
	e.awaitUpdateThatBegins("tool_call_update in_progress Waiting for the call's result, until ")
	e.takeUpdates()
	e.submit(session, host.CompleteCall{Call: <-keys, Result: "built"})
	contains(t, e.response(), endTurn)
	equal(t, e.takeUpdates(), []string{"tool_call_update completed built", "agent_message_chunk done"})
}

func TestASleepIsShownAgainAtALoad(t *testing.T) {
	dir := t.TempDir()
	open := func() *editor {
		cfg := storedIn(dir, withJob(func(context.Context) (string, error) { return "", agent.Sleep(time.Hour) }))
		cfg.Interrupted = host.Continue
		return connect(t, cfg, acp.Options{}, nil)
	}
	e := open()
	session := e.newSession()
	e.startPrompt(session, text("go"))
	e.awaitUpdateThatBegins("tool_call_update in_progress Sleeping until ")
	e.quit()

	e = open()
	e.call("session/load", e.opening(session))
	e.awaitUpdateThatBegins("tool_call_update in_progress Sleeping until ")
}

func TestTheWaitOfAWholeTurnIsShownToEveryClient(t *testing.T) {
	cfg := stepping(func(context.Context, *host.Step) (host.Reply, error) {
		return host.Reply{}, agent.WaitUntil(time.Now().Add(time.Hour))
	})
	for want, capabilities := range map[string]object{
		"agent_thought_chunk Waiting to try again at ": nil,
		"notice The turn waits":                        {"session": object{"notices": object{}}},
	} {
		e := connect(t, cfg, acp.Options{}, capabilities)
		session := e.newSession()
		e.startPrompt(session, text("go"))
		e.awaitUpdateThatBegins(want)
		e.cancel(session)
		contains(t, e.response(), cancelled)
	}
}

func TestARepeatIsWarnedOfAndAResolutionCorrectsTheCall(t *testing.T) {
	keys := make(chan host.ID, 1)
	e := connect(t, withJob(func(ctx context.Context) (string, error) {
		keys <- agent.CallFrom(ctx).Key
		return "", agent.Unknown(errors.New("504"))
	}), acp.Options{}, nil)
	session := e.newSession()
	contains(t, e.prompt(session, "pay"), endTurn)
	e.startPrompt(session, text("pay again"))
	request := e.request(asking)
	contains(t, string(request.Params), "the earlier call job", "its outcome is unknown", "This request expires at", "it may be a repeat")
	e.choose(request, "abort")
	contains(t, e.response(), endTurn)

	const correction = "tool_call_update job completed The earlier call of job did happen, according to a person. Its result: paid"
	e.submit(session, host.ResolveCall{Call: <-keys, Happened: true, Result: "paid"})
	e.awaitUpdate(correction)
	e.takeUpdates()
	e.call("session/load", e.opening(session))
	contains(t, strings.Join(e.takeUpdates(), "\n"), correction)
}

func TestAReplacedTurnIsToldOfAndNotLoaded(t *testing.T) {
	e := connect(t, withJob(func(context.Context) (string, error) { return "ran", nil }), acp.Options{}, nil)
	session := e.newSession()
	contains(t, e.prompt(session, "a card number"), endTurn)
	view := must(e.host.View(t.Context(), must(event.ParseID(session))))
	e.submit(session, host.StartTurn{Input: host.Input{Text: "reworded"}, Replaces: must(view.Replacement(t.Context(), view.LastTurn.Turn))})
	e.awaitUpdateThatBegins("agent_thought_chunk An earlier message was edited")
	e.request("session/request_permission") // The new turn repeats the replaced one's call, so the guard asks.
	e.call("session/close", map[string]any{"sessionId": session})
	e.takeUpdates()
	e.call("session/load", e.opening(session))
	if loaded := strings.Join(e.takeUpdates(), "\n"); strings.Contains(loaded, "a card number") || !strings.Contains(loaded, "reworded") {
		t.Fatalf("the load gave %s", loaded)
	}
}

func TestAnApprovalThatExpiresLetsTheTurnGoOn(t *testing.T) {
	cfg := withJob(func(context.Context) (string, error) { return "ran", nil }, agent.ApprovalTimeout(50*time.Millisecond))
	cfg.Approval.Allow = nil
	e := connect(t, cfg, acp.Options{}, nil)
	e.startPrompt(e.newSession(), text("go"))
	f := e.next()
	for f.Method != "" { // the request, unless it was withdrawn before it was sent
		f = e.next()
	}
	contains(t, f.outcome(), endTurn)
	contains(t, strings.Join(e.takeUpdates(), "\n"), "tool_call_update failed The request to approve this call expired")
}

func TestACallsProgressAndImages(t *testing.T) {
	shown := make(chan struct{})
	e := connect(t, withJob(func(ctx context.Context) (string, error) {
		agent.Progress(ctx, "half way")
		<-shown
		agent.Attach(ctx, event.Image{MediaType: "image/png", Data: []byte("png")})
		return "drawn", nil
	}), acp.Options{}, nil)
	e.startPrompt(e.newSession(), text("go"))
	e.awaitUpdate("tool_call_update in_progress half way")
	close(shown)
	contains(t, e.response(), endTurn)
	contains(t, e.transcript.String(), `{"type":"image","mimeType":"image/png","data":"cG5n"}`)
}
