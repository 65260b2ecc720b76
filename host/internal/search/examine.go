package search

import (
	"cmp"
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
	if err := f.summarize(ctx, batch); err != nil {
		return err
	}
	var folded []*stored.View
	for i := range batch {
		if view := batch[i].view; view != nil {
			folded = append(folded, view)
		}
	}
	if err := f.Source.SettleCrashes(ctx, folded...); err != nil {
		return err
	}
	if err := f.Source.MarkStranded(ctx, f.query.Now, folded...); err != nil {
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

// summarize gives each candidate its summary, or the view to take that from. One that is at rest may need only its header's cache.
func (f *finder) summarize(ctx context.Context, batch []candidate) error {
	forEachLeft(ctx, batch, func(c *candidate) {
		if summary, loaded := f.Loaded(c.row.Session); loaded {
			c.summary, c.actual, c.view = summary, &c.row, nil
		}
	})
	isUnread := func(c *candidate) bool { return !c.ruledOut && c.err == nil && c.actual == nil && c.view == nil }
	isUnreadAtRest := func(c *candidate) bool { return isUnread(c) && stored.IsAtRest(&c.row) }
	err := f.readLogs(ctx, batch, isUnreadAtRest, eventlog.SummaryCache, func(c *candidate) {
		c.summary, c.actual, _ = stored.RestingSummary(ctx, &c.row, c.log)
	})
	if err != nil {
		return err
	}
	return f.readLogs(ctx, batch, isUnread, eventlog.StateCache, func(c *candidate) {
		c.view, c.err = f.Source.ReadFrom(ctx, c.row.Session, c.log)
	})
}

// readLogs reads together the logs of the candidates that need it, with one of their caches, and calls use for each in parallel.
func (f *finder) readLogs(ctx context.Context, batch []candidate, needs func(*candidate) bool, cache eventlog.CacheKind, use func(*candidate)) error {
	var ids []event.ID
	var readFor []*candidate
	for i := range batch {
		if c := &batch[i]; needs(c) {
			ids, readFor = append(ids, c.row.Session), append(readFor, c)
		}
	}
	logs, err := f.Source.ReadEach(ctx, ids, cache)
	if err != nil {
		return err
	}
	return stored.InParallel(len(readFor), func(i int) error {
		c := readFor[i]
		if c.log, c.err = f.Source.Reader(ctx, ids[i], cmp.Or(logs[i], c.log)); c.err == nil {
			use(c)
		}
		return ctx.Err()
	})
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
