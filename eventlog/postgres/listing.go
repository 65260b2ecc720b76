package postgres

import (
	"strings"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/event"
)

// listingColumnNames selects the fields of [listingColumns], in order.
const listingColumnNames = `updated, parent, pool, labels::text, unfinished, runnable, waiting`

// listingColumns is an [eventlog.Listing] as the table logs holds it. Digests are stored as
// UUIDs, which have their size. What is absent is null, which keeps it out of the indexes.
type listingColumns struct {
	updated              pgtype.Int8
	parent, pool         pgtype.UUID
	labels               pgtype.Text // the literal of an array, since a batch cannot carry an array of arrays
	unfinished, runnable bool
	waiting              pgtype.Int8
}

func columnsOf(listing *eventlog.Listing) listingColumns {
	return listingColumns{
		updated:    pgtype.Int8{Int64: int64(listing.Updated), Valid: true},
		parent:     nullableUUID(listing.Parent),
		pool:       nullableUUID(listing.Pool),
		labels:     labelsLiteral(listing.Labels),
		unfinished: listing.Unfinished,
		runnable:   listing.Runnable,
		waiting:    pgtype.Int8{Int64: int64(listing.Waiting), Valid: listing.Waiting != 0},
	}
}

// indexed returns the columns as the indexes hold them, which is with updated in whole seconds.
func (c *listingColumns) indexed() listingColumns {
	indexed := *c
	indexed.updated.Int64 /= 1000
	return indexed
}

// targets returns where to scan the columns that listingColumnNames selects.
func (c *listingColumns) targets() []any {
	return []any{&c.updated, &c.parent, &c.pool, &c.labels, &c.unfinished, &c.runnable, &c.waiting}
}

func (c *listingColumns) listing(session event.ID) (eventlog.Listing, error) {
	listing := eventlog.Listing{
		Session: session, Parent: c.parent.Bytes, Updated: event.Time(c.updated.Int64), Pool: c.pool.Bytes,
		Unfinished: c.unfinished, Runnable: c.runnable, Waiting: event.Time(c.waiting.Int64),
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
