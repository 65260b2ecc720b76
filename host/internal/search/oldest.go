package search

import (
	"context"
	"iter"
	"slices"

	"github.com/refold/refold/eventlog"
)

// A catalog reads from the newest row to the oldest. To go the other way, this file looks for a place that few rows follow.
const (
	fewestOldRows = 32  // that such a place must have after it, unless there are no more
	mostOldRows   = 160 // that are read from any one place
)

// rowsOldestFirst yields what rows does, in reverse.
func (f *finder) rowsOldestFirst(ctx context.Context) iter.Seq2[eventlog.Listing, error] {
	return func(yield func(eventlog.Listing, error) bool) {
		for newerThan := f.query.NewerThan; ; {
			batch, isAll, err := f.oldestRows(ctx, newerThan)
			if err != nil {
				yield(eventlog.Listing{}, err)
				return
			}
			for _, row := range slices.Backward(batch) {
				if !yield(row, nil) {
					return
				}
			}
			if isAll {
				return
			}
			if len(batch) > 0 {
				newerThan = batch[0].Position()
			}
		}
	}
}

// oldestRows returns the last rows that come before a place, or before the catalog's end if that is zero, and whether
// they are all that do. It strides back in time until it has gone too far, and then halves the distance.
func (f *finder) oldestRows(ctx context.Context, newerThan eventlog.Position) (rows []eventlog.Listing, isAll bool, err error) {
	rows, err = f.rowsBetween(ctx, f.query.Rows.After, newerThan)
	if err != nil || len(rows) < mostOldRows {
		return rows, true, err
	}
	tooOld, stride := newerThan.Updated, 1+rows[0].Updated-rows[len(rows)-1].Updated
	var tooNew eventlog.Position // enough rows follow it, and perhaps too many
	for {
		if len(rows) == mostOldRows {
			tooNew = rows[mostOldRows-fewestOldRows-1].Position()
			stride = min(4*stride, tooNew.Updated)
		}
		from := tooNew
		if distance := min(stride, (tooNew.Updated-tooOld)/2); distance > 0 {
			from = eventlog.Position{Updated: tooNew.Updated - distance}
		}
		rows, err = f.rowsBetween(ctx, from, newerThan)
		switch {
		case err != nil:
			return nil, false, err
		case len(rows) == mostOldRows:
		case len(rows) >= fewestOldRows, from == tooNew:
			return rows, false, nil
		default:
			tooOld = from.Updated
		}
	}
}

// rowsBetween returns the first mostOldRows of the rows between two places. The zero places are the catalog's ends.
func (f *finder) rowsBetween(ctx context.Context, newer, older eventlog.Position) (rows []eventlog.Listing, err error) {
	for row, err := range f.rowsAfter(ctx, newer) {
		if err != nil || older != (eventlog.Position{}) && !older.Follows(row.Position()) {
			return rows, err
		}
		if rows = append(rows, row); len(rows) == mostOldRows {
			break
		}
	}
	return rows, nil
}
