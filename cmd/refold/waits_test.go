package main

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/refold/refold/host/msp/client"
)

func TestOnlyARepeatableRunWaitsForAModelThatAsksForFiveMinutes(t *testing.T) {
	t.Parallel()
	limited := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Retry-After", "300")
		http.Error(w, "slow down", http.StatusTooManyRequests)
	}))
	defer limited.Close()
	home, run := t.TempDir(), []string{"run", "hello", "--base-url", limited.URL + "/v1", "--model", "small"}
	expectExit(t, home, exitFailure, "slow down", run...)
	expectExit(t, home, exitFailure, "slow down", slices.Concat(run, []string{"--command-id", client.NewCommandID(), "--retry-for", "1m"})...)

	cmd := refold(t, home, slices.Concat(run, []string{"--command-id", client.NewCommandID()})...)
	start(t, cmd, cmd.StderrPipe).until("trying again in 5m0s")
	expectExit(t, home, 0, "waiting: retry", "ls", "--waiting-for", "retry")
	_ = cmd.Process.Signal(syscall.SIGINT)
	if code := exitCode(cmd.Wait()); code != 130 {
		t.Errorf("Ctrl-C ended it with %d", code)
	}
	expectExit(t, home, 0, "no sessions found", "ls", "--waiting-for", "retry")
}

func TestAnExpiredApprovalCannotBeGiven(t *testing.T) {
	t.Parallel()
	s := &service{T: t, endpoint: newEndpoint(t, callWrite, sayDone), home: shortHome(t)}
	s.session = must(s.serve("--approval-timeout", "1ms").Start(t.Context(), client.NewCommandID()))
	s.send("go")
	request := s.log.until(`an approval expired.* request=(\S+)\n`)
	s.expect(exitFailure, "it has expired", "approve", s.session.ID(), request)
	s.expect(0, "approval (expired)", "show", s.session.ID())
}

// losingFirstAnswer serves an endpoint's tools behind a gateway that answers the first call with a 504.
func losingFirstAnswer(tools http.Handler) http.Handler {
	var lost atomic.Bool
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		recorded := httptest.NewRecorder()
		if r.Method != http.MethodPost {
			tools.ServeHTTP(w, r)
			return
		}
		tools.ServeHTTP(recorded, r)
		if strings.Contains(recorded.Body.String(), "written") && lost.CompareAndSwap(false, true) {
			w.WriteHeader(http.StatusGatewayTimeout)
			return
		}
		for name, values := range recorded.Header() {
			w.Header()[name] = values
		}
		w.WriteHeader(recorded.Code)
		fmt.Fprint(w, recorded.Body)
	})
}

func TestRunWarnsOfARepeatOnATerminalAndRefusesItOffOne(t *testing.T) {
	t.Parallel()
	e, home := newEndpointBehind(t, losingFirstAnswer, callWrite, sayDone, callWrite, sayDone, callWrite, sayDone), t.TempDir()
	run := slices.Concat([]string{"run", "go", "--allow", "files__*"}, e.flags)
	first := expectExit(t, home, 0, "its outcome is unknown", run...)
	run = append(run, "--session", strings.Fields(first)[1])
	if second := expectExit(t, home, 0, "done", run...); strings.Contains(second, "declined") || e.writes.Load() != 1 {
		t.Fatalf("after %d writes: %s", e.writes.Load(), second)
	}
	cmd := refold(t, home, run...)
	output, press := onTerminal(t, cmd)
	output.until(`(?s)Warning:.*notes.txt.*Allow\?.*: `)
	press("y\n")
	if output.until("done"); cmd.Wait() != nil || e.writes.Load() != 2 {
		t.Errorf("after %d writes:\n%s", e.writes.Load(), output.seen)
	}
}

func TestASecondListenIsRefused(t *testing.T) {
	expectExit(t, shortHome(t), exitUsage, "is given twice", "serve", "--listen", "unix:s", "--listen", "http://127.0.0.1:0")
}
