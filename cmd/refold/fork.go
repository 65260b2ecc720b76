package main

import (
	"context"
	"errors"

	"github.com/refold/refold/eventlog/event"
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
		options.Turn, err = findTurn(ctx, st, source, *c.At)
		if err != nil {
			return nil, err
		}
	}
	return st.Fork(ctx, source, options)
}

// findTurn returns the ended turn that text names: by its id, or by a prefix or suffix of that.
func findTurn(ctx context.Context, st storeHost, session host.ID, text string) (host.ID, error) {
	if id, err := event.ParseID(text); err == nil {
		return id, nil
	}
	view, err := st.Read(ctx, session)
	if err != nil {
		return host.ID{}, err
	}
	var turns []host.ID
	for record, err := range view.Records(ctx, view.Floor()) {
		if err != nil {
			return host.ID{}, err
		}
		if ended, ok := record.Event.(*event.TurnEnded); ok && abbreviates(text, ended.Turn) {
			turns = append(turns, ended.Turn)
		}
	}
	return onlyMatch(turns, "finished turn", text, "refold show")
}
