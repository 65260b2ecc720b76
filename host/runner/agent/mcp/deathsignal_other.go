//go:build unix && !linux

package mcp

import "syscall"

// dieWithParent does nothing here, so the watchdog alone ends the servers of a killed host.
func dieWithParent(*syscall.SysProcAttr) {}
