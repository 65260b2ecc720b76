package main

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/creack/pty"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/refold/refold/host/msp/client"
)

// endpoint is a model that plays deltas, one a request, and an MCP server with one tool, on loopback.
type endpoint struct {
	flags    []string
	writes   atomic.Int32
	requests chan string
}

const (
	callWrite = `{"tool_calls":[{"id":"c","function":{"name":"files__write","arguments":"{\"path\":\"notes.txt\"}"}}]}`
	callAsk   = `{"tool_calls":[{"id":"c","function":{"name":"ask_user","arguments":"{\"question\":\"Which store?\",\"options\":[\"Postgres\",\"SQLite\"]}"}}]}`
	sayDone   = `{"content":"done \u001b[2J"}`
	hang      = `{"content":"thinking"}`
)

func newEndpoint(t *testing.T, deltas ...string) *endpoint {
	return newEndpointBehind(t, func(tools http.Handler) http.Handler { return tools }, deltas...)
}

// newEndpointBehind is newEndpoint with a gateway in front of the MCP server.
func newEndpointBehind(t *testing.T, gateway func(http.Handler) http.Handler, deltas ...string) *endpoint {
	e, mux := &endpoint{requests: make(chan string, len(deltas))}, http.NewServeMux()
	var next atomic.Int32
	mux.HandleFunc("POST /v1/chat/completions", func(w http.ResponseWriter, r *http.Request) {
		e.requests <- string(must(io.ReadAll(r.Body)))
		delta := deltas[next.Add(1)-1]
		fmt.Fprintf(w, `data: {"choices":[{"delta":%s}]}`+"\n\n", delta)
		if w.(http.Flusher).Flush(); delta == hang {
			<-r.Context().Done()
		}
		fmt.Fprint(w, `data: {"choices":[{"delta":{},"finish_reason":"stop"}],"usage":{"prompt_tokens":20,"completion_tokens":5}}`+"\n\ndata: [DONE]\n\n")
	})
	files := mcp.NewServer(&mcp.Implementation{Name: "files"}, nil)
	mcp.AddTool(files, &mcp.Tool{Name: "write"}, func(context.Context, *mcp.CallToolRequest, map[string]string) (*mcp.CallToolResult, any, error) {
		e.writes.Add(1)
		return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: "written"}}}, nil, nil
	})
	mux.Handle("/mcp", gateway(mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return files }, nil)))
	server, config := httptest.NewServer(mux), filepath.Join(t.TempDir(), "mcp.json")
	t.Cleanup(server.Close)
	if err := os.WriteFile(config, fmt.Appendf(nil, `{"mcpServers":{"files":{"url":"%s/mcp"}}}`, server.URL), 0o600); err != nil {
		t.Fatal(err)
	}
	e.flags = []string{"--base-url", server.URL + "/v1", "--model", "small", "--mcp-config", config}
	return e
}

func (e *endpoint) lastRequest() (body string) {
	for len(e.requests) > 0 {
		body = <-e.requests
	}
	return body
}

func onTerminal(t *testing.T, cmd *exec.Cmd) (*screen, func(keys string)) {
	terminal := must(pty.Start(cmd))
	t.Cleanup(func() { _ = terminal.Close() })
	return watch(t, terminal), func(keys string) { must(terminal.WriteString(keys)) }
}

func TestRunAsksOnATerminal(t *testing.T) {
	e := newEndpoint(t, callWrite, callWrite, callWrite, callWrite, callAsk, sayDone)
	cmd := refold(t, t.TempDir(), append([]string{"run", "go"}, e.flags...)...)
	output, press := onTerminal(t, cmd)
	for _, keys := range []string{"\n", "y\n", "a\n"} {
		output.until(`(?s)files__write wants to run.*notes.txt.*Allow\?.*: `)
		press(keys)
	}
	output.until(`(?s)Which store\?.*2\. SQLite.*Answer.*: `)
	press("2\n")
	output.until(`done \\u001b\[2J`)
	if err := cmd.Wait(); err != nil || e.writes.Load() != 3 || !strings.Contains(e.lastRequest(), `"content":"SQLite"`) {
		t.Errorf("it ended with %v after %d writes:\n%s", err, e.writes.Load(), output.seen)
	}
}

func TestRunDeclinesWithoutATerminal(t *testing.T) {
	e := newEndpoint(t, callWrite, callAsk, sayDone)
	cmd, notes := refold(t, t.TempDir(), append([]string{"run", "go"}, e.flags...)...), &strings.Builder{}
	cmd.Stdin, cmd.Stderr = strings.NewReader("y\ny\n"), notes
	answer, err := cmd.Output()
	if string(answer) != "done \x1b[2J\n" || err != nil || e.writes.Load() != 0 || !strings.Contains(notes.String(), "files__write rejected") {
		t.Errorf("it printed %q and ended with %v after %d writes:\n%s", answer, err, e.writes.Load(), notes)
	}
}

func TestCtrlCCancelsTheTurn(t *testing.T) {
	for delta, shown := range map[string]string{hang: "thinking", callWrite: `Allow\?`} {
		home, e := t.TempDir(), newEndpoint(t, delta)
		cmd := refold(t, home, append([]string{"run", "go"}, e.flags...)...)
		output, press := onTerminal(t, cmd)
		id := output.until(`session (\S+)\s`)
		output.until(shown)
		press("\x03")
		code := exitCode(cmd.Wait())
		if transcript := string(must(refold(t, home, "show", id).Output())); code != 130 || !strings.Contains(transcript, "ended cancelled") || e.writes.Load() != 0 {
			t.Errorf("it exited %d and left\n%s", code, transcript)
		}
	}
}

func TestRmAsksOnATerminal(t *testing.T) {
	home := t.TempDir()
	must(refold(t, home, "run", "hello").Output())
	for _, c := range []struct {
		keys string
		left int
	}{{"\n", 1}, {"y\n", 0}} {
		cmd := refold(t, home, "rm", "--older-than", "0s")
		output, press := onTerminal(t, cmd)
		output.until(`\[y/N\] `)
		press(c.keys)
		if code := exitCode(cmd.Wait()); code != c.left || strings.Count(string(must(refold(t, home, "ls", "--json").Output())), "\n") != c.left {
			t.Errorf("after %q it exited %d, or left the wrong sessions", c.keys, code)
		}
	}
}

func TestFaultAcceptedNotApplied(t *testing.T) {
	home, e := t.TempDir(), newEndpoint(t, sayDone, sayDone)
	var id string
	for range 2 {
		cmd := refold(t, home, append([]string{"serve"}, e.flags...)...)
		c := must(client.Spawn(t.Context(), cmd, client.Options{}))
		if id == "" {
			id = must(c.Start(t.Context(), client.NewCommandID())).ID()
			must(0, c.Call(t.Context(), "session/setModel", map[string]any{"sessionId": id, "commandId": client.NewCommandID(), "model": map[string]string{"modelId": "large"}}, nil))
		}
		s := must(c.Resume(t.Context(), id))
		must(s.Await(t.Context(), must(s.Send(t.Context(), client.NewCommandID(), "hello"))))
		if request := e.lastRequest(); !strings.Contains(request, `"model":"large"`) {
			t.Errorf("the endpoint saw %s", request)
		}
		_ = cmd.Process.Kill()
		_ = c.Close(t.Context())
	}
}
