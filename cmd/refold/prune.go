package main

import (
	"context"
	"fmt"

	"github.com/dustin/go-humanize"

	"github.com/refold/refold/host"
)

type pruneCmd struct {
	sessionArg
	KeepTurns uint32 `required:"" placeholder:"N" help:"How many of the latest turns to keep."`
	destructive
}

func (*pruneCmd) Help() string {
	return "The session keeps its pins, mode and ledger, and the model keeps its context, which is copied into the log. " +
		"So compact the session first, or pruning frees little and can even take space. " +
		"If a host has the session loaded, the exit code is 4.\n\nExample:\n\n\trefold prune release-notes --keep-turns 20"
}

type pruneResult struct {
	Session host.ID `json:"sessionId"`
	Turns   int     `json:"prunedTurns"`
	Before  int64   `json:"sizeBytesBefore"`
	After   int64   `json:"sizeBytesAfter"`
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
	before := st.store.Size(id)
	turns, err := spin("pruning", func() (int, error) {
		return st.Prune(ctx, id, host.PruneOptions{KeepTurns: int(c.KeepTurns), DryRun: c.DryRun})
	})
	if err != nil {
		return err
	}
	result := pruneResult{id, turns, before, st.store.Size(id), c.DryRun}
	if c.DryRun {
		return a.report(c.JSON, result, "would prune %d turns of %s", turns, id)
	}
	if result.After > before {
		a.notef("the session grew, since its model context is kept: compact it before pruning")
	}
	return a.report(c.JSON, result, "pruned %d turns of %s: %s is now %s", turns, id, humanize.IBytes(uint64(before)), humanize.IBytes(uint64(result.After)))
}
