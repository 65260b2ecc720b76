package postgres_test

import (
	"context"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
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
			Unfinished: random.IntN(2) == 0, Due: event.Time(random.IntN(4)), Waiting: event.Time(random.IntN(2) * 77),
			Name: eventlog.Digest{byte(random.IntN(3))}, Marks: eventlog.Marks(random.IntN(8)),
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
		switch i % 5 {
		case 0: // from a writer that gives no row
			log = w.create(store, listing.Session, commit(1))
			unlisted[listing.Session] = listing
		case 4: // from a host of schema 1
			log = w.create(store, listing.Session, withListing(1, listing))
			w.exec("UPDATE logs SET runnable = due IS NOT NULL, name = NULL, due = NULL, marks = NULL WHERE session = '" + listing.Session.String() + "'")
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
		{Unfinished: true}, {Waiting: true}, {Pool: eventlog.Digest{2}, DueBy: 2, Unleased: true}, {DueBy: 1},
		{Name: eventlog.Digest{1}}, {Marks: 2}, {Marks: 5, Labels: []eventlog.Digest{north}}, {Marks: 1, DueBy: 3},
		{ShortID: all[0].Session.String()}, {ShortID: all[1].Session.String()[:9]}, {ShortID: all[2].Session.String()[23:]},
		{ShortID: "a"}, {ShortID: "-"}, {ShortID: "%"}, {ShortID: "\x00\xff"},
	} {
		want := slices.DeleteFunc(slices.Clone(all), func(l eventlog.Listing) bool { return !query.Matches(&l) || query.Unleased && leased[l.Session] })
		if count := must(store.Count(ctx, query, describe)); count != len(want) {
			w.Errorf("%+v counts %d rows, want %d", query, count, len(want))
		}
		for seen := 1; seen > 0; want = want[seen:] {
			if got := w.find(store, query, describe); !cmp.Equal(got, want, cmpopts.EquateEmpty()) {
				w.Fatalf("%+v found other rows (-want +got):\n%s", query, cmp.Diff(want, got))
			}
			if seen = len(want) / 2; seen > 0 {
				query.After = want[seen-1].Position()
			}
		}
	}
}

func TestFindReadsFewRowsOfALargeCatalog(t *testing.T) {
	w := newWorld(t)
	w.ok(w.store().Prepare(t.Context()))
	// One session in a thousand has each of the rare properties. The others sleep, and the oldest tenth has failed too.
	rare := eventlog.Digest(uuid.MustParse("00000000-0000-0000-0000-000000000001"))
	w.exec(`INSERT INTO logs (id, session, floor, head, epoch, updated, updated_second, labels, pool, parent, name, unfinished, waiting, due, marks)
		SELECT gen_random_uuid(), (CASE WHEN rare THEN 'abcdef' || left(md5(n::text), 20) || '123456' ELSE md5(n::text) END)::uuid,
			1, 1, gen_random_uuid(), n * 500, n / 2, ARRAY[k], k, k, k, rare, CASE WHEN rare THEN 1 END,
			CASE WHEN rare THEN 5 ELSE 1000 + n END, CASE WHEN rare THEN 4 WHEN n < 2000 THEN 66 ELSE 64 END
		FROM (SELECT n, lpad(to_hex(n % 1000), 32, '0')::uuid AS k, n % 1000 = 1 AS rare FROM generate_series(1, 20000) n) numbered;
		ANALYZE logs`)
	rowsRead := func() int {
		w.awaitStatistics()
		return w.count("SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_user_tables WHERE relid = 'logs'::regclass")
	}
	for _, query := range []eventlog.Query{
		{Labels: []eventlog.Digest{rare}}, {Pool: rare}, {Parent: event.ID(rare)}, {Name: rare}, {Unfinished: true}, {Waiting: true},
		{Pool: rare, DueBy: 9, Unleased: true}, {DueBy: 9}, {ShortID: "abcdef"}, {ShortID: "123456"},
		{Marks: eventlog.MarkUnknown}, {Marks: eventlog.MarkFailed}, {Marks: eventlog.MarkTimer}, {After: eventlog.Position{Updated: 21 * 500}},
	} {
		before, found := rowsRead(), 0
		store := w.namedStore()
		for _, err := range store.Find(t.Context(), query, nil) {
			w.ok(err)
			if found++; found == 20 {
				break
			}
		}
		w.ok(store.Close())
		if read := rowsRead() - before; found != 20 || read == 0 || read > 150 {
			t.Errorf("%+v read %d rows to find %d sessions", query, read, found)
		}
	}
}
