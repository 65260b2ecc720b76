package postgres_test

import (
	"context"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/uuid"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/event"
)

func (w *world) find(catalog eventlog.Catalog, query eventlog.Query, describe eventlog.Describer) (found []eventlog.Listing) {
	w.Helper()
	for listing, err := range catalog.Find(w.Context(), query, describe) {
		w.ok(err)
		found = append(found, listing)
	}
	return found
}

func TestFindAgreesWithAFilterOverAllRows(t *testing.T) {
	w := newWorld(t)
	testCatalog(w, w.cluster.URL())
}

func testCatalog(w *world, url string) {
	ctx, store, random := w.Context(), w.storeAt(url), rand.New(rand.NewPCG(1, 2))
	north, gold := eventlog.LabelDigest("tenant", "north"), eventlog.LabelDigest("plan", "gold")
	randomListing := func(session event.ID) eventlog.Listing {
		return eventlog.Listing{
			Session: session, Parent: event.ID{byte(random.IntN(2))}, Updated: event.Time(1 + 300*random.IntN(20)),
			Labels: [][]eventlog.Digest{nil, {north}, {north, gold}}[random.IntN(3)], Pool: eventlog.Digest{byte(random.IntN(3))},
			Unfinished: random.IntN(2) == 0, Runnable: random.IntN(2) == 0, Waiting: event.Time(random.IntN(2) * 77),
		}
	}
	withListing := func(at event.Seq, listing eventlog.Listing) eventlog.Commit {
		c := commit(at)
		c.Listing = &listing
		return c
	}

	var all []eventlog.Listing
	unlisted, leased := map[event.ID]eventlog.Listing{}, map[event.ID]bool{}
	for i := range 80 {
		listing := randomListing(uuid.New())
		all = append(all, listing)
		var log eventlog.Log
		switch i % 4 {
		case 0: // from a writer that gives no row
			log = w.create(store, listing.Session, commit(1))
			unlisted[listing.Session] = listing
		case 1: // replaced by an append
			log = w.create(store, listing.Session, withListing(1, randomListing(listing.Session)))
			w.ok(log.Append(ctx, withListing(2, listing)))
		default: // kept through an open, and through an append that has no row
			w.ok(w.create(store, listing.Session, withListing(1, listing), commit(2)).Close())
			log = must(store.Open(ctx, listing.Session))
			w.ok(log.Append(ctx, commit(3)))
		}
		leased[listing.Session] = i%3 == 0
		if !leased[listing.Session] {
			w.ok(log.Close())
		}
	}
	slices.SortFunc(all, func(a, b eventlog.Listing) int {
		return a.Position().Compare(b.Position())
	})
	describe := func(_ context.Context, session event.ID) (eventlog.Listing, error) {
		listing, ok := unlisted[session]
		if !ok {
			w.Errorf("session %s has a row, and was described", session)
		}
		return listing, nil
	}

	for _, query := range []eventlog.Query{
		{}, {Labels: []eventlog.Digest{north}}, {Labels: []eventlog.Digest{gold, north}}, {Pool: eventlog.Digest{1}}, {Parent: event.ID{1}},
		{Unfinished: true}, {Waiting: true}, {Pool: eventlog.Digest{2}, Runnable: true, Unleased: true},
	} {
		want := slices.DeleteFunc(slices.Clone(all), func(l eventlog.Listing) bool { return !query.Matches(&l) || query.Unleased && leased[l.Session] })
		for len(want) > 1 {
			if got := w.find(store, query, describe); !cmp.Equal(got, want) {
				w.Fatalf("%+v found other rows (-want +got):\n%s", query, cmp.Diff(want, got))
			}
			seen := len(want) / 2
			query.After = eventlog.Position{Updated: want[seen-1].Updated, Session: want[seen-1].Session}
			want = want[seen:]
		}
	}
}

func TestFindReadsFewRowsOfALargeCatalog(t *testing.T) {
	w := newWorld(t)
	w.ok(w.store().Prepare(t.Context()))
	// One session in a thousand has each of the rare properties.
	rare := eventlog.Digest(uuid.MustParse("00000000-0000-0000-0000-000000000001"))
	w.exec(`INSERT INTO logs (id, session, floor, head, epoch, updated, updated_second, labels, pool, parent, unfinished, runnable, waiting)
		SELECT gen_random_uuid(), gen_random_uuid(), 1, 1, gen_random_uuid(), n * 500, n / 2, ARRAY[k], k, k, rare, rare, CASE WHEN rare THEN 1 END
		FROM (SELECT n, lpad(to_hex(n % 1000), 32, '0')::uuid AS k, n % 1000 = 1 AS rare FROM generate_series(1, 20000) n) numbered;
		ANALYZE logs`)
	rowsRead := func() int {
		w.eventually("the store's connections have reported", func() bool {
			return w.count("SELECT count(*) FROM pg_stat_activity WHERE application_name = '"+w.opts.Schema+"'") == 0
		})
		return w.count("SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_user_tables WHERE relid = 'logs'::regclass")
	}
	store, before := w.storeAt(w.cluster.URL()+"&application_name="+w.opts.Schema), rowsRead()
	for _, query := range []eventlog.Query{
		{Labels: []eventlog.Digest{rare}}, {Pool: rare}, {Parent: event.ID(rare)}, {Unfinished: true}, {Waiting: true},
		{Pool: rare, Runnable: true, Unleased: true}, {After: eventlog.Position{Updated: 21 * 500}},
	} {
		if found := len(w.find(store, query, nil)); found != 20 {
			t.Errorf("%+v found %d sessions, want 20", query, found)
		}
	}
	w.ok(store.Close())
	if read := rowsRead() - before; read == 0 || read > 1000 {
		t.Errorf("finding 140 sessions read %d rows", read)
	}
}
