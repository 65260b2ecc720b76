package postgres

import (
	"cmp"
	"context"
	"errors"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/event"
)

// Create implements [eventlog.Store].
//
// A long log is stored in parts under no session, and the last part publishes it. One
// long transaction would keep a connection while the source of a fork needs another.
func (s *Store) Create(ctx context.Context, session event.ID, commits eventlog.Commits) (eventlog.Log, error) {
	h, err := s.joinHeartbeat(ctx)
	if err != nil {
		return nil, err
	}
	defer h.leave()
	b := &logBuilder{log: h.newLog(session, uuid.Must(uuid.NewV7()))}
	if err := b.build(ctx, commits); err != nil {
		discardErr := b.discard()
		if refusal, ok := errors.AsType[*pgconn.PgError](err); ok && refusal.Code == codeUniqueViolation {
			// The session that is in the way may be on the primary alone, until the discard's commit has reached the standby.
			return nil, cmp.Or[error](discardErr, &eventlog.ExistsError{Session: session})
		}
		return nil, err
	}
	return b.log, nil
}

// logBuilder gathers the commits of a new log, and stores them in parts.
type logBuilder struct {
	log   *log
	floor event.Seq

	// These are set before the statement is sent, since one that fails may still have been stored.
	sentEarlierPart bool
	sentLastPart    bool

	// The part that is not stored yet.
	first  event.Seq
	lasts  []int64
	frames [][]byte
	size   int
}

func (b *logBuilder) build(ctx context.Context, commits eventlog.Commits) error {
	var listing *eventlog.Listing
	for commit, err := range commits {
		if err != nil {
			return err
		}
		if err := b.add(ctx, commit); err != nil {
			return err
		}
		if commit.Listing != nil {
			listing = commit.Listing
		}
	}
	if b.floor == 0 {
		return &eventlog.PositionError{}
	}
	if listing != nil {
		b.log.listing = columnsOf(listing)
	}
	b.sentLastPart = true
	return b.storePart(b.log.session)
}

func (b *logBuilder) add(ctx context.Context, commit eventlog.Commit) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	head := b.log.Head()
	if b.floor == 0 {
		head = commit.First - 1
		b.floor = commit.First
		b.first = commit.First
	}
	if err := eventlog.CheckPosition(head, commit); err != nil {
		return err
	}
	if b.size > 0 && b.size+len(commit.Payload) > maxBatchBytes {
		if err := b.storeUnpublishedPart(ctx); err != nil {
			return err
		}
	}
	frame := b.log.frameOf(commit)
	b.lasts = append(b.lasts, int64(commit.Last()))
	b.frames = append(b.frames, frame)
	b.size += len(frame)
	b.log.head.Store(uint64(commit.Last()))
	return nil
}

func (b *logBuilder) storeUnpublishedPart(ctx context.Context) error {
	if !b.sentEarlierPart {
		if err := b.log.store.eraseUnpublishedLogs(ctx); err != nil {
			return err
		}
	}
	b.sentEarlierPart = true
	return b.storePart(event.ID{})
}

// storePart stores the commits that were gathered. If session is not zero, that publishes the log.
func (b *logBuilder) storePart(session event.ID) error {
	l := b.log
	args := []any{l.heartbeat.id, int64(b.floor), int64(b.first), b.lasts, b.frames, nullableUUID(session)}
	err := l.fencedWrite("create the session", `SELECT refold.build_log($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17)`,
		append(args, l.listing.values()...)...)
	b.first = l.Head() + 1
	b.lasts = nil
	b.frames = nil
	b.size = 0
	return err
}

// discard removes what a failed creation may have stored. If the database fails here too, a
// whole log stays, as after a crash, and parts wait for the next eraseUnpublishedLogs.
func (b *logBuilder) discard() error {
	if b.sentEarlierPart || b.sentLastPart {
		return b.log.erase()
	}
	b.log.closeUnleased()
	return nil
}

func (s *Store) eraseUnpublishedLogs(ctx context.Context) error {
	return s.writes.exec(ctx, "delete half-made sessions", `SELECT refold.erase_unpublished_logs()`)
}
