package search

import (
	"context"
	"iter"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/projections"
)

// rows yields the catalog's rows of the sessions that may match, in the catalog's order.
func (f *finder) rows(ctx context.Context) iter.Seq2[eventlog.Listing, error] {
	return f.rowsAfter(ctx, f.query.Rows.After)
}

// rowsAfter is rows from another place in the catalog.
func (f *finder) rowsAfter(ctx context.Context, after eventlog.Position) iter.Seq2[eventlog.Listing, error] {
	return func(yield func(eventlog.Listing, error) bool) {
		query := f.query.Rows
		query.After = after
		crashed, err := f.rowsThatACrashMayMark(ctx, query)
		if err != nil {
			yield(eventlog.Listing{}, err)
			return
		}
		yieldIfRecent := func(row eventlog.Listing) bool { return !f.query.TooOld(row.Updated) && yield(row, nil) }
		for row, err := range f.Source.Catalog().Find(ctx, query, f.describe) {
			if err != nil {
				yield(row, err)
				return
			}
			for ; len(crashed) > 0 && crashed[0].Position().Compare(row.Position()) <= 0; crashed = crashed[1:] {
				if crashed[0].Session != row.Session && !yieldIfRecent(crashed[0]) {
					return
				}
			}
			if !yieldIfRecent(row) {
				return
			}
		}
		for _, row := range crashed {
			if !yieldIfRecent(row) {
				return
			}
		}
	}
}

// marksOfACrash are those that a session can gain when its host dies. The catalog learns of that only at the next load.
const marksOfACrash = eventlog.MarkFailed | eventlog.MarkUnknown

// rowsThatACrashMayMark returns the rows that have work and no host, if the query asks for one of marksOfACrash.
func (f *finder) rowsThatACrashMayMark(ctx context.Context, query eventlog.Query) (rows []eventlog.Listing, err error) {
	if query.Marks&marksOfACrash == 0 {
		return nil, nil
	}
	query.Marks &^= marksOfACrash
	query.DueBy, query.Unleased = f.query.Now, true
	for row, err := range f.Source.Catalog().Find(ctx, query, f.describe) {
		if err != nil || f.query.TooOld(row.Updated) {
			return rows, err
		}
		rows = append(rows, row)
	}
	return rows, nil
}

// CountRows returns how many of the catalog's rows match the query's Rows.
func (s Sessions) CountRows(ctx context.Context, query Query) (int, error) {
	return s.Source.Catalog().Count(ctx, query.Rows, s.newFinder(query).describe)
}

// Count returns how many sessions Find would return with no limit, for a query that asks for no more than rows and phases tell.
// It reads a log only if a crash may have made its row wrong, and may stop once it has counted the query's Limit.
func (s Sessions) Count(ctx context.Context, query Query) (count int, err error) {
	f := s.newFinder(query)
	var doubtful []candidate
	countDoubtful := func() error {
		err := f.addMatches(ctx, doubtful)
		count += len(f.page.Sessions)
		f.page, doubtful = Page{}, doubtful[:0]
		return err
	}
	for row, err := range f.rows(ctx) {
		if err != nil {
			return 0, err
		}
		if query.Limit > 0 && count >= query.Limit {
			break
		}
		if f.isDoubtful(&row) {
			doubtful = append(doubtful, candidate{row: row})
		} else {
			count++
		}
		if len(doubtful) == maxBatch {
			if err := countDoubtful(); err != nil {
				return 0, err
			}
		}
	}
	err = countDoubtful()
	return count, err
}

// isDoubtful reports whether only its log can tell that a row's session matches.
func (f *finder) isDoubtful(row *eventlog.Listing) bool {
	if f.query.Rows.Unleased {
		// A pool's turn outlives a crash, and so stays stranded. Another may have failed with its host.
		return row.Pool == eventlog.Digest{} || !projections.IsOverdue(row.Due, row.Updated, f.query.Now)
	}
	return row.Due != 0 && row.Due <= f.query.Now
}
