package postgres

import (
	"sync"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/refold/refold/eventlog"
)

// One poll takes at most this many requests, and stops at the one that passes this many bytes.
const (
	maxRequestsPerPoll     = 256
	maxRequestBytesPerPoll = maxBatchBytes
)

// HandleRequests implements [eventlog.Answerer].
func (l *log) HandleRequests(handler eventlog.Handler) {
	h := l.heartbeat
	h.mu.Lock()
	defer h.mu.Unlock()
	if isOpen := h.logs[l.epoch] == l; isOpen {
		h.answerers[l.id] = answerer{l, handler}
	}
}

// answerer is a log that takes requests.
type answerer struct {
	log     *log
	handler eventlog.Handler
}

// requestRow is a request for the writer of a log.
type requestRow struct {
	ID, Log uuid.UUID
	Body    []byte
}

// answerRequests passes each request for this host to its log's handler, until the heartbeat ends.
func (h *heartbeat) answerRequests() {
	var inProgress sync.Map // the ids of the requests that are being answered, which polls skip
	for interval := maxPollInterval; ; {
		if err := sleep(h.alive, interval); err != nil {
			return
		}
		skippedIDs := []pgtype.UUID{}
		for id := range inProgress.Range {
			skippedIDs = append(skippedIDs, nullableUUID(id.(uuid.UUID)))
		}
		// The error is dropped, because appends and renewals meet the same failure and report it.
		requests, _ := queryAll(h.alive, h.store.writes, "look for requests", pgx.RowToStructByPos[requestRow], `
			SELECT id, log, body FROM (
				SELECT id, log, body, sum(octet_length(body)) OVER (ORDER BY sent, id) - octet_length(body) AS bytes_before
				FROM refold.requests
				WHERE recipient = $1 AND answer IS NULL AND sent > now() - $5::bigint * interval '1 millisecond' AND id <> ALL($2)
				ORDER BY sent, id LIMIT $3
			) sized WHERE coalesce(bytes_before, 0) < $4`, h.id, skippedIDs, maxRequestsPerPoll, maxRequestBytesPerPoll, recentStamp.Milliseconds())
		for _, request := range requests {
			inProgress.Store(request.ID, nil)
			h.store.background.Go(func() {
				defer inProgress.Delete(request.ID)
				h.answer(request)
			})
		}
		interval = nextPollInterval(interval, len(requests) > 0)
	}
}

// answer stores the answer to a request. If that fails, the next poll finds the request again.
func (h *heartbeat) answer(request requestRow) {
	var answer []byte
	if handler := h.handlerOf(request.Log); handler != nil {
		answer = handler(h.alive, request.Body)
	}
	_ = h.store.writes.exec(h.alive, "answer a request",
		`UPDATE refold.requests SET body = NULL, answer = coalesce($2::bytea, '') WHERE id = $1 AND answer IS NULL`, request.ID, answer)
}

// handlerOf returns the handler of a log that this host holds, or nil.
func (h *heartbeat) handlerOf(log uuid.UUID) eventlog.Handler {
	h.mu.Lock()
	found, ok := h.answerers[log]
	h.mu.Unlock()
	if !ok || found.log.checkWritable() != nil {
		return nil
	}
	return found.handler
}
