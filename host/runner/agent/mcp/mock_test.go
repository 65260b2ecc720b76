package mcp_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"github.com/refold/refold/host/runner/agent"
	"github.com/refold/refold/host/runner/agent/mcp"
)

// rpc is one message to a [mock], and the means to answer it.
type rpc struct {
	http.ResponseWriter `json:"-"`
	HTTP                *http.Request `json:"-"`

	ID     json.RawMessage
	Method string
	Params struct {
		Name, RequestState string
		Meta               map[string]any `json:"_meta"`
	}
}

func (r *rpc) result(members string) {
	respond(r, http.StatusOK, fmt.Sprintf(`{"jsonrpc":"2.0","id":%s,"result":{%s}}`, r.ID, members))
}

func (r *rpc) say(text string) { r.result(fmt.Sprintf(`"content":[{"type":"text","text":%q}]`, text)) }

func (r *rpc) refuse(status, code int, message string) {
	respond(r, status, fmt.Sprintf(`{"jsonrpc":"2.0","id":%s,"error":{"code":%d,"message":%q}}`, r.ID, code, message))
}

// event answers with an event stream, or adds to it.
func (r *rpc) event(data string) {
	r.Header().Set("Content-Type", "text/event-stream")
	fmt.Fprintf(r, "data: %s\n\n", data)
	r.ResponseWriter.(http.Flusher).Flush()
}

// mock is a streamable HTTP server, for what the official SDK's does not do. Its one tool is "pay".
type mock struct {
	mcp.Server
	listener *httptest.Server

	mu     sync.Mutex
	counts map[string]int // of messages, by method
}

type handlers map[string]func(*rpc)

func newMock(t *testing.T, own handlers) *mock {
	m := &mock{counts: map[string]int{}}
	m.listener = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		r := &rpc{ResponseWriter: w, HTTP: request}
		if err := json.NewDecoder(request.Body).Decode(r); err != nil {
			w.WriteHeader(http.StatusMethodNotAllowed)
			return
		}
		m.mu.Lock()
		m.counts[r.Method]++
		m.mu.Unlock()
		switch {
		case own[r.Method] != nil:
			own[r.Method](r)
		case r.Method == "initialize":
			w.Header().Set("Mcp-Session-Id", "one")
			r.result(`"protocolVersion":"2025-11-25","capabilities":{"tools":{}},"serverInfo":{"name":"mock","version":"1"}`)
		case r.Method == "tools/list":
			r.result(`"tools":[{"name":"pay","inputSchema":{"type":"object"}}]`)
		case r.ID != nil:
			r.refuse(http.StatusOK, -32601, "no such method")
		default:
			w.WriteHeader(http.StatusAccepted)
		}
	}))
	t.Cleanup(m.listener.Close)
	m.URL = m.listener.URL
	return m
}

func (m *mock) count(method string) int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.counts[method]
}

// latestOnly has handlers speak only 2026-07-28: there is no handshake, and each request states its version and its method.
func latestOnly(refuseHandshake func(*rpc), own handlers) handlers {
	own["server/discover"] = func(r *rpc) {
		r.result(`"resultType":"complete","supportedVersions":["2026-07-28"],"capabilities":{"tools":{}},"ttlMs":0,"cacheScope":"public"`)
	}
	own["tools/list"] = func(r *rpc) {
		r.result(`"resultType":"complete","ttlMs":60000,"cacheScope":"public","tools":[{"name":"pay","inputSchema":{"type":"object"}}]`)
	}
	checked := handlers{"initialize": refuseHandshake}
	for method, handle := range own {
		checked[method] = func(r *rpc) {
			switch version := r.Params.Meta["io.modelcontextprotocol/protocolVersion"]; {
			case version != "2026-07-28":
				r.refuse(http.StatusBadRequest, -32602, "no version in _meta")
			case r.HTTP.Header.Get("Mcp-Protocol-Version") != version || r.HTTP.Header.Get("Mcp-Method") != method:
				r.refuse(http.StatusBadRequest, -32020, "the headers do not match")
			default:
				handle(r)
			}
		}
	}
	return checked
}

func noHandshake(r *rpc) { r.refuse(http.StatusNotFound, -32601, "no such method") }

// outcome makes a call, and returns its result or error after one of "ok", "answered", "not run" and "unknown".
func (s *session) outcome(ctx context.Context, name string) string {
	tool, err := s.Find(ctx, name)
	var output string
	if err == nil {
		output, err = tool.Run(ctx, json.RawMessage("{}"))
	}
	switch {
	case err == nil:
		return "ok: " + output
	case errors.Is(err, agent.ErrOutcomeUnknown):
		return "unknown: " + err.Error()
	case errors.Is(err, agent.ErrNoEffect):
		return "not run: " + err.Error()
	}
	return "answered: " + err.Error()
}

func endsAs(t *testing.T, outcome, want string, says ...string) {
	t.Helper()
	if !strings.HasPrefix(outcome, want+": ") {
		t.Fatalf("got %q, want the outcome %q", outcome, want)
	}
	contains(t, outcome, says...)
}
