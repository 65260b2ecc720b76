package main

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"syscall"
)

// signalError is the cause of a context that a signal has ended.
type signalError struct{ signal syscall.Signal }

func (e signalError) Error() string { return "stopped by the signal: " + e.signal.String() }
func (signalError) Unwrap() error   { return context.Canceled }

// untilSignal returns a context that the first SIGINT, SIGTERM or SIGHUP ends.
// A second SIGINT or SIGTERM kills the process, which is always safe.
func untilSignal() context.Context {
	ctx, cancel := context.WithCancelCause(context.Background())
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM)
	if !signal.Ignored(syscall.SIGHUP) { // as it is under nohup
		signal.Notify(signals, syscall.SIGHUP)
	}
	go func() {
		received := <-signals
		// SIGHUP stays caught, since a terminal that closes often sends two.
		signal.Reset(syscall.SIGINT, syscall.SIGTERM)
		cancel(signalError{received.(syscall.Signal)})
	}()
	return ctx
}

// receivedSignal returns the signal that ended ctx, or 0.
func receivedSignal(ctx context.Context) syscall.Signal {
	cause, _ := errors.AsType[signalError](context.Cause(ctx))
	return cause.signal
}

// surviveClosedPipes makes a write to a closed stdout an error, so that sessions still close cleanly.
func surviveClosedPipes() { signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE) }
