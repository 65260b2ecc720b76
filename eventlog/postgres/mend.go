package postgres

import (
	"context"
	"math"
	"sync"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/event"
)

const (
	mendTime     = time.Second
	mendPageRows = 256
)

// mendProgress is how far the outdated rows have been mended. The newest come first, since lists show those.
type mendProgress struct {
	mu   sync.Mutex
	last *outdatedLog // nil at the start of a pass
}

// outdatedLog is a log that nobody held when it was seen, and whose row is outdated or was never given.
type outdatedLog struct {
	Second    int64 // the greatest, for a row that has no time
	ID, Epoch uuid.UUID
	Session   event.ID
	Head      int64
}

// MendCatalog implements [eventlog.Mender]. It completes the rows that hosts of schema 1 wrote.
func (s *Store) MendCatalog(ctx context.Context, describe eventlog.Describer) error {
	if !s.writes.everWritable.Load() {
		return nil
	}
	progress := &s.mending
	progress.mu.Lock()
	defer progress.mu.Unlock()
	for stopAt := time.Now().Add(mendTime); ; {
		logs, err := s.outdatedLogsAfter(ctx, progress.last)
		if err != nil {
			return err
		}
		for _, outdated := range logs {
			if err := s.mend(ctx, outdated, describe); err != nil {
				return err
			}
			progress.last = &outdated
			if time.Now().After(stopAt) {
				return nil
			}
		}
		if len(logs) < mendPageRows {
			progress.last = nil
			return nil
		}
	}
}

func (s *Store) outdatedLogsAfter(ctx context.Context, last *outdatedLog) ([]outdatedLog, error) {
	if last == nil {
		last = &outdatedLog{Second: math.MaxInt64, ID: uuid.Max}
	}
	const columnsAndRows = `id, epoch, session, head FROM refold.logs l WHERE marks IS NULL AND session IS NOT NULL AND ` + isUnleased
	return queryAll(ctx, s.reads, "find outdated rows of the catalog", pgx.RowToStructByPos[outdatedLog], `
		(SELECT $4::bigint, `+columnsAndRows+` AND updated_second IS NULL AND ($4, id) < ($1::bigint, $2::uuid))
		UNION ALL
		(SELECT updated_second, `+columnsAndRows+` AND updated_second <= $1 AND (updated_second, id) < ($1, $2)
			ORDER BY updated_second DESC, id DESC LIMIT $3)
		ORDER BY 1 DESC, 2 DESC LIMIT $3`, last.Second, last.ID, mendPageRows, int64(math.MaxInt64))
}

// mend stores a log's row. If the log cannot be read, the row stays as it is.
func (s *Store) mend(ctx context.Context, outdated outdatedLog, describe eventlog.Describer) error {
	listing, err := describe(ctx, outdated.Session)
	if err != nil {
		return ctx.Err()
	}
	columns := columnsOf(&listing)
	return s.writes.exec(ctx, "mend the catalog", `SELECT refold.mend_listing($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12)`,
		append([]any{outdated.ID, outdated.Epoch, outdated.Head}, columns.values()...)...)
}
