package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/refold/refold/host"
)

type rmCmd struct {
	Sessions  []string       `arg:"" optional:"" name:"session" help:"Ids, unique prefixes or suffixes of them, or names."`
	OlderThan *durationValue `placeholder:"AGE" help:"Delete the sessions that have not been updated for this long, such as 30d."`
	destructive
}

func (*rmCmd) Help() string {
	return "A session that a host has loaded is kept, and the exit code is then 4.\n\nExample:\n\n\trefold rm --older-than 30d --dry-run"
}

type rmRow struct {
	Session host.ID `json:"sessionId"`
	DryRun  bool    `json:"dryRun"`
}

func (c *rmCmd) Run(ctx context.Context, a *app) error {
	if (c.OlderThan == nil) == (len(c.Sessions) == 0) {
		return usageError("name the sessions to delete, or give --older-than, and not both")
	}
	st, err := a.stored(host.Config{})
	if err != nil {
		return err
	}
	ids, err := c.choose(ctx, a, st)
	if err != nil {
		return err
	}
	if len(ids) == 0 {
		a.notef("no session is that old")
		return nil
	}
	question := fmt.Sprintf("Delete %d sessions?", len(ids))
	if len(ids) == 1 {
		question = fmt.Sprintf("Delete session %s?", ids[0])
	}
	if err := c.confirm(ctx, a, question); err != nil {
		return err
	}

	var failures []error
	bar := progress(int64(len(ids)), "deleting")
	ids = slices.DeleteFunc(ids, func(id host.ID) bool {
		err := c.remove(ctx, st, id)
		failures = append(failures, err)
		_ = bar.Add(1)
		return err != nil
	})
	verb := "deleted"
	if c.DryRun {
		verb = "would delete"
	}
	for _, id := range ids {
		failures = append(failures, a.report(c.JSON, rmRow{id, c.DryRun}, "%s %s", verb, id))
	}
	return errors.Join(failures...)
}

func (c *rmCmd) remove(ctx context.Context, st stored, id host.ID) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if c.DryRun {
		return st.unleased(ctx, id)
	}
	// It may have been used while the question was waiting for an answer.
	if c.OlderThan != nil {
		if view, err := st.Read(ctx, id); err == nil && !c.old(view.Summary) {
			return fmt.Errorf("session %s was updated meanwhile, and is kept", id)
		}
	}
	return st.Delete(ctx, id)
}

func (c *rmCmd) old(s host.Summary) bool {
	return time.Since(s.Updated.Time()) > time.Duration(*c.OlderThan)
}

// choose resolves every name before anything is deleted.
func (c *rmCmd) choose(ctx context.Context, a *app, st stored) (ids []host.ID, err error) {
	for _, text := range c.Sessions {
		id, err := findSession(ctx, st.Host, text)
		if err != nil {
			return nil, err
		}
		if !slices.Contains(ids, id) {
			ids = append(ids, id)
		}
	}
	if c.OlderThan == nil {
		return ids, nil
	}
	sessions, err := st.List(ctx)
	for _, s := range sessions {
		if s.Err != nil {
			a.notef("session %s is unreadable, so its age is unknown and it is kept", s.Session)
		} else if c.old(s.Summary) {
			ids = append(ids, s.Session)
		}
	}
	return ids, err
}
