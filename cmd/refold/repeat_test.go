//go:build unix

package main

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/refold/refold/host/msp/client"
)

const repeatedID = "0198f0aa-1111-7000-8000-0000000000aa"

func TestARunThatWasStoppedIsFinishedByItsRepeat(t *testing.T) {
	for signal, code := range map[syscall.Signal]int{syscall.SIGTERM: 143, syscall.SIGHUP: 129, syscall.SIGKILL: -1, syscall.SIGINT: 130} {
		t.Run(signal.String(), func(t *testing.T) {
			home, e := t.TempDir(), newEndpoint(t, callWrite, hang, `{"content":"done"}`)
			args := append([]string{"run", "go", "--command-id", repeatedID, "--allow", "files__write", "--drain-timeout", "0s"}, e.flags...)
			first := refold(t, home, args...)
			output, _ := onTerminal(t, first)
			output.until("thinking")
			must(0, first.Process.Signal(signal))
			if got := exitCode(first.Wait()); got != code {
				t.Errorf("it exited %d, want %d:\n%s", got, code, output.seen)
			}

			wantAnswer, wantCode := "done\n", 0
			if signal == syscall.SIGINT {
				wantAnswer, wantCode = "thinking\n", 1 // The turn was cancelled.
			}
			for range 2 {
				answer, err := refold(t, home, args...).Output()
				if string(answer) != wantAnswer || exitCode(err) != wantCode || e.writes.Load() != 1 {
					t.Errorf("a repeat printed %q and ended with %v, after %d writes", answer, err, e.writes.Load())
				}
			}
		})
	}
}

func TestARepeatedCommandLaunchesNoOtherTurn(t *testing.T) {
	home, e := t.TempDir(), newEndpoint(t, hang)
	cmd := refold(t, home, append([]string{"serve"}, e.flags...)...)
	c := must(client.Spawn(t.Context(), cmd, client.Options{}))
	s, queued := must(c.Start(t.Context(), client.NewCommandID())), client.NewCommandID()
	must(s.Send(t.Context(), repeatedID, "running"))
	must(s.Send(t.Context(), queued, "queued"))
	_ = cmd.Process.Kill()
	_ = c.Close(t.Context())

	before := must(refold(t, home, "events", s.ID()).Output())
	for _, c := range []struct{ id, prompt, want string }{
		{repeatedID, "running", "crash"},
		{repeatedID, "another prompt", "already used"},
		{queued, "another prompt", "already used"},
	} {
		output, err := refold(t, home, "run", "--session", s.ID(), "--command-id", c.id, c.prompt).CombinedOutput()
		if exitCode(err) != 1 || !strings.Contains(string(output), c.want) {
			t.Errorf("%+v ended with %v: %s", c, err, output)
		}
	}
	if after := must(refold(t, home, "events", s.ID()).Output()); string(after) != string(before) {
		t.Errorf("the log gained\n%s", after[len(before):])
	}
}

func TestAnInterruptedImportLeavesNothing(t *testing.T) {
	source, home := t.TempDir(), t.TempDir()
	must(refold(t, source, "run", "--data-dir=data", "hello").Output())
	id := must(os.ReadDir(filepath.Join(source, "data", "sessions")))[0].Name()
	unclosed, _, _ := strings.Cut(string(must(refold(t, source, "export", "--data-dir=data", id).Output())), `{"end"`)

	cmd := refold(t, home, "import", "--data-dir=data", "-")
	stdin := must(cmd.StdinPipe())
	must(0, cmd.Start())
	// More blank lines than any buffer holds: once they are written, the events before them have been read.
	must(stdin.Write([]byte(unclosed + strings.Repeat("\n", 1<<20))))
	must(0, cmd.Process.Signal(syscall.SIGINT))
	if code, left := exitCode(cmd.Wait()), must(os.ReadDir(filepath.Join(home, "data", "staging"))); code != 130 || len(left) > 0 {
		t.Errorf("it exited %d and left %v", code, left)
	}
}

func TestAScriptDoesNotDeclineAnotherTurnsApproval(t *testing.T) {
	home, e := t.TempDir(), newEndpoint(t, callWrite)
	first := refold(t, home, append([]string{"run", "go", "--command-id", repeatedID}, e.flags...)...)
	output, _ := onTerminal(t, first)
	id := output.until(`session (\S+)\s`)
	output.until(`Allow\?`)
	must(0, first.Process.Signal(syscall.SIGTERM))
	_ = first.Wait()

	notes, err := refold(t, home, append([]string{"run", "--session", id, "more"}, e.flags...)...).CombinedOutput()
	events := string(must(refold(t, home, "events", id).Output()))
	if exitCode(err) != 1 || strings.Contains(events, "approval.resolved") || !strings.Contains(events, "turn.unqueued") {
		t.Errorf("it ended with %v: %s\n%s", err, notes, events)
	}
}
