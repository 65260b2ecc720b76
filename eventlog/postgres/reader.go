package postgres

import (
	"context"
	"encoding/binary"
	"errors"
	"iter"
	"sync/atomic"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/event"
)

// A read fetches commits in pages, and holds no connection between them. Pages start
// small, because many reads stop early.
const (
	firstPageRows = 32
	maxPageRows   = 2048
	maxPageBytes  = 2 << 20 // a page ends with the frame that reaches this size
)

// These statements take a log, the position to start from, the position to stop at, and the limits of a page.
const (
	forwardPage = `
		SELECT last, frame FROM (
			SELECT last, frame, sum(octet_length(frame)) OVER (ORDER BY last ROWS UNBOUNDED PRECEDING) - octet_length(frame) AS bytes_before
			FROM (SELECT last, frame FROM refold.commits WHERE log = $1 AND last >= $2 AND last <= $3 ORDER BY last LIMIT $4) page
		) sized WHERE bytes_before < $5 ORDER BY last`
	backwardPage = `
		SELECT last, frame FROM (
			SELECT last, frame, sum(octet_length(frame)) OVER (ORDER BY last DESC ROWS UNBOUNDED PRECEDING) - octet_length(frame) AS bytes_before
			FROM (
				SELECT last, frame FROM refold.commits
				WHERE log = $1 AND last >= $3 AND last <= (SELECT min(last) FROM refold.commits WHERE log = $1 AND last >= $2)
				ORDER BY last DESC LIMIT $4) page
		) sized WHERE bytes_before < $5 ORDER BY last DESC`
)

var (
	errRowMissing   = errors.New("the commit's row is missing")
	errRowMisplaced = errors.New("the row holds another position's commit")
)

// reader reads one log, up to a head.
type reader struct {
	store   *Store
	session event.ID
	id      uuid.UUID
	framer  eventlog.Framer
	head    atomic.Uint64
	url     string

	prefetched prefetched // by ReadEach, and otherwise empty
}

func (s *Store) newReader(session event.ID, id uuid.UUID, head event.Seq) *reader {
	r := &reader{store: s, session: session, id: id, framer: eventlog.NewFramer(session)}
	r.url = s.location + "#" + s.opts.Schema + "/" + session.String()
	r.head.Store(uint64(head))
	return r
}

// Location implements [eventlog.Reader].
func (r *reader) Location() string { return r.url }

// Head implements [eventlog.Reader].
func (r *reader) Head() event.Seq { return event.Seq(r.head.Load()) }

// Floor implements [eventlog.Reader].
func (r *reader) Floor(ctx context.Context) (event.Seq, error) {
	if r.prefetched.floor != 0 {
		return r.prefetched.floor, nil
	}
	return r.readFloor(ctx)
}

func (r *reader) readFloor(ctx context.Context) (event.Seq, error) {
	floors, err := queryAll(ctx, r.store.reads, "read the log", pgx.RowTo[event.Seq], `SELECT floor FROM refold.logs WHERE id = $1`, r.id)
	if err != nil {
		return 0, err
	}
	if len(floors) == 0 {
		return 0, &eventlog.NotFoundError{Session: r.session}
	}
	return floors[0], nil
}

// Forward implements [eventlog.Reader].
func (r *reader) Forward(ctx context.Context, from event.Seq) eventlog.Commits {
	return func(yield func(eventlog.Commit, error) bool) {
		r.walk(ctx, forward, max(from, 1), r.Head(), yield)
	}
}

// Backward implements [eventlog.Reader].
func (r *reader) Backward(ctx context.Context, from event.Seq) eventlog.Commits {
	return func(yield func(eventlog.Commit, error) bool) {
		r.walk(ctx, backward, min(from, r.Head()), 1, yield)
	}
}

// direction is the order in which a log is read.
type direction struct {
	isBackward bool
	pageSQL    string
	next       func(first, last event.Seq) event.Seq // the position that follows a commit
	isPast     func(position, end event.Seq) bool
}

var (
	forward = direction{
		pageSQL: forwardPage,
		next:    func(_, last event.Seq) event.Seq { return last + 1 },
		isPast:  func(position, end event.Seq) bool { return position > end },
	}
	backward = direction{
		isBackward: true,
		pageSQL:    backwardPage,
		next:       func(first, _ event.Seq) event.Seq { return first - 1 },
		isPast:     func(position, end event.Seq) bool { return position < end },
	}
)

// walk yields the commits from the one that holds position to the one that holds end, and checks that none is missing.
func (r *reader) walk(ctx context.Context, dir direction, position, end event.Seq, yield func(eventlog.Commit, error) bool) {
	for pageSize := firstPageRows; !dir.isPast(position, end); pageSize = min(4*pageSize, maxPageRows) {
		var err error
		page := r.prefetched.page(dir, position)
		if len(page) == 0 {
			page, err = r.readPage(ctx, dir.pageSQL, position, end, pageSize)
		}
		if err == nil && len(page) == 0 {
			err = r.explainGap(ctx, position)
		}
		if err != nil {
			yield(eventlog.Commit{}, err)
			return
		}
		for _, row := range page {
			commit, err := r.parse(row)
			if err == nil && (position < commit.First || position > commit.Last()) {
				err = r.explainGap(ctx, position)
			}
			if err != nil {
				yield(eventlog.Commit{}, err)
				return
			}
			if !yield(commit, nil) {
				return
			}
			position = dir.next(commit.First, commit.Last())
		}
	}
}

// commitRow is a row of the table commits.
type commitRow struct {
	last  int64
	frame []byte
}

func (r *reader) readPage(ctx context.Context, sql string, from, end event.Seq, pageSize int) ([]commitRow, error) {
	scan := func(row pgx.CollectableRow) (c commitRow, err error) {
		err = row.Scan(&c.last, &c.frame)
		return c, err
	}
	return queryAll(ctx, r.store.reads, "read the log", scan, sql, r.id, int64(from), int64(end), pageSize, maxPageBytes)
}

// parse checks a row's frame, and returns its commit.
func (r *reader) parse(row commitRow) (eventlog.Commit, error) {
	frame, err := r.framer.Parse(row.frame)
	if err == nil && int64(frame.Last()) != row.last {
		err = errRowMisplaced
	}
	if _, isNewer := errors.AsType[*eventlog.FormatError](err); isNewer {
		return eventlog.Commit{}, err
	}
	if err != nil {
		return eventlog.Commit{}, &eventlog.CorruptError{Session: r.session, Origin: originOf(row.last), Cause: err}
	}
	frame.Origin = originOf(row.last)
	return frame.Commit, nil
}

// originOf names the table, and the position of a row in it.
func originOf(position int64) eventlog.Origin {
	return eventlog.Origin{Segment: "commits", Offset: position}
}

// explainGap says why no row holds a position: the log was deleted or pruned, or it is damaged.
func (r *reader) explainGap(ctx context.Context, position event.Seq) error {
	floor, err := r.readFloor(ctx)
	if err != nil {
		return err
	}
	if position < floor {
		return &eventlog.TruncatedError{Floor: floor}
	}
	return &eventlog.CorruptError{Session: r.session, Origin: originOf(int64(position)), Cause: errRowMissing}
}

// cacheRow is a row of the table caches.
type cacheRow struct {
	eventlog.Cache
	Checksum int64
}

// Cache implements [eventlog.Reader].
func (r *reader) Cache(ctx context.Context, kind eventlog.CacheKind) (eventlog.Cache, bool) {
	row, isPrefetched := r.prefetched.caches[kind]
	if !isPrefetched {
		row = r.readCache(ctx, kind)
	}
	if row == nil || row.Checksum != r.cacheChecksum(kind, row.Cache) {
		return eventlog.Cache{}, false
	}
	return row.Cache, true
}

// readCache returns nil if there is no cache or it cannot be read.
func (r *reader) readCache(ctx context.Context, kind eventlog.CacheKind) *cacheRow {
	rows, err := queryAll(ctx, r.store.reads, "read a cache", pgx.RowToAddrOfStructByPos[cacheRow],
		`SELECT at, data, checksum FROM refold.caches WHERE log = $1 AND kind = $2 AND at <= $3`, r.id, string(kind), int64(r.Head()))
	if err != nil || len(rows) == 0 {
		return nil
	}
	return rows[0]
}

func (r *reader) cacheChecksum(kind eventlog.CacheKind, cache eventlog.Cache) int64 {
	return int64(r.framer.Sum(r.id[:], []byte(kind), binary.BigEndian.AppendUint64(nil, uint64(cache.At)), cache.Data))
}

// rowsUpTo yields a log's rows as they are, damaged ones too.
func (r *reader) rowsUpTo(ctx context.Context, end event.Seq) iter.Seq2[commitRow, error] {
	return func(yield func(commitRow, error) bool) {
		for position := event.Seq(1); position <= end; {
			page, err := r.readPage(ctx, forwardPage, position, end, maxPageRows)
			if err != nil {
				yield(commitRow{}, err)
				return
			}
			if len(page) == 0 {
				return
			}
			for _, row := range page {
				if !yield(row, nil) {
					return
				}
				position = event.Seq(row.last) + 1
			}
		}
	}
}
