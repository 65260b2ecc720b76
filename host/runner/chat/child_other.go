//go:build !unix

package chat

import "os/exec"

// Without process groups, only the child itself is ended.

func ownGroup(*exec.Cmd)  {}
func killGroup(*exec.Cmd) {}
