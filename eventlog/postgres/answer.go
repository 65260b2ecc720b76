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
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.isClosed {
		l.handler = handler
	}
}

// requestRow is a request for the writer of the log that has the epoch.
type requestRow struct {
	ID, Epoch uuid.UUID
	Body      []byte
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
		requests, _ := queryAll(h.alive, h.store.db, "look for requests", pgx.RowToStructByPos[requestRow], `
			SELECT id, epoch, body FROM (
				SELECT r.id, l.epoch, r.body, sum(octet_length(r.body)) OVER (ORDER BY r.sent, r.id) - octet_length(r.body) AS bytes_before
				FROM refold.requests r JOIN refold.logs l ON l.id = r.log
				WHERE r.recipient = $1 AND r.answer IS NULL AND r.id <> ALL($2)
				ORDER BY r.sent, r.id LIMIT $3
			) sized WHERE coalesce(bytes_before, 0) < $4`, h.id, skippedIDs, maxRequestsPerPoll, maxRequestBytesPerPoll)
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
	if handler := h.handlerOf(request.Epoch); handler != nil {
		answer = handler(h.alive, request.Body)
	}
	_ = h.store.db.exec(h.alive, "answer a request",
		`UPDATE refold.requests SET body = NULL, answer = coalesce($2::bytea, '') WHERE id = $1 AND answer IS NULL`, request.ID, answer)
}

// handlerOf returns the handler of the log that this host holds under an epoch, or nil.
func (h *heartbeat) handlerOf(epoch uuid.UUID) eventlog.Handler {
	h.mu.Lock()
	l := h.logs[epoch]
	h.mu.Unlock()
	if l == nil || l.checkWritable() != nil {
		return nil
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.handler
}
