package postgres

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
)

const (
	firstRetryDelay = 2 * time.Millisecond
	maxRetryDelay   = 100 * time.Millisecond

	// minFirstConnectTime is the least time that the first connection gets, however short leases are.
	minFirstConnectTime = 5 * time.Second

	// maxStatementTimeouts is how many times a statement that timed out is given twice its time limit.
	maxStatementTimeouts = 6
)

// database runs statements on a pool, and runs them again through a restart or a broken connection.
type database struct {
	pool   *pgxpool.Pool
	schema string
	mode   pgx.QueryExecMode

	// allowsPreparing says that the pool's owner has not turned prepared statements off.
	allowsPreparing bool

	// maxOutage is how long a statement waits for a database that has stopped answering.
	maxOutage time.Duration
	// everReached is false until the first connection. Before that, a failure is
	// more likely a wrong address than a restart, and is reported at once.
	everReached *atomic.Bool
	// everWritable is true once a heartbeat has started. After that, a read-only
	// server is more likely a standby that is about to be promoted than a wrong address.
	everWritable atomic.Bool

	// failures holds a token after an attempt that the database could not serve.
	failures chan struct{}
}

// newDatabase returns one of a store's ways to its database.
func (s *Store) newDatabase(pool *pgxpool.Pool) *database {
	config := pool.Config().ConnConfig
	// Neither mode names a prepared statement, which a pooler in transaction mode would lose.
	mode := pgx.QueryExecModeCacheDescribe
	if config.DescriptionCacheCapacity == 0 {
		mode = pgx.QueryExecModeExec
	}
	allowsPreparing := config.DefaultQueryExecMode == pgx.QueryExecModeCacheStatement && config.StatementCacheCapacity > 0
	return &database{
		pool: pool, schema: s.opts.Schema, mode: mode, allowsPreparing: allowsPreparing,
		maxOutage: s.opts.LeaseTimeout, everReached: &s.everReached, failures: make(chan struct{}, 1),
	}
}

// statement talks to the database once. It must be safe to repeat, even if it took effect.
// A repeat of a durable write must write again, so that its commit confirms the first.
type statement func(ctx context.Context, c conn) error

// do runs a statement until it succeeds or fails for good. The error is a
// [*DatabaseError], or the cause of ctx if that ended.
func (d *database) do(ctx context.Context, op string, run statement) error {
	timeLimit, timeouts := d.maxOutage/4, 0
	began := time.Now()
	giveUpAt := began.Add(d.maxOutage)
	for delay := firstRetryDelay; ; delay = min(2*delay, maxRetryDelay) {
		outcome, err := d.attempt(ctx, timeLimit, run)
		if err == nil {
			return nil
		}
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if outcome == queued {
			// A busy pool is no outage.
			began = time.Now()
			giveUpAt = began.Add(d.maxOutage)
			continue
		}
		problem, temporary := diagnose(err, outcome != answered)
		if problem != OtherProblem {
			signal(d.failures)
		}
		// The wait for a promotion ends before the leases do, so that the error can still name the cause.
		if problem == ReadOnly && d.everWritable.Load() && time.Since(began) < d.maxOutage/2 {
			temporary = true
		}
		if outcome == timedOut && timeouts < maxStatementTimeouts {
			// The connection may have been dead, or the statement may be slow.
			timeouts++
			timeLimit *= 2
			giveUpAt = time.Now().Add(d.maxOutage)
		}
		if !temporary || !d.everReached.Load() || time.Now().After(giveUpAt) {
			return &DatabaseError{Problem: problem, Op: op, Err: err}
		}
		if err := sleep(ctx, delay); err != nil {
			return err
		}
	}
}

// attemptOutcome is how far one attempt got.
type attemptOutcome int

const (
	answered     attemptOutcome = iota // with success or with an error
	disconnected                       // there was no connection, or it broke
	timedOut                           // there was a connection, and no answer in time
	queued                             // every connection of the pool was in use
)

func (d *database) attempt(ctx context.Context, timeLimit time.Duration, run statement) (attemptOutcome, error) {
	pooled, err := d.acquire(ctx)
	if err != nil {
		_, connectFailed := errors.AsType[*pgconn.ConnectError](err)
		if errors.Is(err, context.DeadlineExceeded) && !connectFailed && d.isBusy() {
			return queued, err
		}
		if connectFailed || errors.Is(err, context.DeadlineExceeded) {
			return disconnected, err
		}
		return answered, err
	}
	defer pooled.Release()
	d.everReached.Store(true)

	ctx, cancel := context.WithTimeout(ctx, timeLimit)
	defer cancel()
	err = conn{driver: pooled.Conn(), db: d, mode: d.mode}.runConfirmed(ctx, run)
	if err == nil {
		return answered, nil
	}
	if problem, _ := diagnose(err, false); problem == ReadOnly {
		// After a failover, a new connection to the same address may reach the new primary.
		_ = pooled.Conn().Close(ctx)
	}
	result := answered
	if pooled.Conn().IsClosed() {
		// The driver may spend many seconds on closing a dead connection. Its place in the pool is needed now.
		pooled.Hijack()
		result = disconnected
	}
	if ctx.Err() != nil {
		result = timedOut
	}
	return result, err
}

func (d *database) acquire(ctx context.Context) (*pgxpool.Conn, error) {
	timeLimit := d.maxOutage / 4
	if !d.everReached.Load() {
		timeLimit = max(d.maxOutage, minFirstConnectTime)
	}
	ctx, cancel := context.WithTimeout(ctx, timeLimit)
	defer cancel()
	return d.pool.Acquire(ctx)
}

// isBusy reports whether the pool's connections are in use, and none is still being made.
func (d *database) isBusy() bool {
	stat := d.pool.Stat()
	return stat.AcquiredConns() > 0 && stat.ConstructingConns() == 0
}

// exec runs a statement that returns nothing of interest.
func (d *database) exec(ctx context.Context, op, sql string, args ...any) error {
	return d.do(ctx, op, func(ctx context.Context, c conn) error { return c.exec(ctx, sql, args...) })
}

// queryAll runs a statement and returns its rows. It holds no connection afterwards.
func queryAll[T any](ctx context.Context, d *database, op string, scan pgx.RowToFunc[T], sql string, args ...any) (all []T, err error) {
	err = d.do(ctx, op, func(ctx context.Context, c conn) error {
		rows, err := c.query(ctx, sql, args...)
		if err != nil {
			return err
		}
		all, err = pgx.CollectRows(rows, scan)
		return err
	})
	return all, err
}

// queryValue runs a statement that returns one row of one column.
func queryValue[T any](ctx context.Context, d *database, op, sql string, args ...any) (value T, err error) {
	err = d.do(ctx, op, func(ctx context.Context, c conn) error { return c.queryRow(ctx, sql, args...).Scan(&value) })
	return value, err
}

// signal leaves a token in a channel that holds one, unless it is there already.
func signal(tokens chan<- struct{}) {
	select {
	case tokens <- struct{}{}:
	default:
	}
}

// sleep waits for d, or returns the cause of ctx if that ends first.
func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
