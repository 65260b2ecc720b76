package main

import (
	"context"
	"errors"
	"time"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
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
	for printedThrough := event.Seq(0); ; {
		view, err := st.Read(ctx, id)
		if err != nil {
			return err
		}
		from := max(printedThrough+1, view.Floor())
		if from > printedThrough+1 {
			a.notef("the log is truncated: events before %d were pruned", from)
		}
		printedThrough, err = c.printFrom(ctx, a, st, id, from)
		// Reading starts again only if a prune has overtaken it.
		truncated, isTruncated := errors.AsType[*eventlog.TruncatedError](err)
		if !isTruncated || truncated.Floor <= view.Floor() {
			return err
		}
	}
}

// printFrom prints the events from position from on, and returns the position before the first that it did not print.
func (c *eventsCmd) printFrom(ctx context.Context, a *app, st storeHost, id host.ID, from event.Seq) (event.Seq, error) {
	last := from - 1
	ticks := time.Tick(followInterval)
	for {
		log, err := st.store.Read(ctx, id)
		if err != nil {
			return last, err
		}
		for record, err := range eventlog.Forward(ctx, id, log, last+1, log.Head()) {
			if err == nil {
				err = c.print(a, record)
			}
			if err != nil {
				return last, err
			}
			last = record.Seq
		}
		if err := a.stdout.Flush(); err != nil || !c.Follow {
			return last, err
		}
		select {
		case <-ticks:
		case <-ctx.Done():
			return last, ctx.Err()
		}
	}
}

func (c *eventsCmd) print(a *app, record eventlog.Record) error {
	record.Event = event.WithoutOpaqueData(record.Event)
	if c.JSON {
		return archive.NewEncoder(a.safeStdout()).Record(record)
	}
	a.printf("%6d  %s  %-20s ", record.Seq, record.Time, record.Event.Kind())
	return a.printJSON(record.Event)
}
