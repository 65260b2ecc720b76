package main

import (
	"errors"
	"fmt"

	"github.com/refold/refold/fold"
	"github.com/refold/refold/host"
)

// Exit codes. After a drain on a signal, the code is 128 plus its number.
const (
	exitFailure = 1
	exitUsage   = 2
	exitConfig  = 3
	exitLeased  = 4
)

// exitCodeError gives an error its exit code.
type exitCodeError struct {
	code int
	error
}

func (e exitCodeError) Unwrap() error { return e.error }

func usageError(format string, args ...any) error {
	return exitCodeError{exitUsage, fmt.Errorf(format, args...)}
}

func configError(format string, args ...any) error {
	return exitCodeError{exitConfig, fmt.Errorf(format, args...)}
}

// fail reports err, if there is one, and returns the exit code.
func (a *app) fail(err error) int {
	if err == nil {
		return 0
	}
	a.notef("refold: %v", err)
	if _, ok := errors.AsType[*fold.CeilingError](err); ok {
		a.notef("The settings are --approval-mode and --approval-ceiling.")
	}
	if _, ok := errors.AsType[*fold.OverloadedError](err); ok {
		a.notef("The setting is --memory-limit.")
	}
	if coded, ok := errors.AsType[exitCodeError](err); ok {
		return coded.code
	}
	if _, leased := errors.AsType[*host.InUseError](err); leased {
		return exitLeased
	}
	return exitFailure
}
