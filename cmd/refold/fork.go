package main

import (
	"context"
	"errors"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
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
	st, err := a.stored(c.config())
	if err != nil {
		return err
	}
	fork, err := spin("forking", func() (*host.Session, error) {
		source, err := findSession(ctx, st.Host, c.Session)
		o := host.ForkOptions{OpenOptions: host.OpenOptions{Client: event.Client{Name: "refold", Version: version}}}
		if err == nil && c.At != nil {
			o.Turn, err = findTurn(ctx, st, source, *c.At)
		}
		if err != nil {
			return nil, err
		}
		return st.Fork(ctx, source, o)
	})
	if err != nil {
		return err
	}
	return errors.Join(a.report(c.JSON, sessionResult{fork.ID()}, "%s", fork.ID()), fork.Close(context.WithoutCancel(ctx)))
}

func findTurn(ctx context.Context, st stored, session host.ID, text string) (host.ID, error) {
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
	return theOne(turns, "finished turn", text, "refold show")
}
