package acp_test

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"go.uber.org/goleak"

	"github.com/refold/refold/eventlog/disk"
	"github.com/refold/refold/host"
	"github.com/refold/refold/host/acp"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Fatalf("(-want +got):\n%s", diff)
	}
}

func contains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Fatalf("no %q in %.3000s", part, text)
		}
	}
}

type object = map[string]any

// frame is a message from the server.
type frame struct {
	ID             json.RawMessage
	Method         string
	Params, Result json.RawMessage
	Error          *struct {
		Code    int
		Message string
	}
}

// outcome returns a response's result, or its error's code and message.
func (f frame) outcome() string {
	if f.Error != nil {
		return fmt.Sprint(f.Error.Code, " ", f.Error.Message)
	}
	return string(f.Result)
}

// editor is a client that writes and reads frames itself, so that a test sees their exact order.
type editor struct {
	t       *testing.T
	host    *host.Host
	input   io.WriteCloser
	output  *os.File
	frames  *bufio.Reader
	served  chan error
	lastID  int
	cwd     string
	hello   string
	updates []string // each as "kind detail", with the chunks of one message joined

	transcript  strings.Builder // every update as it was sent
	lastMessage string
}

// connect serves a host to a new editor. The host is on a new directory unless cfg has a store.
func connect(t *testing.T, cfg host.Config, opts acp.Options, capabilities object) *editor {
	return connectThrough(t, cfg, opts, capabilities, func(w io.Writer) io.Writer { return w })
}

// connectThrough is connect with the server's output passed through wrap.
func connectThrough(t *testing.T, cfg host.Config, opts acp.Options, capabilities object, wrap func(io.Writer) io.Writer) *editor {
	if cfg.Store == nil {
		cfg.Store = must(disk.New(t.TempDir(), disk.Options{}))
	}
	if cfg.Interrupted == "" {
		cfg.Interrupted = host.End
	}
	serverIn, input := io.Pipe()
	output, serverOut, err := os.Pipe()
	equal(t, err, nil)
	e := &editor{t: t, input: input, output: output, frames: bufio.NewReader(output), served: make(chan error, 1), cwd: t.TempDir()}
	e.host = must(host.New(cfg))
	go func() {
		defer close(e.served)
		defer serverOut.Close()
		e.served <- acp.Serve(context.Background(), e.host, serverIn, wrap(serverOut), opts)
	}()
	t.Cleanup(func() {
		_ = output.Close()
		e.quit()
	})
	e.hello = e.call("initialize", object{"protocolVersion": 1, "clientCapabilities": capabilities, "clientInfo": object{"name": "test", "version": "1"}})
	return e
}

// quit ends the server's input, and waits for its drain.
func (e *editor) quit() {
	_ = e.input.Close()
	equal(e.t, <-e.served, nil)
}

func (e *editor) write(message object) {
	message["jsonrpc"] = "2.0"
	e.writeLine(string(must(json.Marshal(message))))
}

func (e *editor) writeLine(line string) { must(io.WriteString(e.input, line+"\n")) }

func (e *editor) send(method string, params object) {
	e.lastID++
	e.write(object{"id": e.lastID, "method": method, "params": params})
}

// call returns the outcome of a request, during which the server must ask nothing.
func (e *editor) call(method string, params object) string {
	e.t.Helper()
	e.send(method, params)
	return e.response()
}

func (e *editor) response() string {
	e.t.Helper()
	f := e.next()
	equal(e.t, f.Method, "")
	return f.outcome()
}

// request returns the server's next request, which must have the given method.
func (e *editor) request(method string) frame {
	e.t.Helper()
	f := e.next()
	equal(e.t, f.Method+f.outcome(), method)
	return f
}

func (e *editor) reply(to frame, result object) { e.write(object{"id": to.ID, "result": result}) }

func (e *editor) choose(to frame, option string) {
	e.reply(to, object{"outcome": object{"outcome": "selected", "optionId": option}})
}

// next returns the next request or response.
func (e *editor) next() frame {
	e.t.Helper()
	for {
		if f := e.read(); f.ID != nil {
			return f
		}
	}
}

// awaitUpdate reads until an update has been seen.
func (e *editor) awaitUpdate(update string) {
	e.t.Helper()
	for len(e.updates) == 0 || e.updates[len(e.updates)-1] != update {
		e.read()
	}
}

func (e *editor) read() frame {
	e.t.Helper()
	_ = e.output.SetReadDeadline(time.Now().Add(30 * time.Second))
	line, err := e.frames.ReadBytes('\n')
	if err != nil {
		e.t.Fatalf("no frame after %q: %v", e.updates, err)
	}
	var f frame
	equal(e.t, json.Unmarshal(line, &f), nil)
	if f.Method == "session/update" {
		e.note(f.Params)
	}
	return f
}

func (e *editor) note(params []byte) {
	var notification struct {
		Update struct {
			SessionUpdate, MessageID, Title, Status, CurrentModeID string
			Content, RawInput, Size                                json.RawMessage
		}
	}
	equal(e.t, json.Unmarshal(params, &notification), nil)
	u := notification.Update
	e.transcript.Write(params)
	if u.SessionUpdate == "available_commands_update" {
		return // every open is followed by one
	}
	type block struct{ Text, MimeType string }
	var chunk block
	var results []struct{ Content block }
	if json.Unmarshal(u.Content, &results) == nil {
		chunk = results[0].Content
	} else {
		_ = json.Unmarshal(u.Content, &chunk)
	}
	if u.MessageID != "" && u.MessageID == e.lastMessage {
		e.updates[len(e.updates)-1] += chunk.Text + chunk.MimeType
		return
	}
	e.lastMessage = u.MessageID
	line := u.SessionUpdate
	for _, detail := range []string{u.Title, u.Status, string(u.RawInput), u.CurrentModeID, string(u.Size), chunk.Text, chunk.MimeType} {
		if detail != "" {
			line += " " + detail
		}
	}
	e.updates = append(e.updates, line)
}

// takeUpdates returns the updates since it was last called.
func (e *editor) takeUpdates() []string {
	updates := e.updates
	e.updates, e.lastMessage = nil, ""
	return updates
}

func (e *editor) opening(session string) object {
	return object{"sessionId": session, "cwd": e.cwd, "mcpServers": []object{}}
}

func (e *editor) newSession() string {
	e.t.Helper()
	var response struct{ SessionID string }
	equal(e.t, json.Unmarshal([]byte(e.call("session/new", e.opening(""))), &response), nil)
	return response.SessionID
}

func text(words string) object { return object{"type": "text", "text": words} }

func (e *editor) startPrompt(session string, blocks ...object) {
	e.send("session/prompt", object{"sessionId": session, "prompt": blocks})
}

func (e *editor) prompt(session, words string) string {
	e.t.Helper()
	e.startPrompt(session, text(words))
	return e.response()
}

func (e *editor) cancel(session string) {
	e.write(object{"method": "session/cancel", "params": object{"sessionId": session}})
}
