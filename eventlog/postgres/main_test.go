package postgres_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/eventlog/postgres"
	"github.com/refold/refold/eventlog/postgres/pgtest"
)

// The tests that leave the server alone share one cluster, each in a schema of its own.
var (
	sharedCluster *pgtest.Cluster
	launchErr     error
	schemas       atomic.Int64
)

func TestMain(m *testing.M) {
	sharedCluster, launchErr = pgtest.Launch(context.Background())
	code := m.Run()
	if launchErr == nil {
		_ = sharedCluster.Close()
	}
	os.Exit(code)
}

// world is one schema, which any number of stores can share.
type world struct {
	*testing.T
	cluster *pgtest.Cluster
	opts    postgres.Options
}

func newWorld(t *testing.T) *world {
	pgtest.Require(t, launchErr)
	return &world{t, sharedCluster, postgres.Options{Schema: fmt.Sprint("schema", schemas.Add(1))}}
}

// newPrivateWorld has a cluster of its own.
func newPrivateWorld(t *testing.T, settings ...string) *world {
	t.Parallel()
	return &world{t, pgtest.Start(t, settings...), postgres.Options{Schema: "refold"}}
}

func (w *world) store() *postgres.Store { return w.storeAt(w.cluster.URL()) }

func (w *world) storeAt(url string) *postgres.Store {
	store := must(postgres.Connect(w.Context(), url, w.opts))
	w.Cleanup(func() { w.ok(store.Close()) })
	return store
}

func (w *world) storeBehindProxy() (*postgres.Store, *pgtest.Proxy) {
	proxy := must(pgtest.NewProxy(w.cluster.Addr()))
	w.Cleanup(func() { w.ok(proxy.Close()) })
	return w.storeAt(pgtest.URL(proxy.Addr(), "postgres")), proxy
}

// exec runs SQL in the world's schema.
func (w *world) exec(sql string) {
	w.Helper()
	w.ok(w.cluster.Exec(w.Context(), "SET search_path = "+w.opts.Schema, sql))
}

// count runs a query for one number in the world's schema.
func (w *world) count(sql string) (n int) {
	w.Helper()
	conn := must(pgx.Connect(w.Context(), w.cluster.URL()+"&search_path="+w.opts.Schema))
	defer conn.Close(w.Context())
	w.ok(conn.QueryRow(w.Context(), sql).Scan(&n))
	return n
}

// eventually waits for something that happens in the server, which sends no event for it.
func (w *world) eventually(what string, holds func() bool) {
	w.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			w.Fatalf("gave up waiting until %s", what)
		}
	}
}

func (w *world) ok(err error) {
	w.Helper()
	if err != nil {
		w.Fatal(err)
	}
}

func (w *world) create(store eventlog.Store, session event.ID, commits ...eventlog.Commit) eventlog.Log {
	w.Helper()
	log, err := store.Create(w.Context(), session, sequence(commits...))
	w.ok(err)
	return log
}

// wantPositions checks that a session holds exactly the commits 1 to last.
func (w *world) wantPositions(store eventlog.Store, session event.ID, last event.Seq) {
	w.Helper()
	var at event.Seq
	for got, err := range must(store.Read(w.Context(), session)).Forward(w.Context(), 1) {
		w.ok(err)
		at++
		if got.First != at || string(got.Payload) != string(commit(at).Payload) {
			w.Fatalf("position %d holds %+v", at, got)
		}
	}
	if at != last {
		w.Fatalf("the log ends at %d, want %d", at, last)
	}
}

func commit(at event.Seq) eventlog.Commit {
	return eventlog.Commit{First: at, Count: 1, Payload: fmt.Appendf(nil, "the commit at %d.", at)}
}

func sequence(commits ...eventlog.Commit) eventlog.Commits {
	return func(yield func(eventlog.Commit, error) bool) {
		for _, c := range commits {
			if !yield(c, nil) {
				return
			}
		}
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func wantError[E error](t testing.TB, err error) E {
	t.Helper()
	typed, ok := errors.AsType[E](err)
	if !ok {
		t.Fatalf("got %v, want a %T", err, typed)
	}
	return typed
}

// holdSnapshot opens a transaction that has read the logs, as pg_dump does.
func (w *world) holdSnapshot() (end func()) {
	conn := must(pgx.Connect(w.Context(), w.cluster.URL()+"&search_path="+w.opts.Schema))
	must(conn.Exec(w.Context(), "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT count(*) FROM logs"))
	return func() { w.ok(conn.Close(w.Context())) }
}

// namedStore returns a store whose connections [world.awaitStatistics] knows.
func (w *world) namedStore() *postgres.Store {
	return w.storeAt(w.cluster.URL() + "&application_name=" + w.opts.Schema)
}

// awaitStatistics waits until the connections of closed named stores have ended, and so have reported what they did.
func (w *world) awaitStatistics() {
	w.eventually("the store's connections have reported", func() bool {
		return w.count("SELECT count(*) FROM pg_stat_activity WHERE application_name = '"+w.opts.Schema+"'") == 0
	})
}
