package postgres

import (
	"context"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// conn is a connection on which SQL that names the schema "refold" reaches the store's own.
type conn struct {
	driver *pgx.Conn
	db     *database
	mode   pgx.QueryExecMode
}

func (c conn) qualify(sql string) string {
	if c.db.schema == defaultSchema {
		return sql
	}
	return strings.ReplaceAll(sql, defaultSchema+".", `"`+c.db.schema+`".`)
}

func (c conn) withMode(args []any) []any { return append([]any{c.mode}, args...) }

func (c conn) query(ctx context.Context, sql string, args ...any) (pgx.Rows, error) {
	return c.driver.Query(ctx, c.qualify(sql), c.withMode(args)...)
}

func (c conn) queryRow(ctx context.Context, sql string, args ...any) pgx.Row {
	return c.driver.QueryRow(ctx, c.qualify(sql), c.withMode(args)...)
}

func (c conn) exec(ctx context.Context, sql string, args ...any) error {
	_, err := c.execCounting(ctx, sql, args...)
	return err
}

// execCounting returns the number of rows that a statement affected.
func (c conn) execCounting(ctx context.Context, sql string, args ...any) (int64, error) {
	tag, err := c.driver.Exec(ctx, c.qualify(sql), c.withMode(args)...)
	return tag.RowsAffected(), err
}

// runScript runs many statements as one transaction.
func (c conn) runScript(ctx context.Context, script string) error {
	return c.driver.PgConn().Exec(ctx, c.qualify(script)).Close()
}

// isDirect reports whether the connection stays with one server process, and so can keep prepared
// statements. A pooler greets its clients with a process id of its own making.
func (c conn) isDirect(ctx context.Context) (bool, error) {
	const key = "refold.isDirect"
	connection := c.driver.PgConn()
	if direct, known := connection.CustomData()[key].(bool); known {
		return direct, nil
	}
	var serverPID int64
	if err := c.queryRow(ctx, `SELECT pg_backend_pid()`).Scan(&serverPID); err != nil {
		return false, err
	}
	direct := serverPID == int64(connection.PID())
	connection.CustomData()[key] = direct
	return direct, nil
}

// preparingIfDirect returns the same connection, set to prepare its statements if it can keep them.
func (c conn) preparingIfDirect(ctx context.Context) (conn, error) {
	if !c.db.allowsPreparing {
		return c, nil
	}
	direct, err := c.isDirect(ctx)
	if direct {
		c.mode = pgx.QueryExecModeCacheStatement
	}
	return c, err
}

func (c conn) prepares() bool { return c.mode == pgx.QueryExecModeCacheStatement }

const cancelledWaitKey = "refold.cancelledWait"

// noteCancelledWait records the warning of a commit that has stopped waiting for the synchronous standby. Its statement
// still succeeds. The warning has no code of its own and its text is translated, so it is known by the server's source file.
func noteCancelledWait(connection *pgconn.PgConn, notice *pgconn.Notice) {
	if notice.SeverityUnlocalized == "WARNING" && notice.File == "syncrep.c" {
		connection.CustomData()[cancelledWaitKey] = true
	}
}

// runConfirmed runs a statement, and fails if it committed on the primary alone.
func (c conn) runConfirmed(ctx context.Context, run statement) error {
	notes := c.driver.PgConn().CustomData()
	delete(notes, cancelledWaitKey)
	if err := run(ctx, c); err != nil {
		return err
	}
	if notes[cancelledWaitKey] != nil {
		return errWaitCancelled
	}
	return nil
}
