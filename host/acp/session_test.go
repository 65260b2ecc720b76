package acp_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/refold/refold/eventlog/disk"
	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/eventlog/ring"
	"github.com/refold/refold/host"
	"github.com/refold/refold/host/acp"
	"github.com/refold/refold/host/runner/agent/agenttest"
	"github.com/refold/refold/host/runner/echo"
)

func storedIn(dir string, cfg host.Config) host.Config {
	cfg.Store = must(disk.New(dir, disk.Options{}))
	return cfg
}

func TestLoadReplaysAndResumeDoesNot(t *testing.T) {
	var r refunder
	dir := t.TempDir()
	first := connect(t, storedIn(dir, r.config()), acp.Options{}, nil)
	session := first.newSession()
	first.startPrompt(session, text("refund"))
	first.choose(first.request(asking), "allow_once")
	first.response()

	e := connect(t, storedIn(dir, r.config()), acp.Options{}, nil)
	contains(t, e.call("session/load", e.opening(session)), "-32603", session)
	first.quit()
	contains(t, e.prompt(session, "hello"), "-32002", "load or resume it first")
	contains(t, e.call("session/load", e.opening(session)), `"currentModeId":"promptUnmatched"`)
	equal(t, e.takeUpdates(), []string{
		"user_message_chunk refund",
		"agent_thought_chunk It is due.",
		`tool_call refund pending {"Order":7}`,
		"tool_call_update completed refunded",
		"agent_message_chunk done here",
	})
	contains(t, e.call("session/resume", e.opening(session)), `"configOptions"`)
	contains(t, e.prompt(session, "hello"), endTurn)
	equal(t, e.takeUpdates(), []string{"agent_message_chunk done here"})
	equal(t, r.refunds.Load(), 1)
}

func TestAnApprovalThatACrashLeftIsAskedAfterTheLoad(t *testing.T) {
	for _, approve := range []bool{true, false} {
		var r refunder
		crashed := agenttest.NewHost(t, r.config())
		id := crashed.NewSession(nil)
		crashed.Prompt(id, "refund")
		crashed.Pending(id)
		crashed.Crash()

		cfg := storedIn(crashed.Dir(), r.config())
		cfg.Pool, cfg.Interrupted = crashed.Config.Pool, host.Continue
		e, session := connect(t, cfg, acp.Options{}, nil), id.String()
		contains(t, e.call("session/resume", e.opening(session)), "configOptions")
		request := e.request(asking)
		equal(t, e.takeUpdates(), []string{`tool_call refund pending {"Order":7}`})
		if approve {
			e.choose(request, "allow_once")
		} else {
			e.cancel(session)
		}
		contains(t, e.prompt(session, "hello"), endTurn)
		equal(t, r.refunds.Load() == 1, approve)
	}
}

func TestCloseCancelsAndDeleteErases(t *testing.T) {
	e := connect(t, stepping(hanging), acp.Options{}, nil)
	for _, method := range []string{"session/close", "session/delete"} {
		session := e.newSession()
		e.takeUpdates()
		e.startPrompt(session, text("go"))
		e.awaitUpdate("agent_message_chunk half")
		contains(t, e.call(method, object{"sessionId": session})+e.response(), "{}", cancelled)
		contains(t, e.prompt(session, "quick"), "-32002")
		equal(t, strings.Contains(e.call("session/list", object{}), session), method == "session/close")

		equal(t, e.call("session/delete", object{"sessionId": session}), "{}")
		contains(t, e.call("session/load", e.opening(session)), "-32002")
	}
	contains(t, e.call("session/load", e.opening("../nonsense")), "-32002")
}

func TestListPagesAndFilters(t *testing.T) {
	e := connect(t, host.Config{NewRunner: echo.New}, acp.Options{}, nil)
	for range 101 {
		e.newSession()
	}
	e.cwd = t.TempDir()
	titled := e.newSession()
	e.prompt(titled, "Fix the\nbuild")

	type page struct {
		Sessions   []struct{ SessionID, Cwd, Title string }
		NextCursor string
	}
	list := func(params object) (p page) {
		equal(t, json.Unmarshal([]byte(e.call("session/list", params)), &p), nil)
		return p
	}
	first := list(object{})
	second := list(object{"cursor": first.NextCursor})
	equal(t, fmt.Sprint(len(first.Sessions), len(second.Sessions), second.NextCursor == ""), "100 2 true")
	equal(t, list(object{"cwd": e.cwd}).Sessions, []struct{ SessionID, Cwd, Title string }{{titled, e.cwd, "Fix the build"}})
	contains(t, e.call("session/list", object{"cursor": "nonsense"}), "-32602")
}

func TestASessionFollowsTheClientsDirectory(t *testing.T) {
	e := connect(t, stepping(func(_ context.Context, step *host.Step) (host.Reply, error) {
		step.Say(step.Workspace)
		return host.Reply{}, nil
	}), acp.Options{}, nil)
	session := e.newSession()
	e.cwd = t.TempDir()
	e.call("session/resume", e.opening(session))
	e.prompt(session, "where")
	equal(t, e.takeUpdates(), []string{"agent_message_chunk " + e.cwd})
	e.cwd = "relative"
	contains(t, e.call("session/new", e.opening("")), "-32602", "absolute")
}

func TestAnEphemeralHostOffersNothingStored(t *testing.T) {
	e := connect(t, host.Config{NewRunner: echo.New, Store: ring.New(1 << 20)}, acp.Options{}, nil)
	contains(t, e.hello, `"sessionCapabilities":{"close":{}}`)
	equal(t, strings.Contains(e.hello, `"loadSession":true`), false)
	session := e.newSession()
	for _, method := range []string{"session/load", "session/resume", "session/list", "session/delete", "session/fork"} {
		contains(t, e.call(method, e.opening(session)), "-32601")
	}
	contains(t, e.prompt(session, "hello"), endTurn)
	equal(t, e.call("session/close", object{"sessionId": session}), "{}")
}

func TestModesStayUnderTheCeiling(t *testing.T) {
	var r refunder
	e := connect(t, r.config(), acp.Options{}, nil)
	equal(t, strings.Contains(e.call("session/new", e.opening("")), "allowAll"), false)
	session := e.newSession()
	contains(t, e.call("session/set_mode", object{"sessionId": session, "modeId": "allowAll"}), "-32602", "ceiling")
	contains(t, e.call("session/set_config_option", object{"sessionId": session, "configId": "mode", "value": "allowAll"}), "-32602", "ceiling")
	equal(t, e.call("session/set_mode", object{"sessionId": session, "modeId": "denyUnmatched"}), "{}")
	equal(t, e.takeUpdates(), []string{"current_mode_update denyUnmatched", "config_option_update"})
	contains(t, e.prompt(session, "refund"), endTurn)
	equal(t, r.refunds.Load(), 0)

	cfg := r.config()
	cfg.Approval = host.Policy{Mode: event.PromptUnmatched, Ceiling: event.AllowAll}
	e = connect(t, cfg, acp.Options{}, nil)
	session = e.newSession()
	contains(t, e.call("session/set_config_option", object{"sessionId": session, "configId": "mode", "value": "allowAll"}), `"currentValue":"allowAll"`)
	contains(t, e.prompt(session, "refund"), endTurn)
	equal(t, r.refunds.Load(), 1)
}

func TestModelAndEffortOptions(t *testing.T) {
	models := func(context.Context) ([]string, string) { return []string{"large"}, "small" }
	e := connect(t, stepping(func(_ context.Context, step *host.Step) (host.Reply, error) {
		step.Say(step.Model + "/" + string(step.Effort))
		return host.Reply{}, nil
	}), acp.Options{Models: models}, nil)
	contains(t, e.call("session/new", e.opening("")), `"currentValue":"small"`, `"value":"large"`, `"category":"thought_level"`)
	session := e.newSession()
	set := func(option, value string) string {
		return e.call("session/set_config_option", object{"sessionId": session, "configId": option, "value": value})
	}
	contains(t, set("model", "large"), `"currentValue":"large"`, `"value":"small"`)
	contains(t, set("effort", "high"), `"currentValue":"high"`)
	e.prompt(session, "go")
	contains(t, set("effort", "default"), `"currentValue":"default"`)
	e.prompt(session, "go")
	equal(t, e.takeUpdates(), []string{"agent_message_chunk large/high", "agent_message_chunk large/"})
	for option, value := range map[string]string{"model": "other", "effort": "heroic", "colour": "red"} {
		contains(t, set(option, value), "-32602")
	}
}

func TestTheClientsServersReachTheRunner(t *testing.T) {
	setups := make(chan acp.SessionSetup, 1)
	e := connect(t, host.Config{NewRunner: echo.New}, acp.Options{RemoteServers: true, SessionRunner: func(setup acp.SessionSetup) (host.RunnerFactory, error) {
		setups <- setup
		return nil, errors.New("not these")
	}}, object{"elicitation": object{"form": object{}}})
	contains(t, e.hello, `"http":true`, `"sse":true`)
	pair := []object{{"name": "K", "value": "v"}}
	equal(t, e.call("session/new", object{"cwd": e.cwd, "mcpServers": []object{
		{"name": "a", "command": "/bin/a", "args": []string{"x"}, "env": pair},
		{"name": "b", "type": "http", "url": "http://b.test", "headers": pair},
		{"name": "c", "type": "sse", "url": "http://c.test", "headers": pair},
	}}), "-32602 not these")
	values := map[string]string{"K": "v"}
	equal(t, <-setups, acp.SessionSetup{Workspace: e.cwd, CanAsk: true, Servers: []acp.MCPServer{
		{Name: "a", Command: "/bin/a", Args: []string{"x"}, Env: values},
		{Name: "b", URL: "http://b.test", Headers: values},
		{Name: "c", URL: "http://c.test", Headers: values, SSE: true},
	}})
}

func TestBadFramesAreAnsweredAndTheClientGoesOn(t *testing.T) {
	e := connect(t, host.Config{NewRunner: echo.New}, acp.Options{}, nil)
	const start = `{"jsonrpc":"2.0","id":"a","method":"session/prompt","params":`
	for _, c := range []struct{ line, want string }{
		{"{oops", "null -32700"},
		{"[1]", "null -32600"},
		{"{}", "null -32600"},
		{`{"id":"<a>","method":"no/such"}`, `"\u003ca\u003e" -32601`},
		{start + "7}", `"a" -32602`},
		{start + strings.Repeat("[", 200) + strings.Repeat("]", 200) + "}", `"a" -32600`},
		{start + `"` + strings.Repeat("x", 10<<20-len(start)-3) + `"}`, `"a" -32600`},
		{start + `"` + strings.Repeat("x", 11<<20) + `"}`, `"a" -32600`},
	} {
		e.writeLine(c.line)
		f := e.next()
		contains(t, string(f.ID)+" "+f.outcome(), c.want)
	}
	contains(t, e.prompt(e.newSession(), "hello"), endTurn)
}

func TestRequestsBeforeTheEndOfInputAreAnswered(t *testing.T) {
	e := connect(t, host.Config{NewRunner: echo.New}, acp.Options{}, nil)
	for range 5 {
		e.send("session/new", e.opening(""))
	}
	e.quit()
	for range 5 {
		contains(t, e.response(), `"sessionId"`)
	}
}

func TestAContinuingTurnOutlivesItsClient(t *testing.T) {
	var r refunder
	dir, cfg := t.TempDir(), r.config()
	cfg.Interrupted = host.Continue
	first := connect(t, storedIn(dir, cfg), acp.Options{}, nil)
	session := first.newSession()
	first.startPrompt(session, text("refund"))
	first.request(asking)
	first.quit()
	contains(t, first.response(), "-32800")

	e := connect(t, storedIn(dir, cfg), acp.Options{}, nil)
	e.call("session/load", first.opening(session))
	e.choose(e.request(asking), "allow_once")
	e.awaitUpdate("agent_message_chunk done here")
	equal(t, r.refunds.Load(), 1)
}
