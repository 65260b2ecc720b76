package mcp_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/refold/refold/host"
	"github.com/refold/refold/host/runner/agent"
	"github.com/refold/refold/host/runner/agent/mcp"
)

func TestToolsOverEveryTransport(t *testing.T) {
	refuseHandshake := func(w http.ResponseWriter, _ *http.Request, body string) bool {
		isHandshake := strings.Contains(body, `"method":"initialize"`)
		if isHandshake {
			respond(w, 400, `{"jsonrpc":"2.0","id":1,"error":{"code":-32601,"message":"gone"}}`)
		}
		return isHandshake
	}
	for name, server := range map[string]func(*testing.T) mcp.Server{
		"stdio":            func(*testing.T) mcp.Server { return program("plain") },
		"stdio with noise": func(*testing.T) mcp.Server { return program("noisy") },
		"content length":   func(*testing.T) mcp.Server { return program("framed") },
		"http":             func(t *testing.T) mcp.Server { return newRemote(t, remoteOptions{}).Server },
		"http, latest protocol only": func(t *testing.T) mcp.Server {
			stateless := sdk.StreamableHTTPOptions{Stateless: true, JSONResponse: true}
			return newRemote(t, remoteOptions{StreamableHTTPOptions: stateless, intercept: refuseHandshake}).Server
		},
		"sse, not stated": func(t *testing.T) mcp.Server { return newRemote(t, remoteOptions{sse: true}).Server },
		"sse": func(t *testing.T) mcp.Server {
			server := newRemote(t, remoteOptions{sse: true}).Server
			server.SSE = true
			return server
		},
	} {
		t.Run(name, func(t *testing.T) {
			const args = `{"n":` + bigNumber + `}`
			s := open(t, only(server(t)), "")
			offer := must(s.list())
			equal(t, len(offer.Tools), 10)
			equal(t, string(offer.Tools[0].Schema), `{"maxProperties":`+bigNumber+`,"properties":{},"type":"object"}`)
			contains(t, offer.Instructions, "s__*", "Echo before you act.")
			equal(t, s.call("s__echo", args), args)
			equal(t, s.call("s__result", `{"content":[],"structuredContent":`+args+`}`), args)
			equal(t, s.call("s__refuse", "{}"), `failed: MCP server "s" refused the call: not with [redacted]`)
			equal(t, s.call("s__dotted_name-10c733ab", "{}"), "{}")
		})
	}
}

func TestResults(t *testing.T) {
	s := open(t, only(newRemote(t, remoteOptions{}).Server), "")
	text := func(text string) string { return fmt.Sprintf(`"content":[{"type":"text","text":%q}]`, text) }
	for members, want := range map[string]string{
		text("two rows") + `,"structuredContent":{"rows":[1,2]}`:                "two rows\n" + `{"rows":[1,2]}`,
		text(`{ "b": 2, "a": 1 }`) + `,"structuredContent":{"a":1,"b":2}`:       `{ "b": 2, "a": 1 }`,
		text("plain") + `,"structuredContent":{"result":"plain"}`:               "plain",
		text("denied") + `,"isError":true`:                                      "failed: denied",
		`"content":[],"isError":true`:                                           "failed: the tool failed and gave no reason",
		`"content":[{"type":"image","mimeType":"image/png","data":"cG5n"}]`:     "[image/png, 3 bytes, attached]",
		`"content":[{"type":"image","mimeType":"image/svg+xml","data":"cG5n"}]`: "[image/svg+xml, 3 bytes, not shown]",
		`"content":[{"type":"resource","resource":{"uri":"a:b","text":"c"}}]`:   "c",
		`"content":[{"type":"resource_link","uri":"a:b","name":"b"}]`:           "[resource a:b]",
	} {
		equal(t, s.call("s__result", "{"+members+"}"), want)
	}
}

func TestOnlyTheOperatorMakesAToolIdempotent(t *testing.T) {
	server := newRemote(t, remoteOptions{}).Server
	server.IdempotentTools = []string{"key"}
	s := open(t, only(server), "")
	for _, tool := range must(s.list()).Tools {
		equal(t, tool.ReadOnly, tool.Name == "s__echo")
		equal(t, tool.Idempotent, tool.Name == "s__key")
	}
	key := host.NewID()
	equal(t, s.callUnder(agent.WithCall(t.Context(), agent.Call{Key: key}), "s__key", "{}"), key.String())
}

func TestToolsThatAreTurnedOff(t *testing.T) {
	r := newRemote(t, remoteOptions{})
	r.EnabledTools = []string{"echo", "pid", "dotted.name", "where"}
	r.DisabledTools = []string{"dotted.name", "s__pid"}
	s := open(t, only(r.Server), "")
	equal(t, s.offered(), "s__echo s__where")
	for _, name := range []string{"s__pid", "s__dotted_name-10c733ab", "s__env", "s", "other__echo"} {
		_, err := s.Find(t.Context(), name)
		equal(t, errors.Is(err, agent.ErrUnknownTool), true)
	}
}

func TestDeadProgramFailsOneCall(t *testing.T) {
	s := open(t, only(program("plain")), "")
	contains(t, s.call("s__die", "{}"), "failed: ", "may or may not have run", "exit status 1", "out of memory")
	equal(t, s.call("s__echo", "{}"), "{}")
}

func TestCallsOnAnExpiredSessionRunOnce(t *testing.T) {
	r := newRemote(t, remoteOptions{})
	s := open(t, only(r.Server), "")
	equal(t, s.call("s__echo", "{}"), "{}")
	r.forgetSessions()

	results := make([]string, 8)
	var calls sync.WaitGroup
	for i := range results {
		calls.Go(func() { results[i] = s.call("s__echo", "{}") })
	}
	calls.Wait()
	equal(t, strings.Join(results, ""), strings.Repeat("{}", 8))
	equal(t, len(r.entered), 9)
}

func TestOnlyA404SendsACallAgain(t *testing.T) {
	for status, wantSent := range map[int]int32{404: 2, 400: 1, 500: 1} {
		var sent atomic.Int32
		r := newRemote(t, remoteOptions{intercept: func(w http.ResponseWriter, _ *http.Request, body string) bool {
			isRefused := strings.Contains(body, `"name":"pid"`)
			if isRefused {
				sent.Add(1)
				respond(w, status, `{"jsonrpc":"2.0","id":null,"error":{"code":-32001,"message":"Session not found"}}`)
			}
			return isRefused
		}})
		s := open(t, only(r.Server), "")
		contains(t, s.call("s__pid", "{}"), "failed: ")
		equal(t, sent.Load(), wantSent)
		equal(t, s.call("s__echo", "{}"), "{}")
	}
}

func TestAnExpiryDoesNotCutACallUnderWay(t *testing.T) {
	var expired atomic.Bool
	r := newRemote(t, remoteOptions{intercept: func(w http.ResponseWriter, _ *http.Request, body string) bool {
		if !strings.Contains(body, `"name":"echo"`) {
			return false
		}
		wasExpired := expired.Swap(true)
		if !wasExpired {
			w.WriteHeader(http.StatusNotFound)
		}
		return !wasExpired
	}})
	began, release := make(chan struct{}), make(chan struct{})
	r.tools.AddTool(&sdk.Tool{Name: "slow", InputSchema: anyObject}, func(context.Context, *sdk.CallToolRequest) (*sdk.CallToolResult, error) {
		close(began)
		<-release
		return saying("done"), nil
	})
	s := open(t, only(r.Server), "")
	slow := make(chan string)
	go func() { slow <- s.call("s__slow", "{}") }()
	<-began
	equal(t, s.call("s__echo", "{}"), "{}")
	close(release)
	equal(t, <-slow, "done")
}

func TestChangedToolsAreListedAgainOverStdio(t *testing.T) {
	s := open(t, only(program("growing")), "")
	lacks(t, s.offered(), "s__grown")
	equal(t, s.call("s__grow", "{}"), "grew")
	contains(t, s.offered(), "s__grown")
}

func TestChangedToolsAreListedAgainOverHTTP(t *testing.T) {
	r := newRemote(t, remoteOptions{})
	addGrow(r.tools)
	s := open(t, only(r.Server), "")
	// A ping from outside any call travels on the GET stream, so its answer shows that all before it has been read.
	ping := func() error {
		for session := range r.tools.Sessions() {
			return session.Ping(t.Context(), nil)
		}
		return errors.New("there is no session")
	}
	s.offered()
	eventually(t, "the GET stream is open", func() bool { return ping() == nil })
	lacks(t, s.offered(), "s__grown")
	equal(t, s.call("s__grow", "{}"), "grew")
	equal(t, ping(), nil)
	contains(t, s.offered(), "s__grown")
}

// eventually waits for something that sends no signal.
func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	deadline := time.Now().Add(20 * time.Second)
	for !holds() {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
		time.Sleep(5 * time.Millisecond)
	}
}

func TestOptionalServerIsTriedOnceATurnAndStopsNoOther(t *testing.T) {
	var up atomic.Bool
	var requests atomic.Int32
	r := newRemote(t, remoteOptions{intercept: func(w http.ResponseWriter, _ *http.Request, _ string) bool {
		requests.Add(1)
		if up.Load() {
			return false
		}
		w.WriteHeader(http.StatusServiceUnavailable)
		return true
	}})
	s := open(t, mcp.Config{Servers: mcp.Servers{"s": r.Server, "other": program("plain")}}, "")
	equal(t, requests.Load(), 0)
	contains(t, s.offered(), "other__echo")
	lacks(t, s.offered(), "s__echo")
	equal(t, requests.Load(), 1)
	contains(t, s.warnings.String(), "level=WARN", "server=s", "Service Unavailable")

	up.Store(true)
	s.turn = host.NewID()
	contains(t, s.offered(), "s__echo")
}

func TestRequiredServerThatCannotStart(t *testing.T) {
	elsewhere := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("another origin got a request") }))
	defer elsewhere.Close()
	misdirected := answering(t, func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintf(w, "event: endpoint\ndata: %s\n\n", elsewhere.URL)
		w.(http.Flusher).Flush()
		<-r.Context().Done()
	})
	misdirected.SSE = true

	for name, c := range map[string]struct {
		server mcp.Server
		says   []string
	}{
		"not found": {mcp.Server{Command: "path-secret"}, []string{"not found"}},
		"no file":   {mcp.Server{Command: filepath.Join(t.TempDir(), "path-secret")}, []string{"no such file"}},
		"exits":     {program("broken"), []string{"exit status 7", "loading [redacted] no database at port 5432"}},
		"endless":   {program("endless"), []string{"more than 16 MiB"}},
		"hangs up":  {answering(t, func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }), []string{"hung up"}},
		"no route":  {answering(t, http.NotFound), []string{"Not Found"}},
		"refuses": {answering(t, func(w http.ResponseWriter, _ *http.Request) {
			respond(w, 401, `{"jsonrpc":"2.0","id":1,"error":{"code":1,"message":"bad `+serverToken+`"}}`)
		}), []string{"bad [redacted]"}},
		"redirects":   {answering(t, http.RedirectHandler(elsewhere.URL, http.StatusTemporaryRedirect).ServeHTTP), []string{"another scheme, host or port"}},
		"misdirected": {misdirected, []string{"another scheme, host or port"}},
	} {
		t.Run(name, func(t *testing.T) {
			c.server.Required = true
			_, err := open(t, only(c.server), "").list()
			contains(t, fmt.Sprint(err), append(c.says, `MCP server "s"`)...)
			lacks(t, err.Error(), "the-server", "path-secret")
			equal(t, len(err.Error()) < 2500, true)
		})
	}
}

func TestSilentServerTimesOut(t *testing.T) {
	cfg := only(program("mute"))
	cfg.StartTimeout = 500 * time.Millisecond
	s := open(t, cfg, "")
	equal(t, s.offered(), "")
	contains(t, s.warnings.String(), "no answer in 500ms")
}

func TestCancelledCallLeavesTheServerUsable(t *testing.T) {
	r := newRemote(t, remoteOptions{})
	s := open(t, only(r.Server), "")
	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		<-r.entered
		cancel()
	}()
	contains(t, s.callUnder(ctx, "s__stall", "{}"), "failed: ", "context canceled")
	equal(t, s.call("s__echo", "{}"), "{}")
}

func TestCloseEndsServersThatAreStarting(t *testing.T) {
	contacted := make(chan struct{})
	silent := answering(t, func(_ http.ResponseWriter, r *http.Request) {
		close(contacted)
		<-r.Context().Done()
	})
	s := open(t, mcp.Config{Servers: mcp.Servers{"a": program("mute"), "b": silent}, StartTimeout: time.Hour}, "")
	listed := make(chan error)
	go func() {
		_, err := s.list()
		listed <- err
	}()
	<-contacted
	equal(t, s.Close(), nil)
	equal(t, <-listed != nil, true)
	equal(t, s.warnings.String(), "")
}
