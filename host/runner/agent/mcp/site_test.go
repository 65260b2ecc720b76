package mcp_test

import (
	"context"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/refold/refold/host"
	"github.com/refold/refold/host/runner/agent/mcp"
)

// counted returns a program, and a function that says how often it has started.
func counted(t *testing.T, role string) (mcp.Server, func() int) {
	path := filepath.Join(t.TempDir(), "starts")
	equal(t, os.WriteFile(path, nil, 0o600), nil)
	server := program(role)
	server.Env["STARTS"] = path
	return server, func() int { return len(must(os.ReadFile(path))) }
}

func TestAProgramStartsOnceToListAndThenOnlyForCalls(t *testing.T) {
	server, starts := counted(t, "plain")
	first := open(t, only(server), "")
	offers := make([]string, 14)
	var listing sync.WaitGroup
	for i := range offers {
		s := first.another("")
		listing.Go(func() {
			offers[i] = s.offered()
			_ = s.Close()
		})
	}
	listing.Wait()
	for _, offer := range offers {
		contains(t, offer, "s__pid")
	}
	contains(t, must(first.list()).Instructions, "Echo before you act.")
	equal(t, starts(), 1)

	// The sources that clients' own servers make have the same memory.
	first.source = must(first.source.With(nil))
	second := first.another("")
	contains(t, second.offered(), "s__pid")
	equal(t, starts(), 1)

	equal(t, first.call("s__pid", "{}") == second.call("s__pid", "{}"), false)
	equal(t, starts(), 3)
	first.another(t.TempDir()).offered()
	equal(t, starts(), 4)
}

func TestARequiredProgramStartsInEverySession(t *testing.T) {
	server, starts := counted(t, "plain")
	server.Required = true
	s := open(t, only(server), "")
	equal(t, s.offered(), s.another("").offered())
	equal(t, starts(), 2)
}

func TestAListIsRememberedNoLongerThanItsServerSays(t *testing.T) {
	server, starts := counted(t, "fleeting")
	s := open(t, only(server), "")
	s.offered()
	time.Sleep(time.Millisecond) // its time is then up
	s.another("").offered()
	equal(t, starts(), 2)
}

func TestWhatOneSessionUnlocksIsNotRemembered(t *testing.T) {
	s := open(t, only(program("growing")), "")
	equal(t, s.call("s__grow", "{}"), "grew")
	contains(t, s.offered(), "s__grown")
	lacks(t, s.another("").offered(), "s__grown")
}

func TestRememberedToolsFollowTheProgram(t *testing.T) {
	server, name := program("plain"), filepath.Join(t.TempDir(), "name")
	server.Env["TOOL_FILE"] = name
	equal(t, os.WriteFile(name, []byte("old"), 0o600), nil)
	s := open(t, only(server), "")
	contains(t, s.offered(), "s__old")

	equal(t, os.WriteFile(name, []byte("new"), 0o600), nil)
	equal(t, s.another("").call("s__old", "{}"), "failed: unknown tool")
	contains(t, s.another("").offered(), "s__new")

	equal(t, os.Remove(name), nil) // so it no longer starts
	endsAs(t, s.another("").outcome(t.Context(), "s__pid"), "not run")
	equal(t, s.another("").offered(), "")
}

func TestASharedProgramLastsUntilItsLastSessionLeaves(t *testing.T) {
	server, starts := counted(t, "plain")
	server.Shared = true
	first := open(t, only(server), "")
	second := first.another("")
	pid := first.call("s__pid", "{}")
	equal(t, first.Close(), nil)
	equal(t, first.Close(), nil)
	equal(t, second.call("s__pid", "{}"), pid)
	endsAs(t, first.outcome(t.Context(), "s__pid"), "not run")
	equal(t, starts(), 1)

	elsewhere := realTempDir(t)
	equal(t, first.another(elsewhere).call("s__where", "{}"), elsewhere)
	equal(t, second.Close(), nil)
	equal(t, first.another("").call("s__pid", "{}") == pid, false)
}

func TestOneSessionsEndDoesNotCutAnothersCallOnASharedServer(t *testing.T) {
	dir := t.TempDir()
	server := program("deaf")
	server.Shared, server.Dir = true, dir
	staying := open(t, only(server), t.TempDir())
	leaving := staying.another(t.TempDir())
	outcome := make(chan string)
	go func() { outcome <- staying.outcome(t.Context(), "s__wait") }()
	eventually(t, "the call has begun", func() bool { return exists(filepath.Join(dir, "began")) })

	pid := leaving.call("s__pid", "{}")
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := leaving.List(cancelled, &host.Step{})
	equal(t, err != nil, true)
	equal(t, leaving.Close(), nil)

	equal(t, os.WriteFile(filepath.Join(dir, "release"), nil, 0o600), nil)
	equal(t, <-outcome, "ok: paid")
	equal(t, staying.call("s__pid", "{}"), pid)
}
