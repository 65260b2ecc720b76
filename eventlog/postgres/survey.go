package postgres

import (
	"context"
	"encoding/binary"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/event"
)

// Survey implements [eventlog.Surveyor].
func (s *Store) Survey(ctx context.Context, sessions []event.ID) ([]eventlog.Standing, error) {
	standings := make([]eventlog.Standing, len(sessions))
	exists, err := s.Exists(ctx)
	if err != nil || !exists {
		return standings, err
	}
	// Thousands of sessions are surveyed again and again, so each row goes straight to its place.
	return standings, s.reads.do(ctx, "survey sessions", func(ctx context.Context, c conn) error {
		clear(standings)
		rows, err := c.query(ctx, `
			SELECT asked.n - 1, l.id, l.head, h.id::text
			FROM unnest($1::uuid[]) WITH ORDINALITY AS asked (session, n)
			JOIN refold.logs l USING (session) LEFT JOIN refold.live_hosts h ON h.id = l.owner`, uuidArray(sessions))
		if err != nil {
			return err
		}
		var i, head int64
		var log pgtype.UUID
		var writer pgtype.Text
		_, err = pgx.ForEachRow(rows, []any{&i, &log, &head, &writer}, func() error {
			// The end of a log's id is random and never zero, which tells it from another log of the same session.
			standings[i] = eventlog.Standing{Version: binary.BigEndian.Uint64(log.Bytes[8:]) + uint64(head), Writer: writer.String}
			return nil
		})
		return err
	})
}
