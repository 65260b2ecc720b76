package postgres

import (
	"context"
	"errors"

	"github.com/jackc/pgx/v5"

	"github.com/refold/refold/eventlog/event"
)

// Fence implements [eventlog.Fencer].
func (s *Store) Fence(ctx context.Context, session event.ID) error {
	return s.writeIfCreated(ctx, "fence the session", `SELECT refold.fence_session($1)`, session)
}

// Fenced implements [eventlog.Fencer].
func (s *Store) Fenced(ctx context.Context) ([]event.ID, error) {
	version, err := s.readableVersion(ctx)
	if err != nil || version < 2 {
		return nil, err
	}
	return queryAll(ctx, s.reads, "list fenced sessions", pgx.RowTo[event.ID], `SELECT DISTINCT session FROM refold.fenced_logs`)
}

// Purge implements [eventlog.Fencer].
func (s *Store) Purge(ctx context.Context, session event.ID) error {
	return s.writeIfCreated(ctx, "delete the session", `SELECT refold.purge_session($1)`, session)
}

// writeIfCreated runs a statement that needs no lease, unless nothing was ever written to the store.
func (s *Store) writeIfCreated(ctx context.Context, op, sql string, args ...any) error {
	err := s.requireCurrentSchema(ctx)
	if errors.Is(err, errNoSchema) {
		return nil
	}
	if err != nil {
		return err
	}
	return s.writes.exec(ctx, op, sql, args...)
}
