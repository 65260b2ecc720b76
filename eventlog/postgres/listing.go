package postgres

import (
	"strings"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/event"
)

// Each of these selects the fields of [listingColumns], in order.
const (
	listingColumnNames = `updated, parent, pool, labels::text, unfinished, waiting, name, due, marks`
	// outdatedColumnNames works in schema 1 too.
	outdatedColumnNames = `updated, parent, pool, labels::text, unfinished, waiting, NULL::uuid, NULL::bigint, NULL::integer`
)

// listingColumns is an [eventlog.Listing] as the table logs holds it. Digests are stored as
// UUIDs, which have their size. What is absent is null, which keeps it out of the indexes.
type listingColumns struct {
	updated      pgtype.Int8 // null if no writer has given a row
	parent, pool pgtype.UUID
	labels       pgtype.Text // the literal of an array, since a batch cannot carry an array of arrays
	unfinished   bool
	waiting      pgtype.Int8
	name         pgtype.UUID
	due          pgtype.Int8
	marks        pgtype.Int4
}

func columnsOf(listing *eventlog.Listing) listingColumns {
	return listingColumns{
		updated:    pgtype.Int8{Int64: int64(listing.Updated), Valid: true},
		parent:     nullableUUID(listing.Parent),
		pool:       nullableUUID(listing.Pool),
		labels:     labelsLiteral(listing.Labels),
		unfinished: listing.Unfinished,
		waiting:    nullableTime(listing.Waiting),
		name:       nullableUUID(listing.Name),
		due:        nullableTime(listing.Due),
		marks:      pgtype.Int4{Int32: int32(listing.Marks), Valid: true},
	}
}

// isOutdated reports whether the row lacks its name, its due time and its marks, as those of schema 1 do.
func (c *listingColumns) isOutdated() bool { return !c.marks.Valid }

// indexed returns the columns as the indexes hold them, which is with updated in whole seconds.
func (c *listingColumns) indexed() listingColumns {
	indexed := *c
	indexed.updated.Int64 /= 1000
	return indexed
}

// values returns the columns as the arguments of a statement.
func (c *listingColumns) values() []any {
	return []any{c.updated, c.parent, c.pool, c.labels, c.unfinished, c.waiting, c.name, c.due, c.marks}
}

// targets returns where to scan the columns.
func (c *listingColumns) targets() []any {
	return []any{&c.updated, &c.parent, &c.pool, &c.labels, &c.unfinished, &c.waiting, &c.name, &c.due, &c.marks}
}

func (c *listingColumns) listing(session event.ID) (eventlog.Listing, error) {
	listing := eventlog.Listing{
		Session: session, Parent: c.parent.Bytes, Updated: event.Time(c.updated.Int64), Pool: c.pool.Bytes,
		Unfinished: c.unfinished, Waiting: event.Time(c.waiting.Int64),
		Name: c.name.Bytes, Due: event.Time(c.due.Int64), Marks: eventlog.Marks(c.marks.Int32),
	}
	if !c.labels.Valid {
		return listing, nil
	}
	for text := range strings.SplitSeq(strings.Trim(c.labels.String, "{}"), ",") {
		label, err := uuid.Parse(text)
		if err != nil {
			return listing, err
		}
		listing.Labels = append(listing.Labels, eventlog.Digest(label))
	}
	return listing, nil
}

func labelsLiteral(labels []eventlog.Digest) pgtype.Text {
	if len(labels) == 0 {
		return pgtype.Text{}
	}
	texts := arrayOf(labels, func(label eventlog.Digest) string { return uuid.UUID(label).String() })
	return pgtype.Text{String: "{" + strings.Join(texts, ",") + "}", Valid: true}
}

// nullableUUID returns null for the zero id.
func nullableUUID(id [16]byte) pgtype.UUID { return pgtype.UUID{Bytes: id, Valid: id != [16]byte{}} }

// uuidArray returns ids as the argument of a statement.
func uuidArray(ids []uuid.UUID) pgtype.FlatArray[pgtype.UUID] {
	return arrayOf(ids, func(id uuid.UUID) pgtype.UUID { return pgtype.UUID{Bytes: id, Valid: true} })
}

// nullableTime returns null for the zero time.
func nullableTime(t event.Time) pgtype.Int8 { return pgtype.Int8{Int64: int64(t), Valid: t != 0} }
