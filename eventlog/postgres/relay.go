package postgres

import (
	"bytes"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/event"
)

// Requests and answers are rows that both sides poll for, since LISTEN does not work behind
// a pooler. Each host makes one query for all of its sessions, and slows down while nothing comes.
const (
	minPollInterval = 3 * time.Millisecond
	maxPollInterval = 100 * time.Millisecond
)

// A sender keeps stamping a request with the time while it waits. A recipient looks only at recent
// stamps, so the rows that an open snapshot keeps cost it nothing. An old stamp shows that the sender has died.
const (
	stampInterval = 500 * time.Millisecond
	recentStamp   = 2 * time.Second
	deadStamp     = 30 * time.Second
)

func nextPollInterval(interval time.Duration, somethingCame bool) time.Duration {
	if somethingCame {
		return minPollInterval
	}
	return min(interval*5/4, maxPollInterval)
}

// Ask implements [eventlog.Relay].
func (s *Store) Ask(ctx context.Context, session event.ID, request []byte) ([]byte, error) {
	if err := s.requireCurrentSchema(ctx); err != nil {
		if errors.Is(err, errNoSchema) {
			return nil, eventlog.ErrNotAnswered
		}
		return nil, err
	}
	result := make(chan askResult, 1)
	// The request is sent to the end even if its sender leaves, because only then can it be deleted for certain.
	body := bytes.Clone(request)
	started := s.goUnlessClosed(func() { s.send(session, body, awaitedAnswer{abandoned: ctx.Done(), result: result}) })
	if !started {
		return nil, ErrClosed
	}
	select {
	case got := <-result:
		return got.answer, got.err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// send stores a request, and then collects answers unless another goroutine does.
func (s *Store) send(session event.ID, body []byte, awaited awaitedAnswer) {
	id := uuid.New()
	// A repeated insert updates the row, so that it still returns one.
	inserted, err := queryAll(s.lifetime, s.writes, "send a request to the session's host", pgx.RowTo[bool], `
		INSERT INTO refold.requests (id, log, recipient, body)
		SELECT $1, l.id, l.owner, $3 FROM refold.logs l JOIN refold.live_hosts h ON h.id = l.owner WHERE l.session = $2
		ON CONFLICT (id) DO UPDATE SET sent = now()
		RETURNING true`, id, session, body)
	switch {
	case err != nil:
		awaited.result <- askResult{err: err}
		s.withdraw([]uuid.UUID{id})
	case len(inserted) == 0:
		awaited.result <- askResult{err: eventlog.ErrNotAnswered}
	default:
		needsCollector := s.answers.add(id, awaited)
		if needsCollector {
			s.collectAnswers()
		}
	}
}

// withdraw deletes requests after a failure, or as the store closes. If that fails too, a sweep will.
func (s *Store) withdraw(ids []uuid.UUID) {
	ctx, cancel := context.WithTimeout(context.Background(), farewellTimeout)
	defer cancel()
	_ = s.writes.exec(ctx, "withdraw requests", `DELETE FROM refold.requests WHERE id = ANY($1)`, uuidArray(ids))
}

// sweepRequests deletes the requests of senders that have died, until the store closes.
func (s *Store) sweepRequests() {
	for {
		// The error is dropped, because appends and renewals meet the same failure and report it.
		_ = s.writes.exec(s.lifetime, "delete old requests", `
			DELETE FROM refold.requests WHERE id IN (
				SELECT id FROM refold.requests WHERE sent < now() - $1::bigint * interval '1 millisecond' FOR UPDATE SKIP LOCKED)`,
			deadStamp.Milliseconds())
		if err := sleep(s.lifetime, deadStamp/2); err != nil {
			return
		}
	}
}

// collectAnswers polls until no request is left.
func (s *Store) collectAnswers() {
	stamped := time.Now()
	for interval := minPollInterval; ; {
		hasNewRequest := s.answers.awaitNextPoll(s.lifetime, interval)
		ids, abandoned := s.answers.pending()
		needsStamp := time.Since(stamped) >= stampInterval
		if needsStamp {
			stamped = time.Now()
		}
		if err := s.pollAnswers(ids, abandoned, needsStamp); err != nil {
			for _, id := range ids {
				s.answers.deliver(id, askResult{err: err})
			}
			s.withdraw(ids)
		}
		stopped := s.answers.stopIfIdle()
		if stopped {
			return
		}
		interval = nextPollInterval(interval, hasNewRequest)
	}
}

// pollAnswers deletes each request that was answered, that its sender has abandoned,
// or whose recipient has died, and tells its sender. A request whose row is gone was lost.
func (s *Store) pollAnswers(ids, abandoned []uuid.UUID, needsStamp bool) error {
	type finishedRequest struct {
		ID     uuid.UUID
		Answer []byte
	}
	const op = "collect answers from other hosts"
	rows, err := queryAll(s.lifetime, s.writes, op, pgx.RowToStructByPos[finishedRequest], `
		WITH deleted AS (
			DELETE FROM refold.requests r
			WHERE r.id = ANY($1) AND (r.answer IS NOT NULL OR r.id = ANY($2)
				OR NOT EXISTS (SELECT FROM refold.live_hosts h WHERE h.id = r.recipient))
			RETURNING r.id, r.answer)
		SELECT id, answer FROM deleted
		UNION ALL
		SELECT id, NULL FROM (SELECT unnest($1::uuid[]) EXCEPT SELECT id FROM refold.requests WHERE id = ANY($1)) AS lost (id)`,
		uuidArray(ids), uuidArray(abandoned))
	if err != nil {
		return err
	}
	for _, row := range rows {
		result := askResult{answer: row.Answer}
		if len(row.Answer) == 0 {
			result.err = eventlog.ErrNotAnswered
		}
		s.answers.deliver(row.ID, result)
	}
	if !needsStamp {
		return nil
	}
	return s.writes.exec(s.lifetime, op, `UPDATE refold.requests SET sent = now() WHERE id = ANY($1)`, uuidArray(ids))
}

// awaitedAnswers holds the requests of this store that wait for their answers.
type awaitedAnswers struct {
	added chan struct{} // holds a token if a request was added since the last poll

	mu           sync.Mutex
	byID         map[uuid.UUID]awaitedAnswer
	hasCollector bool
}

type awaitedAnswer struct {
	abandoned <-chan struct{}
	result    chan<- askResult
}

type askResult struct {
	answer []byte
	err    error
}

func newAwaitedAnswers() *awaitedAnswers {
	return &awaitedAnswers{added: make(chan struct{}, 1), byID: map[uuid.UUID]awaitedAnswer{}}
}

// add reports whether the caller must now collect the answers.
func (a *awaitedAnswers) add(id uuid.UUID, awaited awaitedAnswer) (needsCollector bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.byID[id] = awaited
	signal(a.added)
	needsCollector = !a.hasCollector
	a.hasCollector = true
	return needsCollector
}

// awaitNextPoll waits for an interval, which a new request cuts short. If ctx ends, the poll will say so.
func (a *awaitedAnswers) awaitNextPoll(ctx context.Context, interval time.Duration) (hasNewRequest bool) {
	select {
	case <-a.added:
		_ = sleep(ctx, minPollInterval)
		return true
	case <-time.After(interval):
	case <-ctx.Done():
	}
	return false
}

// pending returns the requests to poll for, and those of them whose senders have left.
func (a *awaitedAnswers) pending() (ids, abandoned []uuid.UUID) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for id, awaited := range a.byID {
		ids = append(ids, id)
		select {
		case <-awaited.abandoned:
			abandoned = append(abandoned, id)
		default:
		}
	}
	return ids, abandoned
}

func (a *awaitedAnswers) deliver(id uuid.UUID, result askResult) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if awaited, ok := a.byID[id]; ok {
		awaited.result <- result
		delete(a.byID, id)
	}
}

// stopIfIdle dismisses the collector if no request is left, and reports whether it did.
func (a *awaitedAnswers) stopIfIdle() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.hasCollector = len(a.byID) > 0
	return !a.hasCollector
}
