//go:build unix

package chat

import (
	"os/exec"
	"syscall"
)

// ownGroup puts a child in its own process group. A launcher such as npx can then
// be ended along with the server that it started, and a terminal's Ctrl-C reaches neither.
func ownGroup(cmd *exec.Cmd) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGTERM) }
}

// killGroup ends whatever a child has left behind, which is usually nothing.
func killGroup(cmd *exec.Cmd) { _ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
