package postgres

import (
	"context"
	_ "embed" // for the migrations
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5/pgconn"
)

var (
	//go:embed migrations/001_sessions.sql
	createTables string
	//go:embed migrations/002_waits.sql
	addWaits string
)

// migrations holds the steps that make the schema, whose version is the number of steps applied.
// A released step never changes.
var migrations = []string{createTables, addWaits}

// A migration is sent as one message and runs as one transaction, so its lock works behind a pooler and cannot
// outlive a host that stops. All statements queue behind one that waits for a table, as it would for
// pg_dump. So a step soon gives that wait up, and is tried again.
const (
	migrationStart = `
SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
SELECT pg_advisory_xact_lock(hashtext('refold.schema_version'));
SET LOCAL lock_timeout = '250ms';
DO $start$ BEGIN
	IF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = '%[1]s') THEN
		CREATE SCHEMA "%[1]s";
	END IF;
	CREATE TABLE IF NOT EXISTS refold.schema_version (version integer PRIMARY KEY);
END $start$;`

	// migrationStep applies one step, unless another host has.
	migrationStep = `
DO $step$ BEGIN
	INSERT INTO refold.schema_version VALUES (%d) ON CONFLICT DO NOTHING;
	IF FOUND THEN
		EXECUTE $migration$%s$migration$;
	END IF;
END $step$;`
)

var errNoSchema = errors.New("nothing was ever written to the store")

// Exists reports whether the store's schema has been made. A store that lacks it reads as an empty one.
func (s *Store) Exists(ctx context.Context) (bool, error) {
	version, err := s.readableVersion(ctx)
	return version > 0, err
}

// Migrate makes the schema or brings it up to date, also under [Options.KeepSchema]. Hosts of
// the release before keep the sessions that they hold, and stop once they hold none.
func (s *Store) Migrate(ctx context.Context) error {
	version, err := s.schemaVersion(ctx, s.writes)
	if err != nil {
		return err
	}
	return s.migrateFrom(ctx, version)
}

// readableVersion returns the schema's version, or 0 if there is none. It changes nothing, so reading works on a standby.
func (s *Store) readableVersion(ctx context.Context) (int, error) {
	if s.schemaIsCurrent.Load() {
		return len(migrations), nil
	}
	return s.schemaVersion(ctx, s.reads)
}

// prepareSchema readies the schema for a write, and makes it if there is none.
func (s *Store) prepareSchema(ctx context.Context) error {
	err := s.requireCurrentSchema(ctx)
	if errors.Is(err, errNoSchema) {
		return s.migrateFrom(ctx, 0)
	}
	return err
}

// requireCurrentSchema readies the schema for a write, or returns errNoSchema.
func (s *Store) requireCurrentSchema(ctx context.Context) error {
	if s.lifetime.Err() != nil {
		return ErrClosed
	}
	if s.schemaIsCurrent.Load() {
		return nil
	}
	version, err := s.schemaVersion(ctx, s.writes)
	switch {
	case err != nil:
		return err
	case version == 0:
		return errNoSchema
	case version < len(migrations) && s.opts.KeepSchema:
		cause := fmt.Errorf("schema %s is at version %d, and migrating it to version %d would stop the hosts that still use it",
			s.opts.Schema, version, len(migrations))
		return &DatabaseError{Problem: OlderSchema, Op: "write to the store", Err: cause}
	}
	return s.migrateFrom(ctx, version)
}

func (s *Store) migrateFrom(ctx context.Context, version int) error {
	if version < len(migrations) {
		script := fmt.Sprintf(migrationStart, s.opts.Schema)
		for ; version < len(migrations); version++ {
			script += fmt.Sprintf(migrationStep, version+1, migrations[version])
		}
		err := s.writes.do(ctx, "make or migrate the schema", func(ctx context.Context, c conn) error { return c.runScript(ctx, script) })
		if err != nil {
			return err
		}
	}
	s.schemaIsCurrent.Store(true)
	return nil
}

// schemaVersion returns 0 if there is no schema, and refuses one that is newer than this release.
func (s *Store) schemaVersion(ctx context.Context, db *database) (int, error) {
	const op = "read the schema's version"
	version, err := queryValue[int](ctx, db, op, `SELECT coalesce(max(version), 0) FROM refold.schema_version`)
	if refusal, ok := errors.AsType[*pgconn.PgError](err); ok && refusal.Code == codeUndefinedTable {
		err = nil
	}
	if err != nil {
		return 0, err
	}
	s.schemaIsCurrent.Store(version == len(migrations))
	if version > len(migrations) {
		cause := fmt.Errorf("schema %s is at version %d, and this release knows versions up to %d", s.opts.Schema, version, len(migrations))
		return 0, &DatabaseError{Problem: NewerSchema, Op: op, Err: cause}
	}
	return version, nil
}
