package postgres_test

import (
	"slices"
	"testing"

	"github.com/google/uuid"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/eventlog/postgres"
	"github.com/refold/refold/eventlog/postgres/pgtest"
)

func (w *world) positions(commits eventlog.Commits) (positions []event.Seq) {
	w.Helper()
	for c, err := range commits {
		w.ok(err)
		positions = append(positions, c.First)
	}
	return positions
}

func TestLogsAreReadTogetherInAFewQueries(t *testing.T) {
	w, ctx := newWorld(t), t.Context()
	writer, sessions := w.store(), make([]event.ID, 20)
	for i := range sessions {
		sessions[i] = uuid.New()
		log := w.create(writer, sessions[i], commit(1), commit(2), commit(3), commit(4))
		if i%2 == 0 {
			w.ok(log.PutCache(ctx, eventlog.StateCache, eventlog.Cache{At: 3, Data: []byte("derived")}))
		}
	}
	pool, queries := pgtest.CountingPool(t, w.cluster.URL())
	store := must(postgres.New(pool, w.opts))
	defer store.Close()
	must(store.Exists(ctx))

	before := queries.Load()
	readers := must(store.ReadEach(ctx, sessions, eventlog.StateCache))
	for i, r := range readers {
		cache, hasCache := r.Cache(ctx, eventlog.StateCache)
		want := []event.Seq{1, 2, 3, 4}[cache.At:]
		if got := w.positions(r.Forward(ctx, cache.At+1)); hasCache != (i%2 == 0) || !slices.Equal(got, want) || must(r.Floor(ctx)) != 1 {
			t.Errorf("log %d has the cache %v and then the commits %v", i, cache, got)
		}
	}
	must(store.Survey(ctx, sessions))
	if made := queries.Load() - before; made != 4 {
		t.Errorf("reading and surveying took %d queries", made)
	}
	if got := w.positions(readers[0].Backward(ctx, 4)); !slices.Equal(got, []event.Seq{4, 3, 2, 1}) {
		t.Errorf("reading back past what was fetched gave %v", got)
	}
}

func TestWhatIsTooLargeToFetchInAdvanceIsStillRead(t *testing.T) {
	w, ctx, session := newWorld(t), t.Context(), uuid.New()
	store := w.store()
	w.ok(w.create(store, session, largeCommits(4)...).PutCache(ctx, eventlog.StateCache, eventlog.Cache{At: 1, Data: make([]byte, 3<<20)}))
	r := must(store.ReadEach(ctx, []event.ID{session}, eventlog.StateCache, eventlog.SummaryCache))[0]
	cache, _ := r.Cache(ctx, eventlog.StateCache)
	if got := w.positions(r.Forward(ctx, 1)); len(cache.Data) != 3<<20 || !slices.Equal(got, []event.Seq{1, 2, 3, 4}) {
		t.Errorf("got a cache of %d bytes and the commits %v", len(cache.Data), got)
	}
}
