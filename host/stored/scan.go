package stored

import (
	"context"
	"iter"
	"slices"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/event"
)

// scanningCatalog answers queries about a store that has no catalog, by describing every session.
type scanningCatalog struct{ store eventlog.Store }

func (c scanningCatalog) Find(ctx context.Context, query eventlog.Query, describe eventlog.Describer) iter.Seq2[eventlog.Listing, error] {
	return func(yield func(eventlog.Listing, error) bool) {
		rows, err := c.matchingRows(ctx, query, describe)
		if err != nil {
			yield(eventlog.Listing{}, err)
			return
		}
		for _, row := range rows {
			if !yield(*row, nil) {
				return
			}
		}
	}
}

func (c scanningCatalog) Count(ctx context.Context, query eventlog.Query, describe eventlog.Describer) (int, error) {
	query.After = eventlog.Position{}
	rows, err := c.matchingRows(ctx, query, describe)
	return len(rows), err
}

func (c scanningCatalog) matchingRows(ctx context.Context, query eventlog.Query, describe eventlog.Describer) ([]*eventlog.Listing, error) {
	ids, err := c.store.List(ctx)
	if err != nil {
		return nil, err
	}
	rows := make([]*eventlog.Listing, len(ids))
	err = InParallel(len(ids), func(i int) (err error) {
		rows[i], err = c.matchingRow(ctx, ids[i], query, describe)
		return err
	})
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	rows = slices.DeleteFunc(rows, func(row *eventlog.Listing) bool { return row == nil || !row.Position().Follows(query.After) })
	slices.SortFunc(rows, func(a, b *eventlog.Listing) int { return a.Position().Compare(b.Position()) })
	return rows, err
}

// matchingRow returns a session's row, or nil if it does not match.
func (c scanningCatalog) matchingRow(ctx context.Context, id event.ID, query eventlog.Query, describe eventlog.Describer) (*eventlog.Listing, error) {
	row, err := describe(ctx, id)
	if is[*eventlog.NotFoundError](err) {
		return nil, nil
	}
	if err != nil {
		row = eventlog.Listing{Session: id}
	}
	// An exhaustive query is told of a session that cannot be read, unless it asks for work, which that session cannot do.
	mayMatch := err != nil && query.Exhaustive && !query.Unfinished && query.DueBy == 0 && query.Marks == 0 && !query.Waiting
	if !mayMatch && !query.Matches(&row) {
		return nil, nil
	}
	if !query.Unleased {
		return &row, nil
	}
	leased, err := c.store.Leased(ctx, id)
	if leased || is[*eventlog.NotFoundError](err) {
		return nil, nil
	}
	return &row, err
}
