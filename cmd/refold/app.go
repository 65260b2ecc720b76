package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"

	"github.com/refold/refold/eventlog/disk"
	"github.com/refold/refold/eventlog/postgres"
	"github.com/refold/refold/host"
	"github.com/refold/refold/host/tracing"
)

// app holds what every command needs: the terminal, the global flags and a logger.
type app struct {
	console
	flags  *cli
	logger *slog.Logger

	database *postgres.Store // once a command has opened --store
	tracer   *tracing.Tracer // once a host has been given one
}

func newApp(flags *cli) *app {
	return &app{
		console: console{stdin: bufio.NewReader(os.Stdin), stdout: bufio.NewWriter(os.Stdout)},
		flags:   flags,
		logger:  slog.New(slog.NewTextHandler(os.Stderr, nil)),
	}
}

// storeHost is a host on the chosen store, for the commands that run no turn. It has no runner, so it cannot.
type storeHost struct {
	*host.Host
	store sessionStore
}

func (a *app) newStoreHost(cfg host.Config) (storeHost, error) {
	store, err := a.openStore(disk.Options{Logger: a.logger})
	if err != nil {
		return storeHost{}, err
	}
	cfg.Store = store
	cfg.Logger = a.logger
	h, err := a.newHost(cfg)
	return storeHost{h, store}, err
}

// newHost gives a host no pool unless cfg has one, since every service that runs this program would share the default.
func (a *app) newHost(cfg host.Config) (*host.Host, error) {
	cfg.Pool = cmp.Or(cfg.Pool, host.NoPool)
	if err := a.startTracing(&cfg); err != nil {
		return nil, exitCodeError{exitConfig, fmt.Errorf("the OTEL_ variables cannot be used: %w", err)}
	}
	h, err := host.New(cfg)
	if err != nil {
		return nil, exitCodeError{exitConfig, err}
	}
	return h, nil
}

// sessionArg is the argument of the commands that are about one session.
type sessionArg struct {
	Session string `arg:"" help:"Its id, a unique prefix or suffix of that, or its name."`
}

func (s sessionArg) find(ctx context.Context, a *app) (storeHost, host.ID, error) {
	st, err := a.newStoreHost(host.Config{})
	if err != nil {
		return st, host.ID{}, err
	}
	id, err := findSession(ctx, st.Host, s.Session)
	return st, id, err
}

func (s sessionArg) read(ctx context.Context, a *app) (*host.View, error) {
	st, id, err := s.find(ctx, a)
	if err != nil {
		return nil, err
	}
	return st.Read(ctx, id)
}

// destructiveFlags is the flags of a command that loses data.
type destructiveFlags struct {
	DryRun bool `help:"Say what would happen, and change nothing."`
	Yes    bool `short:"y" help:"Do not ask. Required when stdin is not a terminal."`
	JSON   bool `help:"Print one JSON object a line."`
}

// confirm asks the user whether to go on, unless a flag has answered that.
func (d destructiveFlags) confirm(ctx context.Context, a *app, question string) error {
	switch {
	case d.Yes || d.DryRun:
		return nil
	case !isTerminal(os.Stdin):
		return usageError("this cannot be undone, and there is no terminal to ask on: pass --yes, or --dry-run to see what it would do")
	}
	return a.askToGoOn(ctx, question+" This cannot be undone.")
}

// askToGoOn returns nil if the user answers yes.
func (a *app) askToGoOn(ctx context.Context, question string) error {
	answer, _ := a.ask(ctx, question+" [y/N] ")
	if !slices.Contains([]string{"y", "yes"}, strings.ToLower(answer)) {
		return declined(ctx)
	}
	return nil
}

// declined returns the error of a command that the user has chosen not to go on with.
func declined(ctx context.Context) error { return cmp.Or(ctx.Err(), errors.New("nothing was changed")) }

// checkNotLoaded fails if a host has the session loaded. The store would refuse later
// anyway, but by then a dry run or a question would have promised what cannot be done.
func (st storeHost) checkNotLoaded(ctx context.Context, id host.ID) error {
	_, err := st.Session(ctx, id)
	if _, free := errors.AsType[*host.NotLoadedError](err); free {
		return nil
	}
	return err
}
