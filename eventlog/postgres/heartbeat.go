package postgres

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5/pgxpool"
)

// The database lets a heartbeat expire one lease timeout after it has handled a renewal, by
// its own clock. The host counts from before it sent that renewal, by its monotonic clock, so
// the two clocks need not agree. These are parts of the lease timeout, counted from then.
const (
	renewAfter = 0.20
	doubtAfter = 0.75 // no new work starts
	endAfter   = 0.95 // every lease is given up
)

// farewellTimeout bounds an attempt to delete rows that would otherwise expire.
const farewellTimeout = time.Second

var (
	errNoLeases         = errors.New("it held no lease")
	errHeartbeatLate    = errors.New("its heartbeat did not reach the database within the lease timeout")
	errHeartbeatExpired = errors.New("the database has let its heartbeat expire")
)

// heartbeat is one row of the table hosts, and the leases that depend on it. Once it has ended
// it never starts again: the store's next lease gets a new one.
type heartbeat struct {
	store *Store
	id    uuid.UUID
	db    *database // on a connection of its own

	alive context.Context // its cause says why the heartbeat ended
	end   context.CancelCauseFunc

	appends appendQueue

	mu          sync.Mutex
	renewalSent time.Time     // of the last renewal that succeeded
	renewed     chan struct{} // closed and replaced at each renewal
	endTimer    *time.Timer
	lastFailure error                  // of the renewal that is due
	users       int                    // open logs, and callers that are about to open one
	logs        map[uuid.UUID]*log     // by epoch
	answerers   map[uuid.UUID]answerer // by log
	unreleased  []*log                 // closed, but perhaps still leased in the database
}

// joinHeartbeat returns a live heartbeat, which goes on at least until the caller leaves it.
func (s *Store) joinHeartbeat(ctx context.Context) (*heartbeat, error) {
	const op = "start a heartbeat"
	// This comes before the time limit, since migrating a large schema may take longer.
	if err := s.prepareSchema(ctx); err != nil {
		return nil, err
	}
	// Callers queue for the lock. Without this limit, each would wait through the failed attempts of all before it.
	errTimedOut := &DatabaseError{Problem: Unreachable, Op: op, Err: errNoConfirmation}
	ctx, cancel := context.WithTimeoutCause(ctx, 2*max(s.opts.LeaseTimeout, minFirstConnectTime), errTimedOut)
	defer cancel()
	select {
	case s.heartbeatLock <- struct{}{}:
		defer func() { <-s.heartbeatLock }()
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	if s.lifetime.Err() != nil {
		return nil, ErrClosed
	}
	var previous uuid.UUID
	if s.heartbeat != nil {
		joined := s.heartbeat.join()
		if joined {
			return s.heartbeat, nil
		}
		previous = s.heartbeat.id
	}
	if err := s.checkFitToLease(ctx); err != nil {
		return nil, err
	}
	h, err := s.newHeartbeat(ctx)
	if err != nil {
		return nil, err
	}
	if err := h.start(ctx, op, previous); err != nil {
		h.end(err)
		closePool(h.db.pool)
		return nil, err
	}
	if s.heartbeat == nil {
		s.background.Go(s.sweepRequests)
	}
	s.heartbeat = h
	return h, nil
}

// checkFitToLease fails if the schema has become newer, or if the store gave
// its leases up because it could not write and still cannot. It needs heartbeatLock held.
func (s *Store) checkFitToLease(ctx context.Context) error {
	if _, err := s.schemaVersion(ctx, s.writes); err != nil {
		return err
	}
	if s.heartbeat != nil && errors.Is(context.Cause(s.heartbeat.alive), errCannotWrite) {
		return s.Probe(ctx)
	}
	return s.prepareSchema(ctx) // It may have been dropped, or restored from a backup.
}

func (s *Store) newHeartbeat(ctx context.Context) (*heartbeat, error) {
	// One connection is in use. The others make room for attempts that hang in a dead network.
	config := s.writes.pool.Config()
	config.ConnConfig.ConnectTimeout = max(s.opts.LeaseTimeout/2, time.Second)
	config.ShouldPing = func(context.Context, pgxpool.ShouldPingParams) bool { return false }
	pool, err := pgxpool.NewWithConfig(ctx, config)
	if err != nil {
		return nil, err
	}
	h := &heartbeat{
		store:     s,
		db:        s.newDatabase(pool),
		renewed:   make(chan struct{}),
		users:     1,
		logs:      map[uuid.UUID]*log{},
		answerers: map[uuid.UUID]answerer{},
	}
	h.alive, h.end = context.WithCancelCause(s.lifetime)
	return h, nil
}

func (h *heartbeat) start(ctx context.Context, op string, previous uuid.UUID) error {
	opts := &h.store.opts
	err := h.db.do(ctx, op, func(ctx context.Context, c conn) error {
		// Each attempt has its own id, so that one which arrives late revives nothing.
		h.id = uuid.New()
		h.renewalSent = time.Now()
		return c.exec(ctx, `SELECT refold.start_heartbeat($1, $2, $3, $4)`, h.id, opts.HostName, previous, opts.LeaseTimeout.Milliseconds())
	})
	if err != nil {
		return err
	}
	h.db.everWritable.Store(true)
	h.store.writes.everWritable.Store(true)
	h.endTimer = time.AfterFunc(time.Until(h.deadline(endAfter)), func() { _ = h.endIfOverdue() })
	h.store.background.Go(h.renewUntilEnd)
	h.store.background.Go(h.finishAtEnd)
	h.store.background.Go(h.answerRequests)
	h.store.background.Go(h.watchWrites)
	return nil
}

// deadline returns when a part of the lease timeout will have passed since the last renewal was sent.
func (h *heartbeat) deadline(partOfTimeout float64) time.Time {
	return h.renewalSent.Add(time.Duration(partOfTimeout * float64(h.store.opts.LeaseTimeout)))
}

// endIfOverdue ends the heartbeat if it is overdue, and returns why it has ended, or nil. It reads the clock
// itself, because in a process that was paused the timer may not be the first to wake.
func (h *heartbeat) endIfOverdue() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.endIfOverdueLocked()
}

func (h *heartbeat) endIfOverdueLocked() error {
	if h.alive.Err() == nil && !time.Now().Before(h.deadline(endAfter)) {
		cause := errHeartbeatLate
		if h.lastFailure != nil {
			cause = fmt.Errorf("%w (%w)", cause, h.lastFailure)
		}
		h.end(cause)
	}
	return context.Cause(h.alive)
}

// awaitCertainty waits while a renewal is so late that no new work may start. It returns once the heartbeat is renewed or has ended.
func (h *heartbeat) awaitCertainty(ctx context.Context) error {
	for {
		h.mu.Lock()
		endCause := h.endIfOverdueLocked()
		inDoubt := endCause == nil && !time.Now().Before(h.deadline(doubtAfter))
		renewed := h.renewed
		h.mu.Unlock()
		if !inDoubt {
			return nil
		}
		select {
		case <-renewed:
		case <-h.alive.Done():
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// join adds a user, unless the heartbeat has ended.
func (h *heartbeat) join() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	endCause := h.endIfOverdueLocked()
	if endCause != nil {
		return false
	}
	h.users++
	return true
}

func (h *heartbeat) leave() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.users--
}

func (h *heartbeat) renewUntilEnd() {
	interval := time.Duration(renewAfter * float64(h.store.opts.LeaseTimeout))
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
		case <-h.alive.Done():
			return
		}
		h.endIfUnused()
		if err := h.endIfOverdue(); err != nil {
			return
		}
		renewed := h.renew()
		if renewed {
			h.retryReleases()
		}
	}
}

func (h *heartbeat) endIfUnused() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.users == 0 {
		h.end(errNoLeases)
	}
}

// renew reports whether the heartbeat was renewed in time.
func (h *heartbeat) renew() bool {
	var sent time.Time
	var found bool
	err := h.db.do(h.alive, "renew the heartbeat", func(ctx context.Context, c conn) error {
		sent = time.Now()
		return c.queryRow(ctx, `SELECT refold.renew_heartbeat($1, $2)`, h.id, h.store.opts.LeaseTimeout.Milliseconds()).Scan(&found)
	})
	if err == nil && !found {
		h.end(errHeartbeatExpired)
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	endCause := h.endIfOverdueLocked()
	if endCause != nil {
		return false
	}
	h.lastFailure = err
	if err != nil {
		return false
	}
	h.renewalSent = sent
	h.endTimer.Reset(time.Until(h.deadline(endAfter)))
	close(h.renewed)
	h.renewed = make(chan struct{})
	return true
}

// releaseLater has a closed log's lease freed once the database takes writes again.
func (h *heartbeat) releaseLater(l *log) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.unreleased = append(h.unreleased, l)
}

func (h *heartbeat) retryReleases() {
	h.mu.Lock()
	logs := h.unreleased
	h.unreleased = nil
	h.mu.Unlock()
	if len(logs) == 0 {
		return
	}
	// The next renewal must not wait for these.
	h.store.background.Go(func() {
		for _, l := range logs {
			_ = l.releaseLease() // It asks for another try if it fails.
		}
	})
}

// finishAtEnd waits for the heartbeat's end, tells its logs, and lets other hosts take them without delay.
func (h *heartbeat) finishAtEnd() {
	<-h.alive.Done()
	cause := context.Cause(h.alive)
	h.mu.Lock()
	h.endTimer.Stop()
	logs := h.logs
	h.logs = map[uuid.UUID]*log{}
	h.mu.Unlock()
	if len(logs) > 0 {
		h.store.opts.Logger.Warn("this host has lost its leases", "sessions", len(logs), "cause", cause)
	}
	for _, l := range logs {
		_ = l.loseLease(cause)
	}

	ctx, cancel := context.WithTimeout(context.Background(), farewellTimeout)
	defer cancel()
	_ = h.db.exec(ctx, "end the heartbeat", `DELETE FROM refold.hosts WHERE id = $1`, h.id) // Otherwise it expires.
	closePool(h.db.pool)
}
