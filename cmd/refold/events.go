package main

import (
	"context"
	"time"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/host/archive"
)

const followInterval = 100 * time.Millisecond

type eventsCmd struct {
	sessionArg
	Follow bool `short:"f" help:"Keep printing events as they are written."`
	JSON   bool `help:"Print one JSON object a line."`
}

func (*eventsCmd) Help() string {
	return "These are all the facts in the log, intake pairs and audit facts included.\n\nExample:\n\n\trefold events --follow release-notes"
}

func (c *eventsCmd) Run(ctx context.Context, a *app) error {
	st, id, err := c.find(ctx, a)
	if err != nil {
		return err
	}
	view, err := st.Read(ctx, id)
	if err != nil {
		return err
	}
	next := view.Floor()
	if next > 1 {
		a.notef("the log is truncated: events before %d were pruned", next)
	}
	for ticks := time.Tick(followInterval); ; {
		log, err := st.store.Read(ctx, id)
		if err != nil {
			return err
		}
		if err := c.print(a, eventlog.Forward(ctx, id, log, next, log.Head())); err != nil || !c.Follow {
			return err
		}
		next = max(next, log.Head()+1)
		select {
		case <-ticks:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (c *eventsCmd) print(a *app, records eventlog.Records) error {
	encoder := archive.NewEncoder(a.out())
	for record, err := range records {
		switch {
		case err != nil:
		case c.JSON:
			err = encoder.Record(record)
		default:
			a.printf("%6d  %s  %-20s ", record.Seq, record.Time, record.Event.Kind())
			err = a.printJSON(record.Event)
		}
		if err != nil {
			return err
		}
	}
	return a.stdout.Flush()
}
