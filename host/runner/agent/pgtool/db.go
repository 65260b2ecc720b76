package pgtool

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/refold/refold/host"
	"github.com/refold/refold/host/runner/agent"
)

// Pool begins transactions, as a *pgxpool.Pool does. It must be safe for concurrent use.
type Pool interface {
	BeginTx(ctx context.Context, options pgx.TxOptions) (pgx.Tx, error)
}

// Options are the settings of a [DB]. All are optional.
type Options struct {
	// Table holds a row for each call. Default: refold_tool_calls, in the first schema of the search path.
	Table pgx.Identifier
	// Tx are the options of a tool's transaction, such as its isolation level.
	Tx pgx.TxOptions
	// MaxIdle is how long a tool's transaction may go without a statement before the database
	// ends it. It bounds how long a paused host holds up its successor. Default: 30 seconds.
	MaxIdle time.Duration
}

// DB is a database in which tools have their effects. Any number of tools and hosts can share it.
type DB struct {
	pool  Pool
	opts  Options
	table string // quoted
}

const (
	// A row must outlive any host that could still run its call.
	createTable = `
CREATE TABLE %[1]s (
	key     uuid PRIMARY KEY,
	done    boolean NOT NULL,           -- a run has committed
	fenced  integer NOT NULL DEFAULT 0, -- no run up to this number may commit
	result  bytea,                      -- until the session's log has it
	written timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX ON %[1]s (written) WHERE result IS NOT NULL`

	// Each of these two waits for a transaction that holds the row, and then sees how that ended.
	claimRow = `
INSERT INTO %s AS c (key, done) VALUES ($1, true)
ON CONFLICT (key) DO UPDATE SET done = true, written = now() WHERE NOT c.done AND c.fenced < $2`
	fenceRow = `
INSERT INTO %s AS c (key, done, fenced) VALUES ($1, false, $2)
ON CONFLICT (key) DO UPDATE SET fenced = greatest(c.fenced, $2)
RETURNING done, result`

	// An old result is one whose host stopped between logging and removing it, or was down for all that time.
	forgetResults = `
UPDATE %[1]s SET result = NULL WHERE key = $1 OR key = ANY (ARRAY (
	SELECT key FROM %[1]s WHERE result IS NOT NULL AND written < now() - interval '1 day' FOR UPDATE SKIP LOCKED))`
)

// Open makes the table of calls, unless it exists. Only that needs the right to create tables.
func Open(ctx context.Context, pool Pool, opts Options) (*DB, error) {
	if opts.MaxIdle < 0 {
		return nil, errors.New("pgtool: MaxIdle cannot be negative")
	}
	opts.MaxIdle = max(time.Millisecond, cmp.Or(opts.MaxIdle, 30*time.Second))
	if len(opts.Table) == 0 {
		opts.Table = pgx.Identifier{"refold_tool_calls"}
	}
	db := &DB{pool: pool, opts: opts, table: opts.Table.Sanitize()}
	err := db.inOwnTx(ctx, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, `SELECT pg_advisory_xact_lock(hashtext('refold.pgtool'))`); err != nil {
			return err
		}
		var exists bool
		if err := tx.QueryRow(ctx, `SELECT to_regclass($1) IS NOT NULL`, db.table).Scan(&exists); err != nil || exists {
			return err
		}
		_, err := tx.Exec(ctx, db.sql(createTable))
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("pgtool: cannot make the table %s: %w", strings.Join(opts.Table, "."), err)
	}
	return db, nil
}

func (db *DB) sql(statement string) string { return fmt.Sprintf(statement, db.table) }

// inOwnTx runs the package's own statements, at the one isolation level under which they wait and do not fail.
func (db *DB) inOwnTx(ctx context.Context, work func(pgx.Tx) error) error {
	return pgx.BeginTxFunc(ctx, db.pool, pgx.TxOptions{IsoLevel: pgx.ReadCommitted}, func(tx pgx.Tx) error {
		if err := db.limitIdleTime(ctx, tx); err != nil {
			return err
		}
		return work(tx)
	})
}

func (db *DB) limitIdleTime(ctx context.Context, tx pgx.Tx) error {
	_, err := tx.Exec(ctx, "SET LOCAL idle_in_transaction_session_timeout = "+strconv.FormatInt(db.opts.MaxIdle.Milliseconds(), 10))
	return err
}

// standing is what the table says of a call. If neither is set, the run that asked may go ahead.
type standing struct {
	isDone, isFenced bool
	result           string
}

// claim marks a call as done in tx, if it may run. It returns how the call stood before.
func (db *DB) claim(ctx context.Context, tx pgx.Tx, call agent.Call) (standing, error) {
	if err := db.limitIdleTime(ctx, tx); err != nil {
		return standing{}, err
	}
	claimed, err := tx.Exec(ctx, db.sql(claimRow), call.Key.String(), call.Attempt)
	if err != nil || claimed.RowsAffected() == 1 {
		return standing{}, err
	}
	return scanStanding(tx.QueryRow(ctx, db.sql(`SELECT done, result FROM %s WHERE key = $1`), call.Key.String()))
}

// fence bars the runs of a call up to its present attempt, and returns how it stands.
func (db *DB) fence(ctx context.Context, call agent.Call) (found standing, err error) {
	err = db.inOwnTx(ctx, func(tx pgx.Tx) (err error) {
		found, err = scanStanding(tx.QueryRow(ctx, db.sql(fenceRow), call.Key.String(), call.Attempt))
		return err
	})
	return found, err
}

func scanStanding(row pgx.Row) (standing, error) {
	var isDone bool
	var result []byte
	if err := row.Scan(&isDone, &result); err != nil {
		return standing{}, err
	}
	if result == nil {
		result = []byte("This call had its effect. Its result is no longer kept.")
	}
	return standing{isDone: isDone, isFenced: !isDone, result: string(result)}, nil
}

func (db *DB) storeResult(ctx context.Context, tx pgx.Tx, key host.ID, result string) error {
	_, err := tx.Exec(ctx, db.sql(`UPDATE %s SET result = $2 WHERE key = $1`), key.String(), []byte(result))
	return err
}

// forgetResults removes the result of one call, and any that are old.
func (db *DB) forgetResults(ctx context.Context, key host.ID) error {
	return db.inOwnTx(ctx, func(tx pgx.Tx) error {
		_, err := tx.Exec(ctx, db.sql(forgetResults), key.String())
		return err
	})
}
