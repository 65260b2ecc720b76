package main

import (
	"context"
	"errors"

	"github.com/refold/refold/host"
	"github.com/refold/refold/host/runner/echo"
)

type forkCmd struct {
	sessionArg
	At   *string `placeholder:"TURN" help:"The last turn to keep: its id as refold show prints it, or a unique prefix or suffix. Default: all that have ended."`
	JSON bool    `help:"Print the result as JSON."`
	policyFlags
}

func (*forkCmd) Help() string {
	return "It prints the new session's id. The source may be in use.\n\nExample:\n\n\trefold fork release-notes --at 9f3c"
}

func (c *forkCmd) Run(ctx context.Context, a *app) error {
	st, err := a.newStoreHost(c.config())
	if err != nil {
		return err
	}
	fork, err := withSpinner("forking", func() (*host.Session, error) { return c.fork(ctx, st) })
	if err != nil {
		return err
	}
	printErr := a.report(c.JSON, sessionResult{fork.ID()}, "%s", fork.ID())
	return errors.Join(printErr, fork.Close(context.WithoutCancel(ctx)))
}

func (c *forkCmd) fork(ctx context.Context, st storeHost) (*host.Session, error) {
	source, err := findSession(ctx, st.Host, c.Session)
	if err != nil {
		return nil, err
	}
	options := host.ForkOptions{OpenOptions: host.OpenOptions{Client: thisClient, NewRunner: echo.New}} // The fork is closed before it has a turn.
	if c.At != nil {
		view, err := st.Read(ctx, source)
		if err == nil {
			options.Turn, err = findTurn(ctx, view, *c.At)
		}
		if err != nil {
			return nil, err
		}
	}
	return st.Fork(ctx, source, options)
}
