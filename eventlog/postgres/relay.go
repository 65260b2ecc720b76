package postgres

import (
	"context"
	"sync"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/event"
)

// Requests and answers are rows that both sides poll for, since LISTEN does not work behind
// a pooler. Each host makes one query for all of its sessions, and slows down while nothing comes.
const (
	minPollInterval = 5 * time.Millisecond
	maxPollInterval = 100 * time.Millisecond
)

func nextPollInterval(interval time.Duration, somethingCame bool) time.Duration {
	if somethingCame {
		return minPollInterval
	}
	return min(interval*5/4, maxPollInterval)
}

// Ask implements [eventlog.Relay].
func (s *Store) Ask(ctx context.Context, session event.ID, request []byte) ([]byte, error) {
	id := uuid.New()
	// A repeated insert updates the row, so that it still returns one.
	inserted, err := queryIfCreated(ctx, s, "send a request to the session's host", pgx.RowTo[bool], `
		INSERT INTO refold.requests (id, log, recipient, body)
		SELECT $1, l.id, l.owner, $3 FROM refold.logs l JOIN refold.live_hosts h ON h.id = l.owner WHERE l.session = $2
		ON CONFLICT (id) DO UPDATE SET sent = now()
		RETURNING true`, id, session, request)
	if err != nil {
		return nil, err
	}
	if len(inserted) == 0 {
		return nil, eventlog.ErrNotAnswered
	}
	select {
	case result := <-s.awaitAnswer(ctx, id):
		return result.answer, result.err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// answerCollector holds the requests of this store that wait for their answers.
type answerCollector struct {
	mu            sync.Mutex
	awaited       map[uuid.UUID]awaitedAnswer
	isRunning     bool
	isClosed      bool
	hasNewRequest bool
}

type awaitedAnswer struct {
	abandoned <-chan struct{}
	result    chan<- askResult
}

type askResult struct {
	answer []byte
	err    error
}

func (s *Store) awaitAnswer(ctx context.Context, id uuid.UUID) <-chan askResult {
	c, result := &s.answers, make(chan askResult, 1)
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.isClosed {
		result <- askResult{err: ErrClosed}
		return result
	}
	if !c.isRunning {
		c.isRunning = true
		c.awaited = map[uuid.UUID]awaitedAnswer{}
		s.background.Go(s.collectAnswers)
	}
	c.awaited[id] = awaitedAnswer{abandoned: ctx.Done(), result: result}
	c.hasNewRequest = true
	return result
}

func (c *answerCollector) refuseNewRequests() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.isClosed = true
}

// collectAnswers polls until no request is left. It deletes each request that was answered, that
// its sender has abandoned, or whose recipient has died. A request whose row is gone was lost.
func (s *Store) collectAnswers() {
	type finishedRequest struct {
		ID     uuid.UUID
		Answer []byte
	}
	for interval := minPollInterval; ; {
		_ = sleep(s.lifetime, interval) // If the store has closed, the query says so.
		ids, abandoned, hasNewRequest := s.answers.nextRound()
		if len(ids) == 0 {
			return
		}
		rows, err := queryAll(s.lifetime, s.db, "collect answers from other hosts", pgx.RowToStructByPos[finishedRequest], `
			WITH deleted AS (
				DELETE FROM refold.requests r
				WHERE r.id = ANY($1) AND (r.answer IS NOT NULL OR r.id = ANY($2)
					OR NOT EXISTS (SELECT FROM refold.live_hosts h WHERE h.id = r.recipient))
				RETURNING r.id, r.answer)
			SELECT id, answer FROM deleted
			UNION ALL
			SELECT id, NULL FROM unnest($1::uuid[]) AS awaited (id) WHERE NOT EXISTS (SELECT FROM refold.requests r WHERE r.id = awaited.id)`,
			ids, abandoned)
		if err != nil {
			for _, id := range ids {
				s.answers.deliver(id.Bytes, askResult{err: err})
			}
		}
		for _, row := range rows {
			result := askResult{answer: row.Answer}
			if len(row.Answer) == 0 {
				result.err = eventlog.ErrNotAnswered
			}
			s.answers.deliver(row.ID, result)
		}
		interval = nextPollInterval(interval, hasNewRequest)
	}
}

// nextRound returns the requests to poll for. If there are none, the collector's goroutine must end.
func (c *answerCollector) nextRound() (ids, abandoned []pgtype.UUID, hasNewRequest bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for id, awaited := range c.awaited {
		ids = append(ids, nullableUUID(id))
		select {
		case <-awaited.abandoned:
			abandoned = append(abandoned, nullableUUID(id))
		default:
		}
	}
	hasNewRequest = c.hasNewRequest
	c.isRunning = len(ids) > 0
	c.hasNewRequest = false
	return ids, abandoned, hasNewRequest
}

func (c *answerCollector) deliver(id uuid.UUID, result askResult) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if awaited, ok := c.awaited[id]; ok {
		awaited.result <- result
		delete(c.awaited, id)
	}
}
