//go:build unix

package mcp

import (
	"os/exec"
	"syscall"
)

// watchdogScript waits for the end of its input, which comes only when the host has died, and then ends its own process group.
const watchdogScript = `trap '' TERM HUP; read _; kill -TERM 0; sleep 0.2; kill -KILL 0`

// startInOwnGroup starts a server as the leader of a process group. A launcher such as npx can
// then be ended along with what it started, and a terminal's Ctrl-C reaches neither.
//
// A host that is killed cannot end the group, and the kernel's parent-death signal
// reaches only the leader. So a small shell joins the group to outlast the host and end the rest.
func startInOwnGroup(cmd *exec.Cmd) (killGroup func(), err error) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	dieWithParent(cmd.SysProcAttr)
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGTERM) }
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	group := cmd.Process.Pid

	watchdog := exec.Command("/bin/sh", "-c", watchdogScript)
	watchdog.Dir = "/"
	watchdog.Env = []string{"PATH=/usr/bin:/bin"}
	watchdog.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pgid: group}
	if _, err := watchdog.StdinPipe(); err == nil { // the pipe stays open until Wait
		_ = watchdog.Start() // an image without a shell has only the parent-death signal
	}
	return func() {
		_ = syscall.Kill(-group, syscall.SIGKILL)
		_ = watchdog.Wait()
	}, nil
}
