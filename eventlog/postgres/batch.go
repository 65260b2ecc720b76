package postgres

import (
	"cmp"
	"context"
	"slices"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/event"
)

// maxPrefetchBytes is shared equally among the logs that are read together, once for caches and once for commits.
const maxPrefetchBytes = 32 << 20

// prefetched is what a reader was given in advance.
type prefetched struct {
	floor  event.Seq
	caches map[eventlog.CacheKind]*cacheRow // nil for one that is known to be absent
	tail   []commitRow                      // the log's last commits
}

// ReadEach implements [eventlog.BatchReader], in three queries.
func (s *Store) ReadEach(ctx context.Context, sessions []event.ID, caches ...eventlog.CacheKind) ([]eventlog.Reader, error) {
	type foundLog struct {
		Session, ID uuid.UUID
		Floor, Head event.Seq
	}
	logs, err := queryIfCreated(ctx, s, "look sessions up", pgx.RowToStructByPos[foundLog],
		`SELECT session, id, floor, head FROM refold.logs WHERE session = ANY($1)`, uuidArray(sessions))
	if err != nil {
		return nil, err
	}
	batch := readerBatch{store: s}
	bySession := map[event.ID]eventlog.Reader{}
	for _, found := range logs {
		r := s.newReader(found.Session, found.ID, found.Head)
		r.prefetched = prefetched{floor: found.Floor, caches: map[eventlog.CacheKind]*cacheRow{}}
		batch.readers = append(batch.readers, r)
		bySession[found.Session] = r
	}
	if err := batch.prefetch(ctx, caches); err != nil {
		return nil, err
	}
	return arrayOf(sessions, func(session event.ID) eventlog.Reader { return bySession[session] }), nil
}

// readerBatch is readers that fetch together.
type readerBatch struct {
	store   *Store
	readers []*reader
}

func (b readerBatch) prefetch(ctx context.Context, kinds []eventlog.CacheKind) error {
	if len(b.readers) == 0 {
		return nil
	}
	if err := b.fetchCaches(ctx, kinds); err != nil {
		return err
	}
	return b.fetchTails(ctx)
}

// firstArguments returns the logs, their heads, and how many bytes each may fetch.
func (b readerBatch) firstArguments() []any {
	return []any{
		uuidArray(arrayOf(b.readers, func(r *reader) uuid.UUID { return r.id })),
		arrayOf(b.readers, func(r *reader) int64 { return int64(r.Head()) }),
		min(maxPrefetchBytes/len(b.readers), maxPageBytes),
	}
}

func (b readerBatch) fetchCaches(ctx context.Context, kinds []eventlog.CacheKind) error {
	type readersCache struct {
		Reader int
		Kind   eventlog.CacheKind
		cacheRow
	}
	rows, err := queryAll(ctx, b.store.reads, "read caches", pgx.RowToStructByPos[readersCache], `
		SELECT l.n - 1, c.kind, c.at, CASE WHEN octet_length(c.data) <= $3 THEN c.data END, c.checksum
		FROM unnest($1::uuid[], $2::bigint[]) WITH ORDINALITY AS l (id, head, n)
		JOIN refold.caches c ON c.log = l.id AND c.at <= l.head AND c.kind = ANY($4)`,
		append(b.firstArguments(), arrayOf(kinds, func(kind eventlog.CacheKind) string { return string(kind) }))...)
	if err != nil {
		return err
	}
	for _, r := range b.readers {
		for _, kind := range kinds {
			r.prefetched.caches[kind] = nil
		}
	}
	for _, row := range rows {
		caches := b.readers[row.Reader].prefetched.caches
		caches[row.Kind] = &row.cacheRow
		if isTooLarge := row.Data == nil; isTooLarge {
			delete(caches, row.Kind)
		}
	}
	return nil
}

// fetchTails reads each log backwards, to its oldest cache or until it has its share of bytes.
func (b readerBatch) fetchTails(ctx context.Context) error {
	type readersCommit struct {
		reader int
		commitRow
	}
	scan := func(row pgx.CollectableRow) (c readersCommit, err error) {
		err = row.Scan(&c.reader, &c.last, &c.frame)
		return c, err
	}
	rows, err := queryAll(ctx, b.store.reads, "read logs", scan, `
		SELECT l.n - 1, c.last, c.frame
		FROM unnest($1::uuid[], $2::bigint[], $4::bigint[]) WITH ORDINALITY AS l (id, head, oldest, n), LATERAL (
			SELECT last, frame, sum(octet_length(frame)) OVER (ORDER BY last DESC ROWS UNBOUNDED PRECEDING) AS bytes
			FROM refold.commits WHERE log = l.id AND last BETWEEN l.oldest AND l.head ORDER BY last DESC LIMIT $5) c
		WHERE c.bytes <= $3::bigint`,
		append(b.firstArguments(), arrayOf(b.readers, func(r *reader) int64 { return int64(r.prefetched.oldestCache()) }), maxPageRows)...)
	for _, row := range rows {
		fetched := &b.readers[row.reader].prefetched
		fetched.tail = append(fetched.tail, row.commitRow)
	}
	for _, r := range b.readers {
		slices.SortFunc(r.prefetched.tail, func(a, b commitRow) int { return compareLast(a, event.Seq(b.last)) })
	}
	return err
}

// oldestCache returns the position of the oldest cache, or zero if one is absent.
func (p *prefetched) oldestCache() event.Seq {
	var positions []event.Seq
	for _, row := range p.caches {
		if row == nil {
			return 0
		}
		positions = append(positions, row.At)
	}
	if len(positions) == 0 {
		return 0
	}
	return slices.Min(positions)
}

// page returns the prefetched rows from the one that holds position on, or none if that one was not fetched.
func (p *prefetched) page(dir direction, position event.Seq) []commitRow {
	i, _ := slices.BinarySearchFunc(p.tail, position, compareLast)
	if i == len(p.tail) {
		return nil
	}
	if frame, ok := eventlog.PeekFrame(p.tail[i].frame); !ok || frame.First > position {
		return nil
	}
	if !dir.isBackward {
		return p.tail[i:]
	}
	rows := slices.Clone(p.tail[:i+1])
	slices.Reverse(rows)
	return rows
}

func compareLast(row commitRow, position event.Seq) int {
	return cmp.Compare(row.last, int64(position))
}
