package mcp_test

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
)

func TestHowACallOverHTTPEnds(t *testing.T) {
	status := func(status int) func(*rpc) { return func(r *rpc) { http.Error(r, "<h1>no</h1>", status) } }
	refusal := func(status, code int, message string) func(*rpc) {
		return func(r *rpc) { r.refuse(status, code, message) }
	}
	const strayError = `{"jsonrpc":"2.0","id":"xxx","error":{"code":-32603,"message":"An internal error"}}`
	for name, c := range map[string]struct {
		answer     func(*rpc)
		want, says string
	}{
		"a result": {func(r *rpc) { r.say("paid") }, "ok", "paid"},
		"isError":  {func(r *rpc) { r.result(`"isError":true,"content":[{"type":"text","text":"i/o timeout"}]`) }, "answered", "i/o timeout"},

		"401":                      {status(401), "not run", "401 Unauthorized"},
		"429":                      {status(429), "not run", "429"},
		"invalid parameters":       {refusal(200, -32602, "no order"), "not run", "no order"},
		"invalid parameters, 400":  {refusal(400, -32602, "no order"), "not run", "no order"},
		"a session that is lost":   {refusal(400, -32000, "Bad Request: No valid session ID provided"), "not run", "No valid session"},
		"a method that is unknown": {refusal(200, -32601, "no such method"), "not run", "no such method"},

		"400":                       {status(400), "unknown", "400"},
		"403":                       {status(403), "unknown", "403"},
		"500":                       {status(500), "unknown", "500"},
		"504":                       {status(504), "unknown", "504 Gateway Timeout"},
		"invalid parameters, 502":   {refusal(502, -32602, "upstream"), "unknown", "upstream"},
		"an invalid result":         {refusal(200, -32602, "MCP error -32602: Invalid tools/call result: no content"), "unknown", "no content"},
		"an internal error":         {refusal(200, -32603, "oops"), "unknown", "oops"},
		"a proxy's timeout":         {refusal(200, -32001, "Request timed out"), "unknown", "timed out"},
		"a broken connection":       {func(*rpc) { panic(http.ErrAbortHandler) }, "unknown", "hung up"},
		"a page":                    {func(r *rpc) { fmt.Fprint(r, "<html>") }, "unknown", "content type"},
		"half of a result":          {func(r *rpc) { respond(r, 200, `{"jsonrpc":"2.0","id":`) }, "unknown", ""},
		"a result of another kind":  {func(r *rpc) { r.result(`"content":7`) }, "unknown", ""},
		"a stream that ends":        {func(r *rpc) { r.event(`{"jsonrpc":"2.0","method":"notifications/message","params":{}}`) }, "unknown", ""},
		"see other, then a refusal": {func(r *rpc) { http.Redirect(r, r.HTTP, "/done", http.StatusSeeOther) }, "unknown", ""},

		"an error under another id": {func(r *rpc) { respond(r, 200, strayError) }, "unknown", "another request's id: An internal error"},
		"an error under no id":      {func(r *rpc) { respond(r, 200, strings.Replace(strayError, `"xxx"`, "null", 1)) }, "unknown", "An internal error"},
		"a result under another id": {func(r *rpc) { respond(r, 200, `{"jsonrpc":"2.0","id":999,"result":{"content":[]}}`) }, "unknown", "another request's id"},
		"such an error in a stream that stays open": {func(r *rpc) {
			r.event(strayError)
			<-r.HTTP.Context().Done()
		}, "unknown", "An internal error"},
		"such an error after a long event": {func(r *rpc) {
			r.event(`{"jsonrpc":"2.0","method":"notifications/message","params":{"data":"` + strings.Repeat("x", 200<<10) + `"}}`)
			r.event(strayError)
			<-r.HTTP.Context().Done()
		}, "unknown", "An internal error"},
	} {
		t.Run(name, func(t *testing.T) {
			var hasFailed atomic.Bool
			m := newMock(t, handlers{"tools/call": func(r *rpc) {
				if hasFailed.Swap(true) {
					r.say("again")
					return
				}
				c.answer(r)
			}})
			s := open(t, only(m.Server), "")
			endsAs(t, s.outcome(t.Context(), "s__pay"), c.want, c.says)
			equal(t, m.count("tools/call"), 1)
			equal(t, s.call("s__pay", "{}"), "again")
		})
	}
}

func TestARefusedConnectionDidNotRun(t *testing.T) {
	m := newMock(t, nil)
	m.Headers = map[string]string{"Connection": "close"} // or the call might take a connection whose end has not been noticed
	s := open(t, only(m.Server), "")
	equal(t, s.offered(), "s__pay")
	m.listener.Close()
	endsAs(t, s.outcome(t.Context(), "s__pay"), "not run", "did not run", "connection refused")
	endsAs(t, s.outcome(t.Context(), "s__pay"), "not run", "cannot connect")
}

func TestHowACallOverStdioEnds(t *testing.T) {
	s := open(t, only(program("plain")), "")
	endsAs(t, s.outcome(t.Context(), "s__refuse"), "not run")
	endsAs(t, s.outcome(t.Context(), "s__die"), "unknown", "exit status 1")
	endsAs(t, open(t, only(program("broken")), "").outcome(t.Context(), "s__pid"), "not run", "exit status 7")
}

func TestTooManyRequestsKeepsTheSession(t *testing.T) {
	for _, isOlder := range []bool{false, true} {
		var handshakes atomic.Int32
		r := newRemote(t, remoteOptions{sse: isOlder, intercept: func(w http.ResponseWriter, _ *http.Request, body string) bool {
			if strings.Contains(body, `"method":"initialize"`) {
				handshakes.Add(1)
			}
			isLimited := strings.Contains(body, `"name":"pid"`)
			if isLimited {
				w.Header().Set("Retry-After", "7")
				w.WriteHeader(http.StatusTooManyRequests)
			}
			return isLimited
		}})
		r.SSE = isOlder
		s := open(t, only(r.Server), "")
		endsAs(t, s.outcome(t.Context(), "s__pid"), "not run", "did not run", "Retry-After: 7")
		equal(t, s.call("s__echo", "{}"), "{}")
		equal(t, handshakes.Load(), 1)
	}
}

// cancelledCall cancels a call that has reached a server which runs in dir and ignores that.
func cancelledCall(t *testing.T, dir string) (*session, <-chan string) {
	s := open(t, only(program("deaf")), dir)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	outcome := make(chan string)
	go func() { outcome <- s.outcome(ctx, "s__wait") }()
	eventually(t, "the call has begun", func() bool { return exists(filepath.Join(dir, "began")) })
	return s, outcome
}

func TestASuccessAfterACancelIsHeardOverStdio(t *testing.T) {
	dir := t.TempDir()
	_, outcome := cancelledCall(t, dir)
	eventually(t, "the server is told to cancel", func() bool { return exists(filepath.Join(dir, "cancelled")) })
	equal(t, os.WriteFile(filepath.Join(dir, "release"), nil, 0o600), nil)
	equal(t, <-outcome, "ok: paid")
}

func TestASuccessAfterACancelIsHeardOverHTTP(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	told := make(chan struct{})
	m := newMock(t, handlers{
		"notifications/cancelled": func(*rpc) { close(told) },
		"tools/call": func(r *rpc) {
			cancel()
			<-told
			r.say("paid")
		},
	})
	equal(t, open(t, only(m.Server), "").outcome(ctx, "s__pay"), "ok: paid")
}

func TestTheLatestProtocolCancelsByHangingUp(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	m := newMock(t, latestOnly(noHandshake, handlers{"tools/call": func(r *rpc) {
		cancel()
		<-r.HTTP.Context().Done()
	}}))
	endsAs(t, open(t, only(m.Server), "").outcome(ctx, "s__pay"), "unknown")
}

func TestCloseStopsListeningForALateAnswer(t *testing.T) {
	s, outcome := cancelledCall(t, t.TempDir())
	equal(t, s.Close(), nil)
	endsAs(t, <-outcome, "unknown")
}
