package main

import (
	"context"
	"fmt"

	"github.com/refold/refold/host"
)

type pruneCmd struct {
	sessionArg
	KeepTurns uint32 `required:"" placeholder:"N" help:"How many of the latest turns to keep."`
	destructive
}

func (*pruneCmd) Help() string {
	return "The session keeps its pins, mode and ledger, and the model keeps its context, so pruning does not erase what was said. " +
		"If a host has the session loaded, the exit code is 4.\n\nExample:\n\n\trefold prune release-notes --keep-turns 20"
}

type pruneResult struct {
	Session host.ID `json:"sessionId"`
	Turns   int     `json:"prunedTurns"`
	DryRun  bool    `json:"dryRun"`
}

func (c *pruneCmd) Run(ctx context.Context, a *app) error {
	st, id, err := c.find(ctx, a)
	if err == nil {
		err = st.unleased(ctx, id)
	}
	if err == nil {
		err = c.confirm(ctx, a, fmt.Sprintf("Drop all but the last %d turns of session %s?", c.KeepTurns, id))
	}
	if err != nil {
		return err
	}
	turns, err := spin("pruning", func() (int, error) {
		return st.Prune(ctx, id, host.PruneOptions{KeepTurns: int(c.KeepTurns), DryRun: c.DryRun})
	})
	if err != nil {
		return err
	}
	return a.report(c.JSON, pruneResult{id, turns, c.DryRun}, "%s %d turns of %s", c.verb("pruned", "prune"), turns, id)
}
