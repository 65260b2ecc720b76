package chat_test

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/host"
	"github.com/refold/refold/host/runner/chat"
)

func with(server chat.Server) chat.Config { return chat.Config{Servers: chat.Servers{"s": server}} }

func TestToolsOverEveryTransport(t *testing.T) {
	onlyLatest := func(w http.ResponseWriter, r *http.Request) bool {
		body := must(io.ReadAll(r.Body))
		r.Body = io.NopCloser(bytes.NewReader(body))
		if !bytes.Contains(body, []byte(`"method":"initialize"`)) {
			return true
		}
		answers(400, `{"jsonrpc":"2.0","id":1,"error":{"code":-32601,"message":"gone"}}`)(w, r)
		return false
	}
	for name, server := range map[string]func(*testing.T) chat.Server{
		"stdio":          func(*testing.T) chat.Server { return child("plain") },
		"content length": func(*testing.T) chat.Server { return child("framed") },
		"http":           func(t *testing.T) chat.Server { return newRemote(t, nil, nil).Server },
		"http, latest protocol only": func(t *testing.T) chat.Server {
			return newRemote(t, onlyLatest, &mcp.StreamableHTTPOptions{Stateless: true, JSONResponse: true}).Server
		},
	} {
		t.Run(name, func(t *testing.T) {
			const args = `{"n":` + bigNumber + `}`
			m := newModel(t, calls("s__echo", args, "s__structured", args), calls("s__fail", "", "s__refuse", "", "s__dotted_name-10c733ab", ""))
			w := open(t, m, setup{Config: with(server(t))})
			w.completes()
			equal(t, w.items(event.ToolCall), []string{
				"completed: " + args,
				"completed: [image/png, 3 bytes, not shown]\n" + args,
				"failed: denied for [redacted]",
				`failed: MCP server "s" refused the call: not with [redacted]`,
				"completed: {}",
			})
			equal(t, len(m.last().Tools), 10)
			equal(t, string(m.last().Tools[0].Function.Parameters), `{"maxProperties":`+bigNumber+`,"properties":{},"type":"object"}`)
			lacks(t, w.everything(), serverToken, "path-secret")
		})
	}
}

func TestNothingRunsBeforeItsApproval(t *testing.T) {
	inBothStores(t, func(t *testing.T, store eventlog.Store) {
		r := newRemote(t, nil, nil)
		w := open(t, newModel(t, calls("s__echo", "{}")), setup{Config: with(r.Server), store: store, mode: event.OnRequest})
		turn := w.begin("go")
		request := await[*event.ApprovalRequested](w)
		equal(t, len(r.entered), 0)
		w.do(host.DecideApproval{Approval: request.Approval, Choice: fold.AllowOnce})
		equal(t, w.end(turn).Terminal, event.Completed)
		equal(t, len(r.entered), 1)
	})
}

func TestBadCallsReachNoServer(t *testing.T) {
	r := newRemote(t, nil, nil)
	m := newModel(t, calls("s__echo", `{"a":`, "s__echo", `[1]`, "no such/tool", "{}", "", "{}", "finish", `{"value":1}`))
	w := open(t, m, setup{Config: with(r.Server), mode: event.PromptUnmatched})
	w.completes()
	for i, result := range w.items(event.ToolCall) {
		contains(t, result, "failed: ", []string{`were: {"a":`, "were: [1]", "unknown tool", "unknown tool", "unknown tool"}[i])
	}
	equal(t, len(r.entered), 0)
}

// A copy of the data directory, taken while a turn is parked, is what a kill would leave.
func TestRecordedCallsAfterARestart(t *testing.T) {
	first, second, dir := newRemote(t, nil, nil), newRemote(t, nil, nil), t.TempDir()
	m := newModel(t, calls("s__echo", "{}", "later__echo", "{}"))
	before := open(t, m, setup{Config: with(first.Server), store: onDisk(dir), mode: event.PromptUnmatched})
	turn := before.begin("go")
	old := await[*event.ApprovalRequested](before)

	for name, c := range map[string]struct {
		server chat.Server
		want   string
	}{
		"same server":    {first.Server, "completed: {}"},
		"another server": {second.Server, "has changed its command or URL"},
	} {
		t.Run(name, func(t *testing.T) {
			copied := t.TempDir()
			equal(t, os.CopyFS(copied, os.DirFS(dir)), nil)
			servers := chat.Servers{"s": c.server, "later": second.Server}
			w := open(t, m, setup{Config: chat.Config{Servers: servers}, store: onDisk(copied), mode: event.PromptUnmatched, resume: before.ID()})
			request := await(w, func(r *event.ApprovalRequested) bool { return r.Approval != old.Approval })
			w.do(host.DecideApproval{Approval: request.Approval, Choice: fold.AllowOnce})
			equal(t, w.end(turn).Terminal, event.Completed)
			results := w.items(event.ToolCall)
			contains(t, results[0], c.want)
			contains(t, results[1], "failed: unknown tool")
			equal(t, len(second.entered), 0)
		})
	}
}

func TestChildEnvironment(t *testing.T) {
	t.Setenv("REFOLD_API_KEY", apiKey)
	workspace := must(filepath.EvalSymlinks(t.TempDir()))
	for stated, want := range map[string]string{workspace: workspace, filepath.Join(workspace, "gone"): must(os.Getwd())} {
		w := open(t, newModel(t, calls("s__where", "")), setup{Config: with(child("plain")), start: host.StartOptions{Workspace: stated}})
		w.completes()
		equal(t, w.items(event.ToolCall), []string{"completed: " + want + ` key="" token=true`})
	}
}

func TestDeadChildFailsOneCall(t *testing.T) {
	w := open(t, newModel(t, calls("s__die", "", "s__echo", "")), setup{Config: with(child("plain"))})
	w.completes()
	results := w.items(event.ToolCall)
	contains(t, results[0], "failed: ", "may or may not have run")
	equal(t, results[1], "completed: {}")
}

func TestLostRemoteSessionFailsOneCall(t *testing.T) {
	r := newRemote(t, nil, nil)
	w := open(t, newModel(t, says("hi"), calls("s__echo", "", "s__echo", "")), setup{Config: with(r.Server)})
	w.completes()
	r.forgetSessions()
	w.completes()
	results := w.items(event.ToolCall)
	contains(t, results[0], "failed: ")
	equal(t, results[1], "completed: {}")
	equal(t, len(r.entered), 1)
}

func TestChangedToolsAreListedAgain(t *testing.T) {
	m := newModel(t, calls("s__grow", ""))
	w := open(t, m, setup{Config: with(child("growing"))})
	w.completes()
	lacks(t, m.seen()[0].body, "s__grown")
	contains(t, m.last().body, "s__grown")
}

func TestOptionalServerIsTriedOnceATurn(t *testing.T) {
	var up atomic.Bool
	var requests atomic.Int32
	r := newRemote(t, func(w http.ResponseWriter, _ *http.Request) bool {
		if requests.Add(1); !up.Load() {
			w.WriteHeader(http.StatusServiceUnavailable)
			return false
		}
		return true
	}, nil)
	m := newModel(t, calls("s__echo", ""))
	w := open(t, m, setup{Config: with(r.Server)})
	equal(t, requests.Load(), 0)
	w.completes()
	equal(t, requests.Load(), 1)
	equal(t, m.last().toolNames(), []string{"ask_user"})
	contains(t, w.everything(), "level=WARN", "server=s")

	up.Store(true)
	w.completes()
	contains(t, m.last().body, "s__echo")
}

func TestRequiredServerFailsTheTurn(t *testing.T) {
	elsewhere := newModel(t)
	gated := func(h http.HandlerFunc) chat.Server {
		return newRemote(t, func(w http.ResponseWriter, r *http.Request) bool { h(w, r); return false }, nil).Server
	}
	for name, server := range map[string]chat.Server{
		"not found": {Command: "path-secret"},
		"no file":   {Command: filepath.Join(t.TempDir(), "path-secret")},
		"exits":     child("broken"),
		"mute":      child("mute"),
		"hangs up":  gated(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }),
		"refuses":   gated(answers(401, `{"jsonrpc":"2.0","id":1,"error":{"code":1,"message":"bad `+serverToken+`"}}`)),
		"redirects": gated(answers(307, "", "Location", elsewhere.URL)),
	} {
		t.Run(name, func(t *testing.T) {
			server.Required = true
			config := with(server)
			if name == "mute" {
				config.StartTimeout = 50 * time.Millisecond
			}
			w := open(t, elsewhere, setup{Config: config})
			failure := w.turn().Error
			equal(t, failure.Kind, event.EnvironmentError)
			contains(t, failure.Message, `MCP server "s"`)
			lacks(t, w.everything(), serverToken, "path-secret")
		})
	}
	equal(t, len(elsewhere.seen()), 0)
}

func TestCancelledCallLeavesAValidContext(t *testing.T) {
	r := newRemote(t, nil, nil)
	m := newModel(t, calls("s__stall", "", "s__echo", ""), calls("s__echo", ""))
	w := open(t, m, setup{Config: with(r.Server)})
	turn := w.begin("go")
	<-r.entered
	w.do(host.Cancel{Turn: turn})
	w.completes()
	equal(t, strings.Count(m.last().body, "[cancelled]"), 2)
	equal(t, w.items(event.ToolCall)[2], "completed: {}")
}

func TestCloseEndsAStubbornChild(t *testing.T) {
	w := open(t, newModel(t, calls("s__pid", "", "s__stall", "")), setup{Config: with(child("stubborn"))})
	w.begin("go")
	result := await(w, func(item *event.ItemEnded) bool { return item.Type == event.ToolCall })
	process := must(os.FindProcess(must(strconv.Atoi(result.Text))))
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
	defer cancel()
	equal(t, w.Close(ctx), nil)
	if process.Signal(syscall.Signal(0)) == nil {
		t.Error("the child outlived its session")
	}
}

func TestCloseEndsAStartingChild(t *testing.T) {
	contacted := make(chan struct{}, 1)
	r := newRemote(t, func(_ http.ResponseWriter, r *http.Request) bool {
		_, _ = io.Copy(io.Discard, r.Body)
		contacted <- struct{}{}
		<-r.Context().Done()
		return false
	}, nil)
	w := open(t, newModel(t), setup{Config: chat.Config{Servers: chat.Servers{"a": child("mute"), "b": r.Server}, StartTimeout: time.Hour}})
	w.begin("go")
	<-contacted // while the first server has still not answered
	equal(t, w.Close(t.Context()), nil)
}

func TestAResultLosesCredentialsAndKeepsOtherSettings(t *testing.T) {
	server := child("plain")
	server.Env["FOLDER"] = "/srv/notes"
	w := open(t, newModel(t, calls("s__echo", `{"said":"`+serverToken+` /srv/notes"}`)), setup{Config: with(server)})
	w.completes()
	equal(t, w.items(event.ToolCall), []string{`completed: {"said":"[redacted] /srv/notes"}`})
}
