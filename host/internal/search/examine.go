package search

import (
	"context"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host/stored"
	"github.com/refold/refold/projections"
)

// candidate is a session whose catalog row matches, and what has been learned of it.
type candidate struct {
	row     eventlog.Listing
	log     eventlog.Reader // if it was read with its batch
	view    *stored.View    // if its state had to be folded
	summary projections.Summary
	actual  *eventlog.Listing // the row that agrees with summary

	ruledOut bool
	err      error
}

// examine rules out the candidates that do not match, and gives each of the others its summary or an error. The
// cheaper tests come first. Unless it looks for text, it asks the store a number of questions that does not grow with the batch.
func (f *finder) examine(ctx context.Context, batch []candidate) error {
	for i := range batch {
		batch[i].view = f.takeDescribed(batch[i].row.Session)
	}
	// Most logs lack the text, so their summaries are read first only if those can rule them out.
	if f.text != nil && f.title == nil && !f.query.MatchIsSelective {
		forEachLeft(ctx, batch, func(c *candidate) { c.ruledOut = f.logLacks(ctx, c.row.Session, f.text) })
	}
	if err := f.readLogs(ctx, batch); err != nil {
		return err
	}
	forEachLeft(ctx, batch, func(c *candidate) { c.err = f.summarize(ctx, c) })
	var folded []*stored.View
	for i := range batch {
		if view := batch[i].view; view != nil {
			folded = append(folded, view)
		}
	}
	if err := f.Source.SettleCrashes(ctx, folded...); err != nil {
		return err
	}
	forEachLeft(ctx, batch, func(c *candidate) {
		var matches bool
		matches, c.err = f.matches(ctx, c)
		c.ruledOut = !matches
	})
	return ctx.Err()
}

// forEachLeft calls do, in parallel, for each candidate that may still match.
func forEachLeft(ctx context.Context, batch []candidate, do func(*candidate)) {
	_ = stored.InParallel(len(batch), func(i int) error {
		if c := &batch[i]; !c.ruledOut && c.err == nil && ctx.Err() == nil {
			do(c)
		}
		return nil
	})
}

// readLogs reads together the logs of the candidates that need it. One that is at rest needs only its header's cache.
func (f *finder) readLogs(ctx context.Context, batch []candidate) error {
	for _, cache := range []eventlog.CacheKind{eventlog.SummaryCache, eventlog.StateCache} {
		var ids []event.ID
		var readFor []*candidate
		for i := range batch {
			c := &batch[i]
			if !c.ruledOut && c.view == nil && stored.IsAtRest(&c.row) == (cache == eventlog.SummaryCache) {
				ids, readFor = append(ids, c.row.Session), append(readFor, c)
			}
		}
		logs, err := f.Source.ReadEach(ctx, ids, cache)
		if err != nil {
			return err
		}
		for i, log := range logs {
			readFor[i].log = log
		}
	}
	return nil
}

// summarize gives a candidate its summary, or the view to take that from.
func (f *finder) summarize(ctx context.Context, c *candidate) error {
	id := c.row.Session
	if summary, loaded := f.Loaded(id); loaded {
		c.summary, c.actual, c.view = summary, &c.row, nil
		return nil
	}
	if c.view != nil {
		return nil
	}
	log, err := f.Source.Reader(ctx, id, c.log)
	if err != nil {
		return err
	}
	var sufficed bool
	if c.summary, c.actual, sufficed = stored.RestingSummary(ctx, &c.row, log); !sufficed {
		c.view, err = f.Source.ReadFrom(ctx, id, log)
	}
	return err
}

func (f *finder) matches(ctx context.Context, c *candidate) (bool, error) {
	if c.view != nil {
		c.summary, c.actual = c.view.Summary, stored.ListingOf(c.view)
	}
	if !f.query.Rows.Matches(c.actual) || !f.query.Match(&c.summary) {
		return false, nil
	}
	if f.title != nil {
		if found, err := f.hasTitle(ctx, &c.summary, f.title); !found {
			return false, err
		}
	}
	if f.text != nil {
		return f.hasText(ctx, c.row.Session, f.text)
	}
	return true, nil
}
