//go:build !linux

package pgtest

import "syscall"

func serverAttributes() (*syscall.SysProcAttr, error) { return nil, nil }

func giveToServer(string) error { return nil }
