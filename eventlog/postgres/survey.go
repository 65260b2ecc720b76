package postgres

import (
	"context"
	"encoding/binary"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/event"
)

// Survey implements [eventlog.Surveyor].
func (s *Store) Survey(ctx context.Context, sessions []event.ID) ([]eventlog.Standing, error) {
	type surveyedRow struct {
		session, log, owner pgtype.UUID
		head                int64
	}
	scan := func(row pgx.CollectableRow) (r surveyedRow, err error) {
		err = row.Scan(&r.session, &r.log, &r.head, &r.owner)
		return r, err
	}
	rows, err := queryIfCreated(ctx, s, "survey sessions", scan, `
		SELECT l.session, l.id, l.head, h.id FROM refold.logs l LEFT JOIN refold.live_hosts h ON h.id = l.owner
		WHERE l.session = ANY($1)`, uuidArray(sessions))
	if err != nil {
		return nil, err
	}
	found := make(map[event.ID]eventlog.Standing, len(rows))
	for _, row := range rows {
		// The end of a log's id is random and never zero, which tells it from another log of the same session.
		standing := eventlog.Standing{Version: binary.BigEndian.Uint64(row.log.Bytes[8:]) + uint64(row.head)}
		if row.owner.Valid {
			standing.Writer = uuid.UUID(row.owner.Bytes).String()
		}
		found[row.session.Bytes] = standing
	}
	return arrayOf(sessions, func(session event.ID) eventlog.Standing { return found[session] }), nil
}
