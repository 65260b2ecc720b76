package postgres

import (
	"context"
	_ "embed" // for the migrations
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5/pgconn"
)

//go:embed migrations/001_sessions.sql
var createTables string

// migrations holds the steps that make the schema, whose version is the number of steps applied.
// A released step never changes.
var migrations = []string{createTables}

// migrationTemplate applies one step, unless another host has. It is sent as one message and runs
// as one transaction, so its lock works behind a pooler and cannot outlive a host that stops.
const migrationTemplate = `
SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
SELECT pg_advisory_xact_lock(hashtext('refold.schema_version'));
DO $step$ BEGIN
	IF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = '%[1]s') THEN
		CREATE SCHEMA "%[1]s";
	END IF;
	CREATE TABLE IF NOT EXISTS refold.schema_version (version integer PRIMARY KEY);
	INSERT INTO refold.schema_version VALUES (%[2]d) ON CONFLICT DO NOTHING;
	IF FOUND THEN
		EXECUTE $migration$%[3]s$migration$;
	END IF;
END $step$`

// schemaExists reports whether the store's tables are there to be read. It does not create
// them, so that reading changes nothing and works on a standby.
func (s *Store) schemaExists(ctx context.Context) (bool, error) {
	if s.schemaIsCurrent.Load() {
		return true, nil
	}
	version, err := s.schemaVersion(ctx)
	if err != nil || version == 0 {
		return false, err
	}
	return true, s.migrateFrom(ctx, version)
}

// migrate creates the schema or brings it up to date.
func (s *Store) migrate(ctx context.Context) error {
	version, err := s.schemaVersion(ctx)
	if err != nil {
		return err
	}
	return s.migrateFrom(ctx, version)
}

func (s *Store) migrateFrom(ctx context.Context, version int) error {
	for ; version < len(migrations); version++ {
		script := fmt.Sprintf(migrationTemplate, s.db.schema, version+1, migrations[version])
		err := s.db.do(ctx, "create the schema", func(ctx context.Context, c conn) error { return c.runScript(ctx, script) })
		if err != nil {
			return err
		}
	}
	s.schemaIsCurrent.Store(true)
	return nil
}

// schemaVersion returns 0 if there is no schema, and refuses one that is newer than this release.
func (s *Store) schemaVersion(ctx context.Context) (version int, err error) {
	const op = "read the schema's version"
	err = s.db.do(ctx, op, func(ctx context.Context, c conn) error {
		return c.queryRow(ctx, `SELECT coalesce(max(version), 0) FROM refold.schema_version`).Scan(&version)
	})
	if refusal, ok := errors.AsType[*pgconn.PgError](err); ok && refusal.Code == codeUndefinedTable {
		return 0, nil
	}
	if version > len(migrations) {
		cause := fmt.Errorf("schema %s is at version %d, and this release knows versions up to %d", s.db.schema, version, len(migrations))
		return 0, &DatabaseError{Problem: NewerSchema, Op: op, Err: cause}
	}
	return version, err
}
