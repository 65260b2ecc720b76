package main

import (
	"encoding/json"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/refold/refold/eventlog/postgres/pgtest"
	"github.com/refold/refold/host/msp/client"
)

// service is a server on a socket with one session, and the shell of an operator who has only its store.
type service struct {
	*testing.T
	*endpoint
	home  string
	store []string // flags

	server  *exec.Cmd
	log     *screen
	session *client.Session
	id      string
}

func newService(t *testing.T, store []string, deltas ...string) *service {
	s := &service{T: t, endpoint: newEndpoint(t, deltas...), home: shortHome(t), store: store}
	s.session = must(s.serve().Start(t.Context(), client.NewCommandID()))
	s.id = s.session.ID()
	return s
}

func onBothStores(t *testing.T, test func(t *testing.T, store []string)) {
	t.Run("disk", func(t *testing.T) { t.Parallel(); test(t, nil) })
	t.Run("postgres", func(t *testing.T) { t.Parallel(); test(t, []string{"--store", pgtest.Start(t).URL()}) })
}

func (s *service) serve(flags ...string) *client.Client {
	s.server = refold(s.T, s.home, slices.Concat([]string{"serve", "--listen", "unix:s"}, s.flags, s.store, flags)...)
	s.log = start(s.T, s.server, s.server.StderrPipe)
	s.log.until("listening")
	return must(client.Dial(s.Context(), filepath.Join(s.home, "s"), client.Options{}))
}

func (s *service) stop() {
	_ = s.server.Process.Signal(syscall.SIGTERM)
	_ = s.server.Wait()
}

func (s *service) send(text string) { must(s.session.Send(s.Context(), client.NewCommandID(), text)) }

func (s *service) expect(code int, words string, args ...string) string {
	s.Helper()
	return expectExit(s.T, s.home, code, words, append(args, s.store...)...)
}

// rowOnceListed waits for ls to list a session with the given flags, and for its row to match pattern.
func (s *service) rowOnceListed(pattern string, flags ...string) (row lsRow) {
	s.Helper()
	cmd := refold(s.T, s.home, slices.Concat([]string{"ls", "--follow", "--json"}, flags, s.store)...)
	line := start(s.T, cmd, cmd.StdoutPipe).until(`(?m)^(.*` + pattern + `.*)\n`)
	_ = cmd.Process.Signal(syscall.SIGTERM)
	must(0, json.Unmarshal([]byte(line), &row))
	return row
}

func (s *service) pending(kind string) string {
	return s.rowOnceListed(`"status":"waiting"`, "--waiting-for", kind).WaitingFor.ID.String()
}

func (s *service) awaitIdle() { s.rowOnceListed(`"status":"idle"`) }

func TestRequestsAreSettledBesideALiveHost(t *testing.T) {
	onBothStores(t, func(t *testing.T, store []string) {
		s := newService(t, store, callWrite, callAsk, callWrite, sayDone)
		s.send("go")
		approval := s.pending("approval")
		s.expect(exitUsage, "name the request", "approve", s.id)
		s.expect(exitFailure, "is an approval", "answer", s.id, approval, "yes")
		s.expect(exitFailure, "no request matches", "approve", s.id, client.NewCommandID())
		s.expect(exitUsage, "--args must be one JSON object", "approve", s.id, approval, "--args", "")
		approve := []string{"approve", s.id, approval, "--by", "manager", "--args", `{"path":"edited.txt"}`}
		s.expect(0, "approved "+approval, approve...)
		s.expect(0, "already approved", approve...)
		s.expect(exitFailure, "already resolved", "reject", s.id, approval)

		question := s.pending("question")
		s.expect(exitUsage, "one answer for each question", "answer", s.id, question, "two", "words")
		s.expect(0, "answered", "answer", s.id, question[28:], "2", "--by", "clerk")
		s.expect(0, "already answered", "answer", s.id, question, "sqlite", "--by", "clerk")
		s.expect(0, "rejected", "reject", s.id, s.pending("approval"), "--reason", "once is enough")
		s.awaitIdle()

		if request := s.lastRequest(); s.writes.Load() != 1 || !strings.Contains(request, "SQLite") || !strings.Contains(request, "once is enough") {
			t.Errorf("after %d writes the model was sent %s", s.writes.Load(), request)
		}
		s.expect(0, "approval (given)\n    by manager", "show", s.id)
		s.expect(0, "waiting for approval", "show", s.id)
		s.expect(0, `"by":"clerk"`, "events", s.id)
		if request := s.expect(0, "edited.txt", "request", s.id, "--step", "2"); strings.Contains(request, "once is enough") {
			t.Errorf("the second step's request has a later result: %s", request)
		}
		s.expect(exitFailure, "no request for that turn and step", "request", s.id, "--step", "9")
	})
}

func TestAnApprovalWithNoHostRunsNothingAndSaysSo(t *testing.T) {
	onBothStores(t, func(t *testing.T, store []string) {
		s := newService(t, store, callWrite, sayDone)
		s.send("go")
		approval := s.pending("approval")
		s.stop()
		s.expect(0, "kept, because it has unfinished work", "rm", "--older-than", "0s", "--yes")
		s.expect(0, "would delete", "rm", "--older-than", "0s", "--force", "--dry-run")
		s.expect(0, "no host has taken the turn up", "approve", s.id, approval)
		s.expect(exitFailure, "unfinished work in the pool", "compact", s.id)
		s.expect(0, "", "fork", s.id)
		s.expect(0, "The last turn has not ended", "show", s.id)
		if s.writes.Load() != 0 {
			t.Fatal("the call ran with no host")
		}
		s.serve()
		s.rowOnceListed(s.id + `.*"status":"idle"`)
		if s.expect(0, "done", "show", s.id); s.writes.Load() != 1 {
			t.Errorf("there were %d writes", s.writes.Load())
		}
	})
}

func TestAnUnnamedRequestIsShownAndConfirmed(t *testing.T) {
	t.Parallel()
	s := newService(t, nil, callWrite, callAsk, sayDone)
	s.send("go")
	s.pending("approval")
	for _, attempt := range []struct{ keys, outcome string }{{"\n", "nothing was changed"}, {"y\n", "approved"}} {
		cmd := refold(t, s.home, "approve", s.id)
		output, press := onTerminal(t, cmd)
		output.until(`(?s)files__write wants to run.*notes.txt.*Approve it\? \[y/N\] `)
		press(attempt.keys)
		output.until(attempt.outcome)
		_ = cmd.Wait()
	}
	s.pending("question")
	cmd := refold(t, s.home, "answer", s.id)
	output, press := onTerminal(t, cmd)
	output.until(`(?s)Which store\?.*Answer.*: `)
	press("1\n")
	output.until("answered")
	_ = cmd.Wait()
	if s.awaitIdle(); !strings.Contains(s.lastRequest(), `"content":"Postgres"`) {
		t.Error("the model was not given the answer")
	}
}

func TestATurnIsCancelledOnce(t *testing.T) {
	onBothStores(t, func(t *testing.T, store []string) {
		s := newService(t, store, hang)
		s.expect(exitFailure, "nothing to cancel", "cancel", s.id)
		s.send("go")
		s.rowOnceListed("", "--running")
		s.expect(0, "cancelled", "cancel", s.id, "--by", "manager")
		s.expect(0, `"repeated":true`, "cancel", s.id, "--json")
		s.expect(0, "manager", "events", s.id)
		s.expect(exitFailure, "only a last turn that has failed", "retry", s.id)
	})
}
