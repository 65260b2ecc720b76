package acp_test

import (
	"bytes"
	"io"
	"testing"

	"github.com/refold/refold/host"
	"github.com/refold/refold/host/acp"
)

// brokenAtPermission is the pipe to an editor that dies just before it is asked for a permission.
type brokenAtPermission struct{ io.Writer }

func (w brokenAtPermission) Write(frame []byte) (int, error) {
	if bytes.Contains(frame, []byte(asking)) {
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
		first := connectThrough(t, storedIn(dir, cfg), acp.Options{}, nil, func(w io.Writer) io.Writer { return brokenAtPermission{w} })
		session := first.newSession()
		contains(t, first.prompt(session, "refund"), "-32800")
		first.quit()

		next := connect(t, storedIn(dir, cfg), acp.Options{}, nil)
		next.call("session/load", first.opening(session))
		next.choose(next.request(asking), "allow_once")
		next.awaitUpdate("agent_message_chunk done here")
	}
}
