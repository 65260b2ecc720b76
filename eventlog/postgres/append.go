package postgres

import (
	"context"
	"slices"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/refold/refold/eventlog"
)

// pendingAppend is one commit on its way to the database.
type pendingAppend struct {
	log    *log
	commit eventlog.Commit

	// changesIndexedColumns is false if the log's listing stays as it is, apart from another time in the same second.
	changesIndexedColumns bool

	// wake gives the waiting caller a batch to send, or nil once another caller has sent its commit.
	wake chan []*pendingAppend

	stored bool // false with no error means that it was fenced out
	err    error
}

// append stores a commit, and reports whether it passed the fence.
func (h *heartbeat) append(p *pendingAppend) (stored bool, err error) {
	h.appends.submit(p, h.send)
	return p.stored, p.err
}

// send appends a batch in one statement, and records the outcome of each commit.
func (h *heartbeat) send(batch []*pendingAppend) {
	var refusedEpochs []uuid.UUID
	err := h.store.writes.do(h.alive, "append to the log", func(ctx context.Context, c conn) (err error) {
		refusedEpochs, err = appendBatch(ctx, c, batch)
		return err
	})
	for _, p := range batch {
		p.stored = err == nil && !slices.Contains(refusedEpochs, p.log.epoch)
		p.err = err
	}
}

// appendBatch returns the epochs of the commits that were fenced out. The others are now stored.
func appendBatch(ctx context.Context, c conn, batch []*pendingAppend) (refusedEpochs []uuid.UUID, err error) {
	c, err = c.preparingIfDirect(ctx)
	if err != nil {
		return nil, err
	}
	if c.prepares() && len(batch) == 1 {
		stored, err := appendAlone(ctx, c, batch[0])
		if stored || err != nil {
			return nil, err
		}
	}
	frames := joinFrames(batch)
	err = c.queryRow(ctx, `SELECT refold.append($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16)`,
		arrayOf(batch, func(p *pendingAppend) pgtype.UUID { return nullableUUID(p.log.id) }),
		arrayOf(batch, func(p *pendingAppend) pgtype.UUID { return nullableUUID(p.log.epoch) }),
		arrayOf(batch, func(p *pendingAppend) int64 { return int64(p.commit.First) }),
		arrayOf(batch, func(p *pendingAppend) int64 { return int64(p.commit.Last()) }),
		arrayOf(batch, func(p *pendingAppend) pgtype.Int8 { return p.log.listing.updated }),
		arrayOf(batch, func(p *pendingAppend) pgtype.UUID { return p.log.listing.parent }),
		arrayOf(batch, func(p *pendingAppend) pgtype.UUID { return p.log.listing.pool }),
		arrayOf(batch, func(p *pendingAppend) pgtype.Text { return p.log.listing.labels }),
		arrayOf(batch, func(p *pendingAppend) bool { return p.log.listing.unfinished }),
		arrayOf(batch, func(p *pendingAppend) pgtype.Int8 { return p.log.listing.waiting }),
		arrayOf(batch, func(p *pendingAppend) pgtype.UUID { return p.log.listing.name }),
		arrayOf(batch, func(p *pendingAppend) pgtype.Int8 { return p.log.listing.due }),
		arrayOf(batch, func(p *pendingAppend) pgtype.Int4 { return p.log.listing.marks }),
		frames.offsets, frames.sizes, frames.data,
	).Scan(&refusedEpochs)
	return refusedEpochs, err
}

// joinedFrames is the frames of a batch, one after another. They are sent as one value, after
// all others, because the driver would grow and copy its buffer many times for an array of frames.
type joinedFrames struct {
	data           []byte
	offsets, sizes []int32
}

func joinFrames(batch []*pendingAppend) joinedFrames {
	frames := joinedFrames{offsets: make([]int32, len(batch)), sizes: make([]int32, len(batch))}
	var total int32
	for i, p := range batch {
		frames.offsets[i] = total
		frames.sizes[i] = int32(frameSize(p.commit))
		total += frames.sizes[i]
	}
	frames.data = make([]byte, 0, total)
	for _, p := range batch {
		frames.data = p.log.appendFrame(frames.data, p.commit)
	}
	return frames
}

// appendAlone stores a batch of one commit, at half the server's cost. It handles only the usual case. If it
// stores nothing, the SQL function append finds out why: the commit is stored already, is fenced out, or would not be durable.
func appendAlone(ctx context.Context, c conn, p *pendingAppend) (stored bool, err error) {
	const (
		updateHead    = `WITH advanced AS (UPDATE refold.logs SET head = $4, updated = $6, runnable = false`
		updateIndexed = `,
			updated_second = $6::bigint / 1000, parent = $7, pool = $8, labels = $9, unfinished = $10, waiting = $11,
			name = $12, due = $13, marks = $14`
		fenceAndInsert = `
			WHERE id = $1 AND epoch = $2 AND head = $3
				AND current_setting('fsync') = 'on' AND current_setting('synchronous_commit') = 'on'
				AND current_setting('client_min_messages') <> 'error'
			RETURNING id)
			INSERT INTO refold.commits SELECT id, $4, $5 FROM advanced`
	)
	listing := &p.log.listing
	sql := updateHead + fenceAndInsert
	args := []any{
		nullableUUID(p.log.id), nullableUUID(p.log.epoch), int64(p.commit.First - 1), int64(p.commit.Last()),
		p.log.frameOf(p.commit),
	}
	if p.changesIndexedColumns {
		sql = updateHead + updateIndexed + fenceAndInsert
		args = append(args, listing.values()...)
	} else {
		args = append(args, listing.updated)
	}
	inserted, err := c.execCounting(ctx, sql, args...)
	return inserted == 1, err
}

// arrayOf returns one value of each row, as an array that the driver encodes without reflection.
func arrayOf[Row, Value any](rows []Row, valueOf func(Row) Value) pgtype.FlatArray[Value] {
	values := make([]Value, len(rows))
	for i, row := range rows {
		values[i] = valueOf(row)
	}
	return values
}
