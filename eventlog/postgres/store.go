// Package postgres is the store that many machines share. docs/postgres.md says how to run it.
//
// A commit is a row that holds the same checksummed frame as on disk. A lease
// is an epoch in the log's row, and every write names the epoch that it expects,
// so a host that has lost a lease can store nothing. One heartbeat keeps all of
// a host's leases alive.
//
// Every statement is its own transaction and is safe to repeat. That is how the
// store works behind a pooler, and how it finds out what became of a write
// whose answer was lost.
package postgres

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"regexp"
	"sync"
	"sync/atomic"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/event"
)

const (
	defaultSchema       = "refold"
	defaultLeaseTimeout = 15 * time.Second
	minLeaseTimeout     = 500 * time.Millisecond
)

var schemaName = regexp.MustCompile(`^[a-z_][a-z0-9_]{0,62}$`)

// Options adjusts a store. The zero value is right for production.
type Options struct {
	// Schema holds the store's tables, and is created by the first write. Default: "refold".
	Schema string
	// KeepSchema makes a write fail with [OlderSchema] where it would migrate the schema. It is for
	// tools that run beside hosts of an earlier release, which a migration stops. Reading never migrates.
	KeepSchema bool
	// LeaseTimeout is how long a silent host keeps its sessions, and so also the longest
	// outage of the database that closes none. Default: 15 seconds. The least is half a second.
	LeaseTimeout time.Duration
	// HostName is what an [eventlog.InUseError] calls this process. Default: the machine's name and the process id.
	HostName string
	Logger   *slog.Logger // default: slog.Default()
}

func (o Options) withDefaults() (Options, error) {
	machine, _ := os.Hostname()
	o.Schema = cmp.Or(o.Schema, defaultSchema)
	o.LeaseTimeout = cmp.Or(o.LeaseTimeout, defaultLeaseTimeout)
	o.HostName = cmp.Or(o.HostName, fmt.Sprintf("%s (pid %d)", machine, os.Getpid()))
	o.Logger = cmp.Or(o.Logger, slog.Default())
	if !schemaName.MatchString(o.Schema) {
		return o, fmt.Errorf("%.80q cannot name the store's schema: use up to 63 lower-case letters, digits and underscores, with no digit first", o.Schema)
	}
	if o.LeaseTimeout < minLeaseTimeout {
		return o, fmt.Errorf("a lease timeout of %v leaves no time for heartbeats: use %v or more", o.LeaseTimeout, minLeaseTimeout)
	}
	return o, nil
}

// Store is an [eventlog.Store] in a PostgreSQL database, version 13 or later.
type Store struct {
	opts     Options
	reads    *database // on the caller's pool
	writes   *database // on a pool of the store's own, so that no commit waits behind a read
	ownsPool bool      // that of reads
	location string

	everReached     atomic.Bool
	schemaIsCurrent atomic.Bool
	answers         *awaitedAnswers
	mending         mendProgress

	lifetime   context.Context // ends at Close
	stop       context.CancelCauseFunc
	background sync.WaitGroup
	stopping   sync.Mutex // held to end lifetime, and to start a goroutine unless it has ended

	// heartbeatLock guards heartbeat. It is a channel so that waiting for it can be cancelled.
	heartbeatLock chan struct{}
	heartbeat     *heartbeat // the latest, which may have ended
}

// New returns a store on the caller's pool. It touches nothing until it is used.
//
// The store borrows the pool's connections to read, for one statement at a time. It makes
// up to five of its own, configured like the pool's: four to write, and one for its
// heartbeat. So a busy pool delays neither a commit nor a lease.
func New(pool *pgxpool.Pool, opts Options) (*Store, error) {
	opts, err := opts.withDefaults()
	if err != nil {
		return nil, err
	}
	writePool, err := pgxpool.NewWithConfig(context.Background(), configForWrites(pool))
	if err != nil {
		return nil, err
	}
	s := &Store{
		opts:          opts,
		answers:       newAwaitedAnswers(),
		location:      urlWithoutCredentials(pool.Config().ConnConfig),
		heartbeatLock: make(chan struct{}, 1),
	}
	s.reads, s.writes = s.newDatabase(pool), s.newDatabase(writePool)
	s.lifetime, s.stop = context.WithCancelCause(context.Background())
	return s, nil
}

// Prepare does now what the first write would: it connects, makes or migrates the
// schema, and checks that the database can keep commits. Calling it is optional.
func (s *Store) Prepare(ctx context.Context) error {
	h, err := s.joinHeartbeat(ctx)
	if err != nil {
		return err
	}
	h.leave()
	return nil
}

// Close ends the leases that are still held, and stops the store's goroutines.
// Close the host first. A pool that was passed to [New] stays open.
func (s *Store) Close() error {
	// A goroutine is started only under one of these two locks, after a check that the
	// store is open. Taking both ensures that none starts during the wait.
	s.stopping.Lock()
	s.stop(ErrClosed)
	s.stopping.Unlock()
	s.heartbeatLock <- struct{}{}
	defer func() { <-s.heartbeatLock }()
	s.background.Wait()
	closePool(s.writes.pool)
	if s.ownsPool {
		closePool(s.reads.pool)
	}
	return nil
}

// goUnlessClosed starts a goroutine that Close waits for, and reports whether it did.
func (s *Store) goUnlessClosed(run func()) bool {
	s.stopping.Lock()
	defer s.stopping.Unlock()
	if s.lifetime.Err() != nil {
		return false
	}
	s.background.Go(run)
	return true
}

// Durable returns true.
func (*Store) Durable() bool { return true }

// Abilities implements [eventlog.Store].
func (s *Store) Abilities() eventlog.Abilities {
	return eventlog.Abilities{Catalog: s, Mender: s, Surveyor: s, BatchReader: s, Salvager: s, Relay: s, Fencer: s, Prober: s, Confirmer: s}
}

// Confirm implements [eventlog.Confirmer]. A standby that has a later commit has every earlier one.
func (s *Store) Confirm(ctx context.Context) error { return s.Probe(ctx) }

// Location returns the database's URL, without credentials.
func (s *Store) Location() string { return s.location }

// Schema returns the name of the schema that holds the store's tables.
func (s *Store) Schema() string { return s.opts.Schema }

// logRow is what the database says about a session's log.
type logRow struct {
	ID, Epoch uuid.UUID
	Head      event.Seq
	Owner     *string // the name of the live host that holds it
}

func (s *Store) lookUp(ctx context.Context, db *database, session event.ID) (logRow, error) {
	exists, err := s.Exists(ctx)
	if err != nil || !exists {
		return logRow{}, cmp.Or[error](err, &eventlog.NotFoundError{Session: session})
	}
	rows, err := queryAll(ctx, db, "look the session up", pgx.RowToStructByPos[logRow], `
		SELECT l.id, l.epoch, l.head, h.name
		FROM refold.logs l LEFT JOIN refold.live_hosts h ON h.id = l.owner
		WHERE l.session = $1`, session)
	if err != nil {
		return logRow{}, err
	}
	if len(rows) == 0 {
		return logRow{}, &eventlog.NotFoundError{Session: session}
	}
	return rows[0], nil
}

// queryIfCreated is [queryAll], with no rows if nothing was ever written to the store.
func queryIfCreated[T any](ctx context.Context, s *Store, op string, scan pgx.RowToFunc[T], sql string, args ...any) ([]T, error) {
	exists, err := s.Exists(ctx)
	if err != nil || !exists {
		return nil, err
	}
	return queryAll(ctx, s.reads, op, scan, sql, args...)
}

// Read implements [eventlog.Store].
func (s *Store) Read(ctx context.Context, session event.ID) (eventlog.Reader, error) {
	row, err := s.lookUp(ctx, s.reads, session)
	if err != nil {
		return nil, err
	}
	return s.newReader(session, row.ID, row.Head), nil
}

// Leased implements [eventlog.Store].
func (s *Store) Leased(ctx context.Context, session event.ID) (bool, error) {
	row, err := s.lookUp(ctx, s.reads, session)
	return row.Owner != nil, err
}

// List implements [eventlog.Store].
func (s *Store) List(ctx context.Context) ([]event.ID, error) {
	return queryIfCreated(ctx, s, "list sessions", pgx.RowTo[event.ID], `SELECT session FROM refold.logs WHERE session IS NOT NULL`)
}

// Size returns the bytes in a session's commits and caches.
func (s *Store) Size(ctx context.Context, session event.ID) (int64, error) {
	row, err := s.lookUp(ctx, s.reads, session)
	if err != nil {
		return 0, err
	}
	return queryValue[int64](ctx, s.reads, "measure the session", `
		SELECT (SELECT coalesce(sum(octet_length(frame)), 0) FROM refold.commits WHERE log = $1)
		     + (SELECT coalesce(sum(octet_length(data)), 0) FROM refold.caches WHERE log = $1)`, row.ID)
}

// Open implements [eventlog.Store].
func (s *Store) Open(ctx context.Context, session event.ID) (eventlog.Log, error) {
	l, err := s.open(ctx, session)
	if err != nil {
		return nil, err
	}
	return l, nil
}

func (s *Store) open(ctx context.Context, session event.ID) (*log, error) {
	// This comes first because it ends this host's previous heartbeat, whose leases would look held.
	h, err := s.joinHeartbeat(ctx)
	if err != nil {
		return nil, err
	}
	defer h.leave()
	for {
		row, err := s.lookUp(ctx, s.writes, session)
		if err != nil {
			return nil, err
		}
		if row.Owner != nil {
			return nil, &eventlog.InUseError{Session: session, Owner: *row.Owner}
		}
		l := h.newLog(session, row.ID)
		taken, err := l.takeLease(row.Epoch)
		if err != nil {
			l.closeAfterFailure()
			return nil, err
		}
		if taken {
			return l, nil
		}
		l.closeUnleased() // Another host was faster.
	}
}

// Delete implements [eventlog.Store].
func (s *Store) Delete(ctx context.Context, session event.ID) error {
	l, err := s.open(ctx, session)
	if err != nil {
		return err
	}
	// A fork or an import that a crash cut short may hold a copy of the session's words.
	if err := s.eraseUnpublishedLogs(ctx); err != nil {
		return errors.Join(err, l.Close())
	}
	return l.erase()
}
