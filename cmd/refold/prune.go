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
	destructiveFlags
}

func (*pruneCmd) Help() string {
	return "The session keeps its pins, mode and ledger, and the model keeps its context. So dropped turns stay on disk, " +
		"shown to nobody but the model, until the session is compacted and pruned again. " +
		"If a host has the session loaded, the exit code is 4.\n\n" +
		"Example:\n\n\trefold compact release-notes\n\trefold prune release-notes --keep-turns 20"
}

type pruneResult struct {
	Session host.ID `json:"sessionId"`
	Turns   int     `json:"prunedTurns"`
	Before  int64   `json:"sizeBytesBefore"`
	After   int64   `json:"sizeBytesAfter"`
	Context int64   `json:"keptForContextBytes"`
	Shared  int64   `json:"keptInSharedSegmentBytes"`
	DryRun  bool    `json:"dryRun"`
}

func (c *pruneCmd) Run(ctx context.Context, a *app) error {
	st, id, err := c.find(ctx, a)
	if err != nil {
		return err
	}
	if err := st.checkNotLoaded(ctx, id); err != nil {
		return err
	}
	if err := c.confirm(ctx, a, fmt.Sprintf("Drop all but the last %d turns of session %s?", c.KeepTurns, id)); err != nil {
		return err
	}
	before := st.store.Size(id)
	report, err := withSpinner("pruning", func() (host.PruneReport, error) {
		return st.Prune(ctx, id, host.PruneOptions{KeepTurns: int(c.KeepTurns), DryRun: c.DryRun})
	})
	if err != nil {
		return err
	}
	result := pruneResult{
		Session: id, Turns: report.Turns, DryRun: c.DryRun,
		Before: before, After: st.store.Size(id), Context: report.ContextBytes, Shared: report.SharedBytes,
	}
	if c.JSON {
		return a.printJSON(result)
	}
	if c.DryRun {
		a.printf("would prune %d turns of %s\n", result.Turns, id)
	} else {
		a.printf("pruned %d turns of %s: %s is now %s\n", result.Turns, id, humanize.IBytes(uint64(before)), humanize.IBytes(uint64(result.After)))
	}
	if result.Context > 0 {
		a.printf("%s of pruned turns is kept, because the model's context still needs it: run refold compact and prune again to free it\n",
			humanize.IBytes(uint64(result.Context)))
	}
	if result.Shared > 0 {
		a.printf("%s of pruned turns is kept, because it shares a segment with later events: a fork leaves it out\n", humanize.IBytes(uint64(result.Shared)))
	}
	return nil
}
