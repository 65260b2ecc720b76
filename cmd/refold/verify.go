package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/refold/refold/host"
)

type verifyCmd struct {
	Session *string `arg:"" optional:"" help:"Its id, a unique prefix or suffix of that, or its name. Default: every session."`
	JSON    bool    `help:"Print one JSON object a line."`
}

func (*verifyCmd) Help() string {
	return "It reads every frame, checks the sequence and the session's rules, and compares the caches with the log. " +
		"It changes nothing, and exits 1 if it finds damage.\n\nExample:\n\n\trefold verify"
}

type verifyRow struct {
	Session host.ID `json:"sessionId"`
	OK      bool    `json:"ok"`
	Events  int     `json:"events"`
	Error   string  `json:"error,omitzero"`
	Segment string  `json:"segment,omitzero"`
	Offset  *int64  `json:"offset,omitzero"`
}

func (c *verifyCmd) Run(ctx context.Context, a *app) error {
	st, err := a.existingStoreHost(ctx)
	if err != nil {
		return err
	}
	ids := make([]host.ID, 1)
	if c.Session != nil {
		ids[0], err = findSession(ctx, st.Host, *c.Session)
	} else {
		ids, err = st.store.List(ctx)
	}
	if err != nil {
		return err
	}
	rows := c.verify(ctx, st, ids)
	if ctx.Err() != nil {
		return ctx.Err()
	}
	failed := 0
	for _, row := range rows {
		verdict := fmt.Sprintf("ok, %d events", row.Events)
		if !row.OK {
			verdict = row.Error
			failed++
		}
		if err := a.report(c.JSON, row, "%s  %s", row.Session, verdict); err != nil {
			return err
		}
	}
	if failed > 0 {
		return fmt.Errorf("%d of %d sessions failed verification", failed, len(rows))
	}
	return nil
}

func (c *verifyCmd) verify(ctx context.Context, st storeHost, ids []host.ID) (rows []verifyRow) {
	total := int64(len(ids))
	if total == 1 {
		total = -1 // One session gets a spinner and no bar.
	}
	bar := newProgressBar(total, "verifying")
	defer func() { _ = bar.Finish() }()
	for _, id := range ids {
		events, err := st.Verify(ctx, id)
		if ctx.Err() != nil {
			break
		}
		if _, missing := errors.AsType[*host.NotFoundError](err); missing && c.Session == nil {
			continue // It was deleted after the store was listed.
		}
		row := verifyRow{Session: id, OK: err == nil, Events: events}
		if err != nil {
			row.Error = err.Error()
		}
		if corrupt, ok := errors.AsType[*host.CorruptError](err); ok {
			row.Segment = corrupt.Segment
			row.Offset = &corrupt.Offset
		}
		rows = append(rows, row)
		_ = bar.Add(1)
	}
	return rows
}
