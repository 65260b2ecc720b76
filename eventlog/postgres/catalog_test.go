package postgres_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/eventlog/postgres"
	"github.com/refold/refold/eventlog/postgres/pgtest"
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

// rare is a digest that the sessions of fillCatalog seldom have.
var rare = eventlog.Digest(uuid.MustParse("00000000-0000-0000-0000-000000000001"))

// fillCatalog returns SQL that stores rows, twenty of which have each of the rare properties. The others sleep, and the oldest tenth has failed too.
func fillCatalog(sessions int) string {
	return fmt.Sprintf(`INSERT INTO logs (id, session, floor, head, epoch, updated, updated_second, labels, pool, parent, name, unfinished, waiting, due, marks)
		SELECT gen_random_uuid(), (CASE WHEN rare THEN 'abcdef' || left(md5(n::text), 20) || '123456' ELSE md5(n::text) END)::uuid,
			1, 1, gen_random_uuid(), n * 500, n / 2, ARRAY[k], k, k, k, rare, CASE WHEN rare THEN 1 END,
			CASE WHEN rare THEN 5 ELSE 1000 + n END, CASE WHEN rare THEN 4 WHEN n < %[1]d / 10 THEN 66 ELSE 64 END
		FROM (SELECT n, lpad(to_hex(n %% %[2]d), 32, '0')::uuid AS k, n %% %[2]d = 1 AS rare FROM generate_series(1, %[1]d) n) numbered;
		ANALYZE logs`, sessions, sessions/pageSize)
}

const pageSize = 20

// filters each match at least a page of the rows of fillCatalog.
var filters = map[string]eventlog.Query{
	"label": {Labels: []eventlog.Digest{rare}}, "pool": {Pool: rare}, "parent": {Parent: event.ID(rare)}, "name": {Name: rare},
	"unfinished": {Unfinished: true}, "waiting": {Waiting: true}, "prefix": {ShortID: "abcdef"}, "suffix": {ShortID: "123456"},
	"due": {DueBy: 9}, "adoptable": {Pool: rare, DueBy: 9, Unleased: true}, "last-page": {After: eventlog.Position{Updated: 21 * 500}},
	"rare-mark": {Marks: eventlog.MarkUnknown}, "old-mark": {Marks: eventlog.MarkFailed}, "common-mark": {Marks: eventlog.MarkTimer},
}

func readFirstPage(t testing.TB, store *postgres.Store, query eventlog.Query) {
	found := 0
	for _, err := range store.Find(t.Context(), query, nil) {
		pgtest.Require(t, err)
		if found++; found == pageSize {
			return
		}
	}
	t.Fatalf("%+v found %d sessions", query, found)
}

// BenchmarkFirstPage measures each filter on a small and a large catalog.
func BenchmarkFirstPage(b *testing.B) {
	pgtest.Require(b, launchErr)
	sizes := []int{1000, 100_000}
	if testing.Short() {
		sizes = sizes[:1]
	}
	for _, sessions := range sizes {
		url := must(sharedCluster.NewDatabase(b.Context()))
		store := must(postgres.Connect(b.Context(), url, postgres.Options{}))
		pgtest.Require(b, store.Migrate(b.Context()))
		conn := must(pgx.Connect(b.Context(), url+"&search_path=refold"))
		must(conn.Exec(b.Context(), fillCatalog(sessions)))
		for _, name := range slices.Sorted(maps.Keys(filters)) {
			b.Run(fmt.Sprintf("%s/sessions=%d", name, sessions), func(b *testing.B) {
				for b.Loop() {
					readFirstPage(b, store, filters[name])
				}
			})
		}
		pgtest.Require(b, errors.Join(conn.Close(b.Context()), store.Close()))
	}
}

func TestFindReadsFewRowsOfALargeCatalog(t *testing.T) {
	w := newWorld(t)
	w.ok(w.store().Migrate(t.Context()))
	w.exec(fillCatalog(20_000))
	rowsRead := func() int {
		w.awaitStatistics()
		return w.count("SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_user_tables WHERE relid = 'logs'::regclass")
	}
	for name, query := range filters {
		before, store := rowsRead(), w.namedStore()
		readFirstPage(t, store, query)
		w.ok(store.Close())
		if read := rowsRead() - before; read == 0 || read > 150 {
			t.Errorf("the first page by %s read %d rows", name, read)
		}
	}
}

func TestAnIdlePollPassesBySessionsThatWereOnceDue(t *testing.T) {
	const sessions, polls = 10_000, 50
	w := newWorld(t)
	w.ok(w.store().Migrate(t.Context()))
	// The statistics were taken while all were running, and no vacuum has come since they began to sleep.
	w.exec("ALTER TABLE logs SET (autovacuum_enabled = off);" + fillCatalog(sessions))
	w.exec("UPDATE logs SET due = 1, pool = '" + uuid.UUID(rare).String() + "'; ANALYZE logs")
	w.exec("UPDATE logs SET due = 100000")
	rowsAndEntriesRead := func() int {
		w.awaitStatistics()
		return w.count(`SELECT seq_tup_read + (SELECT sum(idx_tup_read) FROM pg_stat_user_indexes i WHERE i.relid = t.relid)
			FROM pg_stat_user_tables t WHERE relid = 'logs'::regclass`)
	}
	before, store := rowsAndEntriesRead(), w.namedStore()
	for range polls {
		if due := w.find(store, eventlog.Query{Pool: rare, DueBy: 9, Unleased: true}, nil); len(due) > 0 {
			t.Fatalf("%d sessions are due", len(due))
		}
	}
	w.ok(store.Close())
	if read := rowsAndEntriesRead() - before; read > 10*sessions {
		t.Errorf("%d polls that found nothing read %d rows and index entries", polls, read)
	}
}
