// Command refold serves AI-agent sessions over the Muse Session Protocol, runs
// single turns, and looks after stored sessions.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/alecthomas/kong"

	"github.com/refold/refold/fold"
	"github.com/refold/refold/host"
)

const version = "0.1.0"

// Exit codes. After a drain on a signal, the code is 128 plus its number.
const (
	exitError  = 1
	exitUsage  = 2
	exitConfig = 3
	exitLeased = 4
)

type cli struct {
	Version    kong.VersionFlag `help:"Print the version."`
	ConfigFile pathValue        `env:"REFOLD_CONFIG_FILE" placeholder:"FILE" help:"TOML file of settings. Default: $$XDG_CONFIG_HOME/refold/config.toml."`
	storeFlags

	Serve   serveCmd   `cmd:"" help:"Serve the Muse Session Protocol, on stdio or a socket."`
	ACP     acpCmd     `cmd:"" name:"acp" help:"Serve the Agent Client Protocol to an editor, on stdio."`
	Run     runCmd     `cmd:"" help:"Run one turn and print the answer."`
	Ls      lsCmd      `cmd:"" help:"List stored sessions, newest first."`
	Show    showCmd    `cmd:"" help:"Print a session's transcript."`
	Events  eventsCmd  `cmd:"" help:"Print a session's raw events."`
	Fork    forkCmd    `cmd:"" help:"Copy a session's history into a new session."`
	Export  exportCmd  `cmd:"" help:"Write a session to stdout."`
	Import  importCmd  `cmd:"" help:"Store a session from an export."`
	Verify  verifyCmd  `cmd:"" help:"Check stored sessions for damage."`
	Repair  repairCmd  `cmd:"" help:"Salvage a damaged session into a new one."`
	Rm      rmCmd      `cmd:"" help:"Delete sessions."`
	Compact compactCmd `cmd:"" help:"Have the model summarise a session's context."`
	Prune   pruneCmd   `cmd:"" help:"Drop a session's older turns."`
}

const description = `Refold keeps AI-agent sessions as append-only event logs.

A session can be named by its id, by a unique prefix or suffix of that, or by its name. A setting such as --data-dir can also be REFOLD_DATA_DIR in the environment, or data-dir in the config file; a flag beats the environment, which beats the file.`

// exitErr gives an error its exit code.
type exitErr struct {
	code int
	error
}

func (e exitErr) Unwrap() error { return e.error }

func usageError(format string, args ...any) error {
	return exitErr{exitUsage, fmt.Errorf(format, args...)}
}

func configError(format string, args ...any) error {
	return exitErr{exitConfig, fmt.Errorf(format, args...)}
}

func main() { os.Exit(run()) }

func run() int {
	var c cli
	app := newApp(&c)
	defer app.closeStore()
	parser := kong.Must(&c, kong.Name("refold"), kong.Description(description), kong.Vars{"version": version},
		kong.ConfigureHelp(kong.HelpOptions{Compact: true, WrapUpperBound: 100}))
	command, err := parser.Parse(os.Args[1:])
	if badSetting, ok := errors.AsType[exitErr](err); ok {
		return app.fail(badSetting)
	}
	if err != nil {
		return app.fail(usageError("%w\nUsage: refold <command> [flags]; see refold --help", err))
	}

	ctx := untilSignal()
	command.BindTo(ctx, (*context.Context)(nil))
	err = errors.Join(command.Run(app), app.stdout.Flush())
	if received := receivedSignal(ctx); received != 0 && (err == nil || errors.Is(err, context.Canceled)) {
		return 128 + int(received)
	}
	return app.fail(err)
}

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
	if coded, ok := errors.AsType[exitErr](err); ok {
		return coded.code
	}
	if _, leased := errors.AsType[*host.InUseError](err); leased {
		return exitLeased
	}
	return exitError
}
