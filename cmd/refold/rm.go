package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/refold/refold/host"
)

type rmCmd struct {
	Sessions  []string       `arg:"" optional:"" name:"session" help:"Ids, unique prefixes or suffixes of them, or names."`
	Label     labelValues    `placeholder:"KEY=VALUE" help:"Delete the sessions with this label. Repeat it to require several."`
	OlderThan *durationValue `placeholder:"AGE" help:"Delete the sessions that have not been updated for this long, such as 30d."`
	Force     bool           `help:"With --older-than, also delete sessions that are unfinished or have an unknown outcome."`
	destructiveFlags
}

func (*rmCmd) Help() string {
	return "A session's children are deleted with it, and its forks are not. A session that a host has loaded is kept, " +
		"and the exit code is then 4.\n\nExamples:\n\n\trefold rm --older-than 30d --dry-run\n\trefold rm --label customer=1042"
}

type rmRow struct {
	Session host.ID `json:"sessionId"`
	DryRun  bool    `json:"dryRun"`
}

// rmPlan is what one rm will do.
type rmPlan struct {
	trees    [][]host.ID // each a chosen session, after the descendants that go with it
	count    int         // of the sessions in all trees
	kept     int         // chosen sessions that retention keeps
	failures []error     // why other chosen sessions are kept
}

func (c *rmCmd) Run(ctx context.Context, a *app) error {
	hasFilter := c.OlderThan != nil || len(c.Label.labels) > 0
	if hasFilter == (len(c.Sessions) > 0) {
		return usageError("name the sessions to delete, or choose them with --label or --older-than, and not both")
	}
	st, err := a.existingStoreHost(ctx)
	if err != nil {
		return err
	}
	plan, err := c.plan(ctx, a, st)
	if err != nil {
		return err
	}
	if plan.count == 0 && plan.kept == 0 && len(plan.failures) == 0 {
		a.notef("%s", c.nothingToDelete())
	}
	if plan.count > 0 {
		if err := c.confirm(ctx, a, plan.question()); err != nil {
			return err
		}
	}

	var removed []host.ID
	bar := newProgressBar(int64(plan.count), "deleting")
	for _, tree := range plan.trees {
		if err := c.remove(ctx, st, tree); err != nil {
			plan.failures = append(plan.failures, err)
		} else {
			removed = append(removed, tree...)
		}
		_ = bar.Add(len(tree))
		if ctx.Err() != nil {
			break
		}
	}
	verb := "deleted"
	if c.DryRun {
		verb = "would delete"
	}
	for _, id := range removed {
		if err := a.report(c.JSON, rmRow{id, c.DryRun}, "%s %s", verb, id); err != nil {
			plan.failures = append(plan.failures, err)
		}
	}
	// Closing lets a host that has deleted something mend the store's catalog.
	return errors.Join(errors.Join(plan.failures...), st.Close(ctx))
}

func (c *rmCmd) nothingToDelete() string {
	if len(c.Label.labels) == 0 {
		return "no session is that old"
	}
	return "no session matches"
}

func (p *rmPlan) question() string {
	switch {
	case p.count == 1:
		return fmt.Sprintf("Delete session %s?", p.trees[0][0])
	case p.count > len(p.trees):
		return fmt.Sprintf("Delete %d sessions, of which %d are children?", p.count, p.count-len(p.trees))
	}
	return fmt.Sprintf("Delete %d sessions?", p.count)
}

// plan resolves every name and finds every child before anything is deleted.
func (c *rmCmd) plan(ctx context.Context, a *app, st storeHost) (plan rmPlan, err error) {
	var chosen []host.ID
	if len(c.Sessions) > 0 {
		chosen, err = findSessions(ctx, st.Host, c.Sessions)
	} else {
		chosen, plan.failures, err = c.chooseByFilter(ctx, a, st)
	}
	if err != nil {
		return plan, err
	}
	trees := map[host.ID][]host.ID{}
	refusals := map[host.ID]error{}
	isDescendant := map[host.ID]bool{}
	for _, id := range chosen {
		tree, err := st.Deletable(ctx, id)
		if err == nil {
			err = c.checkRetention(ctx, st, tree)
		}
		if ctx.Err() != nil {
			return plan, ctx.Err()
		}
		if _, isKept := errors.AsType[*keptError](err); isKept {
			a.notef("%v", err)
			plan.kept++
			continue
		}
		if err != nil {
			refusals[id] = err
			continue
		}
		trees[id] = tree
		for _, descendant := range tree[:len(tree)-1] {
			isDescendant[descendant] = true
		}
	}
	for _, id := range chosen {
		switch {
		case isDescendant[id]:
		case refusals[id] != nil:
			plan.failures = append(plan.failures, refusals[id])
		case trees[id] != nil:
			plan.trees = append(plan.trees, trees[id])
			plan.count += len(trees[id])
		}
		// A session that is named twice counts once.
		delete(trees, id)
		delete(refusals, id)
	}
	return plan, nil
}

// chooseByFilter returns the sessions that the flags choose, and a failure for each that may have the labels and cannot be read.
func (c *rmCmd) chooseByFilter(ctx context.Context, a *app, st storeHost) (ids []host.ID, failures []error, err error) {
	query := host.Query{Labels: c.Label.labels}
	if c.OlderThan != nil {
		query.UpdatedBefore = c.OlderThan.ago()
	}
	page, err := st.Find(ctx, query)
	for _, s := range page.Sessions {
		ids = append(ids, s.Session)
	}
	for _, unreadable := range page.Unreadable {
		switch {
		case c.OlderThan != nil:
			a.notef("session %s is unreadable, so its age is unknown and it is kept", unreadable.Session)
		case unreadable.Selected:
			ids = append(ids, unreadable.Session)
		default:
			failures = append(failures, fmt.Errorf("session %s is unreadable, so its labels are unknown and it is kept: repair it, or delete it by id", unreadable.Session))
		}
	}
	return ids, failures, err
}

func (c *rmCmd) remove(ctx context.Context, st storeHost, tree []host.ID) error {
	if c.DryRun {
		return nil
	}
	// A session may have been used while the question was waiting for an answer.
	if err := c.checkRetention(ctx, st, tree); err != nil {
		return err
	}
	return st.Delete(ctx, tree[len(tree)-1])
}
