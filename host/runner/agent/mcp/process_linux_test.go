package mcp_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/refold/refold/host/runner/agent/mcp"
)

// hasEnded counts a zombie as ended, since a container may have nothing that reaps orphans.
func hasEnded(pid string) bool {
	stat, err := os.ReadFile("/proc/" + pid + "/stat")
	return err != nil || strings.Contains(string(stat), ") Z ")
}

func TestCloseEndsStubbornServers(t *testing.T) {
	for name, server := range map[string]mcp.Server{"child": program("stubborn"), "grandchild": launched(program("stubborn"))} {
		t.Run(name, func(t *testing.T) {
			s := open(t, only(server), "")
			pid := s.call("s__pid", "{}")
			equal(t, hasEnded(pid), false)
			stalled := make(chan string)
			go func() { stalled <- s.call("s__stall", "{}") }()
			equal(t, s.Close(), nil)
			contains(t, <-stalled, "failed: ")
			eventually(t, "the server has ended", func() bool { return hasEnded(pid) })
		})
	}
}

func TestNoServerOutlivesAKilledHost(t *testing.T) {
	host := exec.CommandContext(t.Context(), must(os.Executable()), programFlag, "host")
	output := must(host.StdoutPipe())
	equal(t, host.Start(), nil)
	var child, grandchild string
	must(fmt.Fscan(output, &child, &grandchild))
	equal(t, hasEnded(child) || hasEnded(grandchild), false)

	equal(t, host.Process.Kill(), nil)
	_ = host.Wait()
	eventually(t, "both servers have ended", func() bool { return hasEnded(child) && hasEnded(grandchild) })
}

func TestServerOutlivesTheHostsOtherThreads(t *testing.T) {
	s := open(t, only(program("plain")), "")
	pid := s.call("s__pid", "{}")
	// A goroutine that ends while it is locked takes its thread with it. These take all of the idle ones.
	var locked, ended sync.WaitGroup
	locked.Add(64)
	for range 64 {
		ended.Go(func() {
			runtime.LockOSThread()
			locked.Done()
			locked.Wait()
		})
	}
	ended.Wait()
	equal(t, s.call("s__pid", "{}"), pid)
}

func TestCallFailsWhenAHelperKeepsADeadServersOutputOpen(t *testing.T) {
	server := launched(program("plain"))
	server.Args[1] = `sleep 60 & exec "$0" "$@"`
	contains(t, open(t, only(server), "").call("s__die", "{}"), "failed: ", "exit status 1")
}

// A supervisor that signals a whole cgroup reaches the servers too, in the middle of their calls.
func TestASignalledServerLeavesItsCallUnknown(t *testing.T) {
	dir := t.TempDir()
	s := open(t, only(launched(program("deaf"))), dir)
	pid := must(strconv.Atoi(s.call("s__pid", "{}")))
	outcome := make(chan string)
	go func() { outcome <- s.outcome(t.Context(), "s__wait") }()
	eventually(t, "the call has begun", func() bool { return exists(filepath.Join(dir, "began")) })

	group := must(syscall.Getpgid(pid))
	if group == syscall.Getpgrp() {
		t.Fatal("a signal to the host's process group would reach the server")
	}
	equal(t, syscall.Kill(-group, syscall.SIGTERM), nil)
	endsAs(t, <-outcome, "unknown", "signal: terminated")
}
