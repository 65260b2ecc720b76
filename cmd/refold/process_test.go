package main

import (
	"bufio"
	"encoding/json"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/refold/refold/host/msp/client"
)

func exitCode(err error) int {
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return exit.ExitCode()
	}
	return 0
}

// screen is a process's output, for waiting on.
type screen struct {
	*testing.T
	in   *bufio.Reader
	seen string
}

func watch(t *testing.T, r io.Reader) *screen { return &screen{T: t, in: bufio.NewReader(r)} }

// until reads on until the output since the last call matches pattern, and returns the match's last group.
func (s *screen) until(pattern string) string {
	s.Helper()
	for from, wanted := len(s.seen), regexp.MustCompile(pattern); ; {
		if match := wanted.FindStringSubmatch(s.seen[from:]); match != nil {
			return match[len(match)-1]
		}
		r, _, err := s.in.ReadRune()
		if err != nil {
			s.Fatalf("the output ended without %q:\n%s", pattern, s.seen)
		}
		s.seen += string(r)
	}
}

func start(t *testing.T, cmd *exec.Cmd, pipe func() (io.ReadCloser, error)) *screen {
	output := watch(t, must(pipe()))
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = cmd.Wait() })
	return output
}

func TestASignalDrainsAndSetsTheExitCode(t *testing.T) {
	for signal, want := range map[syscall.Signal]int{syscall.SIGINT: 130, syscall.SIGTERM: 143} {
		home := shortHome(t)
		cmd := refold(t, home, "serve", "--listen", "unix:s")
		start(t, cmd, cmd.StderrPipe).until("listening")
		closed := make(chan struct{})
		c := must(client.Dial(t.Context(), filepath.Join(home, "s"), client.Options{OnMessage: func(method string, _ json.RawMessage) {
			if method == "session/closed" {
				close(closed)
			}
		}}))
		must(c.Start(t.Context(), client.NewCommandID()))
		_ = cmd.Process.Signal(signal)
		<-closed
		code := exitCode(cmd.Wait())
		if _, err := os.Stat(filepath.Join(home, "s")); code != want || err == nil {
			t.Errorf("after %v it exited %d, and looking for its socket gave %v", signal, code, err)
		}
	}
}

func TestEventsFollowsASessionThatAnotherProcessWrites(t *testing.T) {
	home := t.TempDir()
	c := must(client.Spawn(t.Context(), refold(t, home, "serve"), client.Options{}))
	defer c.Close(t.Context())
	s := must(c.Start(t.Context(), client.NewCommandID()))
	cmd := refold(t, home, "events", "--follow", s.ID())
	output := start(t, cmd, cmd.StdoutPipe)
	output.until("command.settled")
	must(s.Send(t.Context(), client.NewCommandID(), "later"))
	output.until(`(?s)"later".*turn.ended`)
	if strings.Count(output.seen, "session.created") != 1 {
		t.Errorf("events were repeated:\n%s", output.seen)
	}
}

// A file that appears even briefly shows as a system call.
func TestFaultStrayWrite(t *testing.T) {
	needs(t, "strace")
	home, trace := t.TempDir(), filepath.Join(t.TempDir(), "trace")
	if out, err := refold(t, home, "run", "a stored session to list").CombinedOutput(); err != nil {
		t.Fatal(string(out))
	}
	cmd := refold(t, home, "serve", "--no-session-log")
	cmd.Path, cmd.Args = must(exec.LookPath("strace")), append([]string{"strace", "-f", "-qq", "-o", trace, "-e", "trace=%file,flock,bind"}, cmd.Args...)
	c, err := client.Spawn(t.Context(), cmd, client.Options{})
	if err != nil {
		t.Skip("this system does not allow tracing:", err)
	}
	s := must(c.Start(t.Context(), client.NewCommandID()))
	turn := must(s.Send(t.Context(), client.NewCommandID(), strings.Repeat("x", 2<<20)))
	must(s.Await(t.Context(), turn))
	for method := range strings.FieldsSeq(`session/resume session/fork session/read session/list session/rename session/compact session/setModel
		session/setReasoningEffort session/setApprovalMode session/setRlmConfigIfUnset turn/steer turn/interrupt turn/cancel turn/unqueue approval/decide
		approval/listPending userInput/answer userInput/cancel view/page view/unsubscribe view/subscribe item/readOutput model/list`) {
		err := c.Call(t.Context(), method, map[string]any{
			"sessionId": s.ID(), "commandId": client.NewCommandID(), "limit": 10, "name": "name", "model": map[string]string{"modelId": "m"},
			"reasoningEffort": "low", "mode": "denyUnmatched", "config": map[string]string{"dialect": "lashlang"},
			"turnId": turn, "expectedTurnId": turn, "input": []map[string]string{{"type": "text", "text": "x"}}, "itemId": turn, "outputRef": "1.text",
			"approvalId": turn, "requirementId": map[string]string{"approvalId": turn}, "userInputId": turn,
		}, nil)
		if refusal, ok := errors.AsType[*client.Error](err); err != nil && (!ok || refusal.Data.Kind == "invalidParams" || refusal.Data.Kind == "internal") {
			t.Errorf("%s did not get as far as the session: %v", method, err)
		}
	}
	if err := c.Close(t.Context()); err != nil {
		t.Fatal(err)
	}
	calls := string(must(os.ReadFile(trace)))
	if writes := regexp.MustCompile(`.*(O_WRONLY|O_RDWR|O_CREAT|\b(mkdir|rename|link|symlink|mknod|unlink|flock|bind)(at2?)?\().*`).FindAllString(calls, -1); writes != nil {
		t.Errorf("an ephemeral host made these calls:\n%s", strings.Join(writes, "\n"))
	}
	if !strings.Contains(calls, "/wal") {
		t.Error("the trace does not show the stored session being listed")
	}
}
