package postgres

import (
	"context"
	"errors"
	"iter"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/event"
)

// Find implements [eventlog.Catalog]. A row is written by the statement that stores its commit, so
// describe is needed only if no writer ever gave a row, or if a host of schema 1 gave the last one.
func (s *Store) Find(ctx context.Context, query eventlog.Query, describe eventlog.Describer) iter.Seq2[eventlog.Listing, error] {
	return func(yield func(eventlog.Listing, error) bool) {
		search, err := s.newSearch(ctx, query, describe)
		if err == nil {
			err = search.run(ctx, (*selection).page, func(listing eventlog.Listing) bool { return yield(listing, nil) })
		}
		if err != nil {
			yield(eventlog.Listing{}, err)
		}
	}
}

// Count implements [eventlog.Catalog].
func (s *Store) Count(ctx context.Context, query eventlog.Query, describe eventlog.Describer) (int, error) {
	query.After = eventlog.Position{}
	search, err := s.newSearch(ctx, query, describe)
	if err != nil {
		return 0, err
	}
	count := 0
	if search.schemaVersion > 1 {
		if count, err = search.countRows(ctx, (*selection).currentRows); err != nil {
			return 0, err
		}
	}
	if search.schemaVersion == 0 || query.Name != (eventlog.Digest{}) || query.DueBy != 0 || query.Marks != 0 {
		err = search.run(ctx, (*selection).outdatedPage, func(eventlog.Listing) bool {
			count++
			return true
		})
		return count, err
	}
	// Outdated rows have all that this query asks about, so no log need be read.
	outdated, err := search.countRows(ctx, (*selection).outdatedRows)
	return count + outdated + len(search.unlisted), err
}

// search is one query of the catalog.
type search struct {
	store         *Store
	schemaVersion int
	query         eventlog.Query
	describe      eventlog.Describer
	unlisted      []eventlog.Listing // the matching sessions that have no stored row, in order
}

// catalogRow is a row as it is stored.
type catalogRow struct {
	eventlog.Listing
	isOutdated bool
}

func scanCatalogRow(row pgx.CollectableRow) (catalogRow, error) {
	var session event.ID
	var columns listingColumns
	if err := row.Scan(append([]any{&session}, columns.targets()...)...); err != nil {
		return catalogRow{}, err
	}
	listing, err := columns.listing(session)
	return catalogRow{listing, columns.isOutdated()}, err
}

func (s *Store) newSearch(ctx context.Context, query eventlog.Query, describe eventlog.Describer) (*search, error) {
	version, err := s.readableVersion(ctx)
	if err != nil {
		return nil, err
	}
	found := &search{store: s, schemaVersion: version, query: query, describe: describe}
	if version == 0 {
		return found, nil
	}
	return found, found.describeUnlisted(ctx)
}

func (s *search) describeUnlisted(ctx context.Context) error {
	sessions, err := queryAll(ctx, s.store.reads, "find sessions", pgx.RowTo[event.ID],
		`SELECT session FROM refold.logs l WHERE updated_second IS NULL AND session IS NOT NULL AND (NOT $1 OR `+isUnleased+`)`, s.query.Unleased)
	if err != nil {
		return err
	}
	for _, session := range sessions {
		listing, matches := s.describeAndMatch(ctx, eventlog.Listing{Session: session})
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if matches && listing.Position().Follows(s.query.After) {
			s.unlisted = append(s.unlisted, listing)
		}
	}
	slices.SortFunc(s.unlisted, func(a, b eventlog.Listing) int { return a.Position().Compare(b.Position()) })
	return nil
}

// describeAndMatch returns a session's row from its log, or known if that cannot be read, and whether it matches.
func (s *search) describeAndMatch(ctx context.Context, known eventlog.Listing) (eventlog.Listing, bool) {
	listing, err := s.describe(ctx, known.Session)
	if _, deleted := errors.AsType[*eventlog.NotFoundError](err); deleted {
		return known, false
	}
	if err != nil {
		listing = known
	}
	return listing, s.query.Matches(&listing)
}

// run yields the matching rows of the pages, with the unlisted sessions in their places.
func (s *search) run(ctx context.Context, page func(*selection, int) string, yield func(eventlog.Listing) bool) error {
	for row, err := range s.storedRows(ctx, page) {
		if err != nil {
			return err
		}
		for len(s.unlisted) > 0 && row.Position().Follows(s.unlisted[0].Position()) {
			if !yield(s.unlisted[0]) {
				return nil
			}
			s.unlisted = s.unlisted[1:]
		}
		listing, matches := row.Listing, true
		if row.isOutdated {
			listing, matches = s.describeAndMatch(ctx, row.Listing)
			listing.Updated = row.Updated // The log may have grown since, and the row keeps its place.
		}
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if matches && !yield(listing) {
			return nil
		}
	}
	slices.Values(s.unlisted)(yield)
	return nil
}

// storedRows yields the rows of ever larger pages.
func (s *search) storedRows(ctx context.Context, page func(*selection, int) string) iter.Seq2[catalogRow, error] {
	return func(yield func(catalogRow, error) bool) {
		if s.schemaVersion == 0 {
			return
		}
		query := s.query
		for size := firstPageRows; ; size = min(4*size, maxPageRows) {
			selected := &selection{query: query, schemaVersion: s.schemaVersion}
			sql := page(selected, size)
			rows, err := queryAll(ctx, s.store.reads, "find sessions", scanCatalogRow, sql, selected.args...)
			if err != nil {
				yield(catalogRow{}, err)
				return
			}
			for _, row := range rows {
				if !yield(row, nil) {
					return
				}
			}
			if len(rows) < size {
				return
			}
			query.After = rows[size-1].Position()
		}
	}
}

func (s *search) countRows(ctx context.Context, rows func(*selection) string) (int, error) {
	selected := &selection{query: s.query, schemaVersion: s.schemaVersion}
	sql := "SELECT count(*) FROM " + rows(selected)
	return queryValue[int](ctx, s.store.reads, "count sessions", sql, selected.args...)
}
