package postgres

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/event"
)

const isUnleased = `NOT EXISTS (SELECT FROM refold.live_hosts h WHERE h.id = l.owner)`

// Find implements [eventlog.Catalog]. A row is written by the statement that stores its
// commit, so it is never out of date. describe is needed only if no writer ever gave a row.
func (s *Store) Find(ctx context.Context, query eventlog.Query, describe eventlog.Describer) iter.Seq2[eventlog.Listing, error] {
	return func(yield func(eventlog.Listing, error) bool) {
		if err := s.find(ctx, query, describe, yield); err != nil {
			yield(eventlog.Listing{}, err)
		}
	}
}

func (s *Store) find(ctx context.Context, query eventlog.Query, describe eventlog.Describer, yield func(eventlog.Listing, error) bool) error {
	// Sessions that have no stored row are merged into the pages of those that have one.
	described, err := s.describeUnlisted(ctx, query, describe)
	if err != nil {
		return err
	}
	for pageSize := firstPageRows; ; pageSize = min(4*pageSize, maxPageRows) {
		sql, args := findStatement(query, pageSize)
		page, err := queryIfCreated(ctx, s, "find sessions", scanListing, sql, args...)
		if err != nil {
			return err
		}
		isLastPage := len(page) < pageSize
		describedInPage := len(described)
		if !isLastPage {
			last := page[pageSize-1]
			query.After = last.Position()
			describedInPage, _ = slices.BinarySearchFunc(described, last, newestFirst)
		}
		page = append(page, described[:describedInPage]...)
		described = described[describedInPage:]
		slices.SortFunc(page, newestFirst)
		for _, listing := range page {
			if !yield(listing, nil) {
				return nil
			}
		}
		if isLastPage {
			return nil
		}
	}
}

func scanListing(row pgx.CollectableRow) (eventlog.Listing, error) {
	var session event.ID
	var columns listingColumns
	if err := row.Scan(append([]any{&session}, columns.targets()...)...); err != nil {
		return eventlog.Listing{}, err
	}
	return columns.listing(session)
}

// findStatement names only the conditions that the query has, so that the planner can choose a partial index.
func findStatement(query eventlog.Query, pageSize int) (sql string, args []any) {
	parameter := func(value any) string {
		args = append(args, value)
		return fmt.Sprint("$", len(args))
	}
	conditions := []string{"updated_second IS NOT NULL"}
	if len(query.Labels) > 0 {
		conditions = append(conditions, "labels @> "+parameter(labelsLiteral(query.Labels).String)+"::uuid[]")
	}
	if query.Pool != (eventlog.Digest{}) {
		conditions = append(conditions, "pool = "+parameter(nullableUUID(query.Pool)))
	}
	if query.Parent != (event.ID{}) {
		conditions = append(conditions, "parent = "+parameter(query.Parent))
	}
	if query.Unfinished {
		conditions = append(conditions, "unfinished")
	}
	if query.Runnable {
		conditions = append(conditions, "runnable")
	}
	if query.Waiting {
		conditions = append(conditions, "waiting IS NOT NULL")
	}
	if query.Unleased {
		conditions = append(conditions, isUnleased)
	}
	if query.After != (eventlog.Position{}) {
		updated := parameter(int64(query.After.Updated))
		session := parameter(query.After.Session)
		conditions = append(conditions, fmt.Sprintf("updated_second <= %[1]s::bigint / 1000 AND (updated, session) < (%[1]s, %[2]s)", updated, session))
	}
	sql = fmt.Sprintf("SELECT session, %s FROM refold.logs l WHERE %s ORDER BY updated_second DESC, updated DESC, session DESC LIMIT %d",
		listingColumnNames, strings.Join(conditions, " AND "), pageSize)
	return sql, args
}

// describeUnlisted returns, in order, the matching rows of the sessions that have none stored.
func (s *Store) describeUnlisted(ctx context.Context, query eventlog.Query, describe eventlog.Describer) ([]eventlog.Listing, error) {
	sessions, err := queryIfCreated(ctx, s, "find sessions", pgx.RowTo[event.ID],
		`SELECT session FROM refold.logs l WHERE updated_second IS NULL AND session IS NOT NULL AND (NOT $1 OR `+isUnleased+`)`, query.Unleased)
	if err != nil {
		return nil, err
	}
	var listings []eventlog.Listing
	for _, session := range sessions {
		listing, err := describe(ctx, session)
		if _, deleted := errors.AsType[*eventlog.NotFoundError](err); deleted {
			continue
		}
		if ctx.Err() != nil {
			return nil, ctx.Err()
		}
		if err != nil {
			listing = eventlog.Listing{Session: session}
		}
		if query.Matches(&listing) && listing.Position().Follows(query.After) {
			listings = append(listings, listing)
		}
	}
	slices.SortFunc(listings, newestFirst)
	return listings, nil
}

func newestFirst(a, b eventlog.Listing) int {
	return a.Position().Compare(b.Position())
}
