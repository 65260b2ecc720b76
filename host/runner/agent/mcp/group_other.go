//go:build !unix

package mcp

import "os/exec"

// startInOwnGroup only starts the server. Without process groups, what the server starts is not ended with it.
func startInOwnGroup(cmd *exec.Cmd) (killGroup func(), err error) {
	return func() {}, cmd.Start()
}
