package postgres_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgconn/ctxwatch"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/postgres"
	"github.com/refold/refold/eventlog/postgres/pgtest"
)

// waitingWrites selects the commits that wait for the standby, but for those of heartbeats.
const waitingWrites = " FROM pg_stat_activity WHERE wait_event = 'SyncRep' AND query NOT LIKE '%heartbeat%' AND query NOT LIKE '%.probe()%'"

func (w *world) startSynchronousStandby() *pgtest.Cluster {
	standby := must(w.cluster.Standby(w.Context()))
	w.Cleanup(func() { w.ok(standby.Close()) })
	w.ok(w.cluster.Exec(w.Context(), "ALTER SYSTEM SET synchronous_standby_names = 'standby'", "SELECT pg_reload_conf()"))
	w.eventually("the standby is synchronous", func() bool { return w.count("SELECT count(*) FROM pg_stat_replication WHERE sync_state = 'sync'") == 1 })
	return standby
}

// awaitWaitingWrite waits until a commit waits for the standby, other than those that have been seen. The caller's result must not come first.
func (w *world) awaitWaitingWrite(seen map[int]bool, result <-chan error) {
	w.Helper()
	w.eventually("a write waits for the standby", func() bool {
		if len(result) > 0 {
			w.Fatalf("the call returned %v while the standby was down", <-result)
		}
		transaction := w.count("SELECT coalesce(max(backend_xid::text::bigint), 0)" + waitingWrites)
		isNew := transaction != 0 && !seen[transaction]
		seen[transaction] = true
		return isNew
	})
}

func inBackground(call func() error) <-chan error {
	result := make(chan error, 1)
	go func() { result <- call() }()
	return result
}

func TestACancelledWaitForTheStandbyAcknowledgesNothing(t *testing.T) {
	w, ctx, session := newPrivateWorld(t), t.Context(), uuid.New()
	w.opts.LeaseTimeout = 10 * time.Minute
	w.startSynchronousStandby()
	for _, parameters := range []string{"", "&client_min_messages=error"} {
		store := w.storeAt(w.cluster.URL() + parameters)
		w.ok(store.Prepare(ctx))
		var log eventlog.Log
		create := func() (err error) { log, err = store.Create(ctx, session, sequence(commit(1))); return err }
		steps := []func() error{
			create,
			func() error { return log.Append(ctx, commit(2)) },
			func() error { return log.Close() },
			func() (err error) { log, err = store.Open(ctx, session); return err },
			func() error { return store.Fence(ctx, session) },
			func() error { return store.Purge(ctx, session) },
		}
		// With no standby of this name, commits wait as they do for one that is down.
		awaitStandbyNamed := func(name string, synchronous int) {
			w.ok(w.cluster.Exec(ctx, "ALTER SYSTEM SET synchronous_standby_names = '"+name+"'", "SELECT pg_reload_conf()"))
			w.eventually("the setting holds", func() bool {
				return w.count("SELECT count(*) FROM pg_stat_replication WHERE sync_state = 'sync'") == synchronous
			})
		}
		for _, step := range steps {
			awaitStandbyNamed("absent", 0)
			result, seen := inBackground(step), map[int]bool{}
			w.awaitWaitingWrite(seen, result)
			w.exec("SELECT pg_cancel_backend(pid)" + waitingWrites)
			w.awaitWaitingWrite(seen, result)
			awaitStandbyNamed("standby", 1)
			w.exec("UPDATE hosts SET name = name") // The standby's answer to this ends the wait.
			w.ok(<-result)
		}
	}
}

func TestARetriedCreateWaitsUntilTheStandbyHasTheSession(t *testing.T) {
	w, ctx, session := newPrivateWorld(t), t.Context(), uuid.New()
	w.opts.LeaseTimeout = 10 * time.Minute
	standby := w.startSynchronousStandby()
	first, second := w.store(), w.store()
	w.ok(errors.Join(first.Prepare(ctx), second.Prepare(ctx)))
	createOn := func(store *postgres.Store) <-chan error {
		return inBackground(func() error {
			_, err := store.Create(ctx, session, sequence(commit(1)))
			return err
		})
	}

	standby.Crash()
	seen, abandoned := map[int]bool{}, createOn(first)
	w.awaitWaitingWrite(seen, abandoned)
	w.ok(first.Close())
	_ = wantError[*eventlog.LeaseLostError](t, <-abandoned)
	w.eventually("the session is on the primary alone", func() bool {
		w.exec("SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep'")
		return w.count("SELECT count(*) FROM logs") == 1 && w.count("SELECT count(*)"+waitingWrites) == 0
	})
	retried := createOn(second)
	w.awaitWaitingWrite(seen, retried)
	w.ok(standby.Start(ctx))
	_ = wantError[*eventlog.ExistsError](t, <-retried)

	w.cluster.Crash()
	w.ok(standby.Exec(ctx, "SELECT pg_promote()"))
	w.wantPositions(w.storeAt(standby.URL()), session, 1)
}

func TestAPoolThatCancelsSlowStatementsAcknowledgesNothing(t *testing.T) {
	w, ctx := newPrivateWorld(t), t.Context()
	w.opts.LeaseTimeout = 3 * time.Second
	standby := w.startSynchronousStandby()
	config := must(pgxpool.ParseConfig(w.cluster.URL()))
	config.ConnConfig.BuildContextWatcherHandler = func(conn *pgconn.PgConn) ctxwatch.Handler {
		return &pgconn.CancelRequestContextWatcherHandler{Conn: conn, DeadlineDelay: time.Minute}
	}
	pool := must(pgxpool.NewWithConfig(context.Background(), config))
	defer pool.Close()
	store := must(postgres.New(pool, w.opts))
	defer store.Close()
	log := w.create(store, uuid.New(), commit(1))

	standby.Crash()
	_ = wantError[*eventlog.LeaseLostError](t, log.Append(ctx, commit(2)))
	w.eventually("the commit is visible", func() bool { return w.count("SELECT count(*) FROM commits") == 2 })
}
