package postgres_test

import (
	"bytes"
	"errors"
	"slices"
	"sync"
	"testing"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/eventlog/logtest"
	"github.com/refold/refold/eventlog/postgres"
	"github.com/refold/refold/eventlog/postgres/pgtest"
)

// faultyStore lets the suite break leases and lose answers.
type faultyStore struct {
	*postgres.Store
	*pgtest.Proxy
	world *world
}

func (s faultyStore) BreakLease(event.ID) eventlog.Store {
	s.world.exec("UPDATE hosts SET expires = now()")
	return s.world.store()
}

func TestSuite(t *testing.T) {
	logtest.Run(t, func(t *testing.T) eventlog.Store {
		w := newWorld(t)
		store, proxy := w.storeBehindProxy()
		return faultyStore{store, proxy, w}
	})
}

func TestSuiteBehindPgBouncer(t *testing.T) {
	url := pgtest.URL(newWorld(t).cluster.StartBouncer(t), "postgres")
	for name, parameters := range map[string]string{
		"DefaultPool":       "",
		"PoolWithoutCaches": "&default_query_exec_mode=exec&statement_cache_capacity=0&description_cache_capacity=0",
	} {
		t.Run(name, func(t *testing.T) {
			logtest.Run(t, func(t *testing.T) eventlog.Store { return newWorld(t).storeAt(url + parameters) })
			t.Run("Catalog", func(t *testing.T) { testCatalog(newWorld(t), url+parameters) })
			t.Run("Relay", func(t *testing.T) { testRelay(newWorld(t), url+parameters) })
		})
	}
}

func TestManySessionsShareConnectionsAndTransactions(t *testing.T) {
	const sessions, appends = 200, 10
	w := newWorld(t)
	store := w.namedStore()
	logs := make([]eventlog.Log, sessions)
	for i := range logs {
		logs[i] = w.create(store, uuid.New(), commit(1))
	}
	// One of them has been taken by another host, and must fail alone.
	w.exec("UPDATE logs SET epoch = gen_random_uuid() WHERE id = (SELECT id FROM logs LIMIT 1)")
	errs := make([]error, sessions)
	var wg sync.WaitGroup
	for i, log := range logs {
		wg.Go(func() {
			for at := event.Seq(2); at < 2+appends; at++ {
				errs[i] = log.Append(t.Context(), commit(at))
			}
		})
	}
	wg.Wait()
	failures := slices.DeleteFunc(errs, func(err error) bool { return err == nil })
	if len(failures) != 1 {
		t.Fatalf("the failures were %v, want one", failures)
	}
	_ = wantError[*eventlog.LeaseLostError](t, failures[0])
	if stored := w.count("SELECT count(*) FROM commits WHERE last > 1"); stored != (sessions-1)*appends {
		t.Errorf("%d commits are stored", stored)
	}
	if transactions := w.count("SELECT count(DISTINCT xmin::text) FROM commits WHERE last > 1"); transactions > sessions*appends/4 {
		t.Errorf("%d appends took %d transactions", sessions*appends, transactions)
	}
	if connections := w.count("SELECT count(*) FROM pg_stat_activity WHERE application_name = '" + w.opts.Schema + "'"); connections > 5 {
		t.Errorf("%d sessions use %d connections", sessions, connections)
	}
}

func TestHostsThatStartTogetherMakeOneSchema(t *testing.T) {
	w := newWorld(t)
	errs := make([]error, 8)
	var wg sync.WaitGroup
	for i := range errs {
		store := w.storeAt(w.cluster.URL() + "&default_transaction_isolation=serializable")
		wg.Go(func() { errs[i] = store.Prepare(t.Context()) })
	}
	wg.Wait()
	w.ok(errors.Join(errs...))
	if steps := w.count("SELECT count(*) FROM schema_version"); steps != 2 {
		t.Errorf("%d migrations were applied", steps)
	}
}

func TestReadingCreatesNothing(t *testing.T) {
	w := newWorld(t)
	store := w.store()
	_, err := store.Read(t.Context(), uuid.New())
	_ = wantError[*eventlog.NotFoundError](t, err)
	if len(must(store.List(t.Context()))) > 0 || len(w.find(store, eventlog.Query{}, nil)) > 0 {
		t.Error("an empty store has sessions")
	}
	w.ok(errors.Join(store.Fence(t.Context(), uuid.New()), store.Purge(t.Context(), uuid.New())))
	if must(store.Exists(t.Context())) || must(store.Count(t.Context(), eventlog.Query{}, nil)) > 0 {
		t.Error("the store exists, or counts sessions")
	}
	if w.count("SELECT count(*) FROM pg_namespace WHERE nspname = '"+w.opts.Schema+"'") > 0 {
		t.Error("reading made the schema")
	}
	session := uuid.New()
	w.create(w.store(), session, commit(1))
	w.wantPositions(store, session, 1)
}

func TestAUserNeedsOnlyASchemaOfItsOwn(t *testing.T) {
	w := newWorld(t)
	name := w.opts.Schema
	w.exec("CREATE ROLE " + name + " LOGIN PASSWORD 'plain'")
	url := "postgres://" + name + ":plain@" + w.cluster.Addr() + "/postgres"
	wantProblem(t, w.storeAt(url).Prepare(t.Context()), postgres.AccessDenied)
	w.exec("CREATE SCHEMA AUTHORIZATION " + name)
	w.create(w.storeAt(url), uuid.New(), commit(1))
}

func TestOnlyOneOfManyHostsGetsAFreeLease(t *testing.T) {
	w, session := newWorld(t), uuid.New()
	w.opts.HostName = "replica"
	w.ok(w.create(w.store(), session, commit(1)).Close())
	errs := make([]error, 6)
	var wg sync.WaitGroup
	for i := range errs {
		store := w.store()
		w.ok(store.Prepare(t.Context()))
		wg.Go(func() { _, errs[i] = store.Open(t.Context(), session) })
	}
	wg.Wait()
	losers := slices.DeleteFunc(errs, func(err error) bool { return err == nil })
	if len(losers) != 5 {
		t.Fatalf("%d of 6 hosts lost", len(losers))
	}
	for _, err := range losers {
		if owner := wantError[*eventlog.InUseError](t, err).Owner; owner != "replica" {
			t.Errorf("the owner is called %q", owner)
		}
	}
}

func largeCommits(count int) []eventlog.Commit {
	commits := make([]eventlog.Commit, count)
	for i := range commits {
		commits[i] = eventlog.Commit{First: event.Seq(i + 1), Count: 1, Payload: bytes.Repeat([]byte{byte(i)}, 1<<20)}
	}
	return commits
}

func TestALongLogIsCopiedOnAPoolOfOneConnection(t *testing.T) {
	w, ctx := newWorld(t), t.Context()
	pool := must(pgxpool.New(ctx, w.cluster.URL()+"&pool_max_conns=1"))
	defer pool.Close()
	store := must(postgres.New(pool, w.opts))
	defer store.Close()
	want := largeCommits(10)
	source := w.create(store, uuid.New(), want...)
	fork := must(store.Create(ctx, uuid.New(), source.Forward(ctx, 1)))
	want = append(want, eventlog.Commit{First: 11, Count: 1, Payload: make([]byte, 5<<20)})
	w.ok(fork.Append(ctx, want[10]))

	for _, commits := range []eventlog.Commits{fork.Forward(ctx, 1), fork.Backward(ctx, 11)} {
		read := 0
		for got, err := range commits {
			if err != nil || !bytes.Equal(got.Payload, want[got.First-1].Payload) {
				t.Fatalf("commit %d differs (%v)", got.First, err)
			}
			read++
		}
		if read != len(want) {
			t.Errorf("read %d commits, want %d", read, len(want))
		}
	}
}

func TestAHalfMadeLogIsNeverSeenAndLeavesNothing(t *testing.T) {
	w, ctx, session := newWorld(t), t.Context(), uuid.New()
	store, broken := w.store(), errors.New("the source broke")
	createUntil := func(interrupt func() error) error {
		_, err := store.Create(ctx, session, func(yield func(eventlog.Commit, error) bool) {
			sequence(largeCommits(6)...)(yield)
			if w.count("SELECT count(*) FROM commits") == 0 || len(must(store.List(ctx))) > 0 {
				t.Error("no part is stored, or the session is listed")
			}
			yield(commit(7), interrupt())
		})
		return err
	}
	if err := createUntil(func() error { return broken }); !errors.Is(err, broken) || w.count("SELECT count(*) FROM commits") > 0 {
		t.Fatalf("a failed creation gave %v, or left commits", err)
	}
	err := createUntil(func() error {
		w.exec("DELETE FROM hosts")
		other, id := w.store(), uuid.New()
		w.ok(w.create(other, id, commit(1)).Close())
		return other.Delete(ctx, id)
	})
	_ = wantError[*eventlog.LeaseLostError](t, err)
	if left := w.count("SELECT (SELECT count(*) FROM commits) + (SELECT count(*) FROM logs)"); left > 0 {
		t.Errorf("a dead host's creation left %d rows", left)
	}
}

func TestAReaderNeverReadsASessionThatReplacedItsOwn(t *testing.T) {
	w, ctx, session := newWorld(t), t.Context(), uuid.New()
	store := w.store()
	log := w.create(store, session, commit(1))
	w.ok(log.PutCache(ctx, eventlog.StateCache, eventlog.Cache{At: 1, Data: []byte("derived")}))
	if _, ok := log.Cache(ctx, eventlog.StateCache); !ok || must(store.Size(ctx, session)) < int64(len(commit(1).Payload)) {
		t.Fatal("the cache is not stored, or the session has no size")
	}
	w.ok(log.Close())
	w.ok(store.Delete(ctx, session))
	if left := w.count("SELECT (SELECT count(*) FROM commits) + (SELECT count(*) FROM caches)"); left > 0 {
		t.Errorf("deleting left %d rows", left)
	}
	w.create(store, session, commit(1))
	for _, err := range log.Forward(ctx, 1) {
		_ = wantError[*eventlog.NotFoundError](t, err)
	}
}

func TestDamageIsReportedAndSalvagedAround(t *testing.T) {
	w, ctx, session := newWorld(t), t.Context(), uuid.New()
	store := w.store()
	log := w.create(store, session, commit(1), commit(2), commit(3), commit(4), commit(5), commit(6))
	w.ok(log.PutCache(ctx, eventlog.StateCache, eventlog.Cache{At: 1, Data: []byte("derived")}))
	w.exec("UPDATE commits SET frame = set_byte(frame, 40, 0) WHERE last = 2; DELETE FROM commits WHERE last IN (4, 6); UPDATE caches SET data = 'changed'")

	for from, damagedAt := range map[event.Seq]int64{1: 2, 3: 4, 5: 6} {
		var failure error
		for _, err := range log.Forward(ctx, from) {
			failure = err
		}
		if got := wantError[*eventlog.CorruptError](t, failure).Offset; got != damagedAt {
			t.Errorf("reading from %d blames position %d, want %d", from, got, damagedAt)
		}
	}
	if cache, ok := log.Cache(ctx, eventlog.StateCache); ok {
		t.Errorf("got the damaged cache %q", cache.Data)
	}
	var kept []event.Seq
	var damage []int64
	for c, err := range store.Salvage(ctx, session, func(at eventlog.Origin) { damage = append(damage, at.Offset) }) {
		w.ok(err)
		kept = append(kept, c.First)
	}
	if !slices.Equal(kept, []event.Seq{1, 3, 5}) || !slices.Equal(damage, []int64{2, 4, 6}) {
		t.Errorf("salvaged %v around %v", kept, damage)
	}
}

func TestClosingTheStoreFreesItsLeases(t *testing.T) {
	w, session := newWorld(t), uuid.New()
	store := w.store()
	log := w.create(store, session, commit(1))
	w.ok(store.Close())
	_ = wantError[*eventlog.LeaseLostError](t, log.Append(t.Context(), commit(2)))
	if _, err := store.Open(t.Context(), session); !errors.Is(err, postgres.ErrClosed) {
		t.Errorf("a closed store answered %v", err)
	}
	must(w.store().Open(t.Context(), session))
}
