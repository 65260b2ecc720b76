package acp_test

import (
	"bytes"
	"io"
	"testing"

	"github.com/refold/refold/host"
	"github.com/refold/refold/host/acp"
)

// brokenPipe leads to an editor that dies just before it is sent a request of one method.
type brokenPipe struct {
	io.Writer
	method string
}

func breakingAt(method string) func(io.Writer) io.Writer {
	return func(w io.Writer) io.Writer { return brokenPipe{w, method} }
}

func (w brokenPipe) Write(frame []byte) (int, error) {
	if bytes.Contains(frame, []byte(w.method)) {
		return 0, io.ErrClosedPipe
	}
	return w.Writer.Write(frame)
}

func TestAnEditorThatDiesCancelsNoContinuingTurn(t *testing.T) {
	// A wrong cancel would race with the host's close, so one round might not show it.
	for range 10 {
		var r refunder
		dir, cfg := t.TempDir(), r.config()
		cfg.Interrupted = host.Continue
		first := connectThrough(t, storedIn(dir, cfg), acp.Options{}, nil, breakingAt(asking))
		session := first.newSession()
		contains(t, first.prompt(session, "refund"), "-32800")
		first.quit()

		next := connect(t, storedIn(dir, cfg), acp.Options{}, nil)
		next.call("session/load", first.opening(session))
		next.choose(next.request(asking), "allow_once")
		next.awaitUpdate("agent_message_chunk done here")
	}
}

func TestAnEditorThatDiesDeclinesNoQuestion(t *testing.T) {
	// A wrong decline would race with the host's close, so one round might not show it.
	for range 10 {
		dir, cfg := t.TempDir(), host.Config{NewRunner: asker.New, Interrupted: host.Continue}
		first := connectThrough(t, storedIn(dir, cfg), acp.Options{}, showsForms, breakingAt(eliciting))
		session := first.newSession()
		contains(t, first.prompt(session, "go"), "-32800")
		first.quit()

		next := connect(t, storedIn(dir, cfg), acp.Options{}, showsForms)
		next.call("session/load", first.opening(session))
		next.reply(next.request(eliciting), object{"action": "accept", "content": object{"q1": "disk"}})
		next.awaitUpdate("agent_message_chunk disk")
	}
}
