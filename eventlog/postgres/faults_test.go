package postgres_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/postgres"
	"github.com/refold/refold/eventlog/postgres/pgtest"
)

func wantProblem(t *testing.T, err error, want postgres.Problem) {
	t.Helper()
	if got := wantError[*postgres.DatabaseError](t, err).Problem; got != want {
		t.Errorf("got %v, want a database that %s", err, want)
	}
	_ = wantError[*eventlog.StorageError](t, err)
	if text := fmt.Sprintf("%v %+v", err, err); strings.Contains(text, pgtest.Password) || strings.Contains(text, "\n") {
		t.Errorf("the error has the password, or many lines: %v", err)
	}
}

func TestADatabaseThatCannotBeUsedSaysWhy(t *testing.T) {
	w := newWorld(t)
	closed := must(pgtest.NewProxy(w.cluster.Addr()))
	w.ok(closed.Close())
	for url, problem := range map[string]postgres.Problem{
		pgtest.URL(closed.Addr(), "postgres"):                                         postgres.Unreachable,
		pgtest.URL(w.cluster.Addr(), "missing"):                                       postgres.AccessDenied,
		strings.Replace(w.cluster.URL(), pgtest.Password, pgtest.Password+"wrong", 1): postgres.AccessDenied,
		w.cluster.URL() + "&default_transaction_read_only=on":                         postgres.ReadOnly,
	} {
		_, err := w.storeAt(url).Create(t.Context(), uuid.New(), sequence(commit(1)))
		wantProblem(t, err, problem)
	}
}

func TestAReadOnlyDatabaseCanBeRead(t *testing.T) {
	w, session := newWorld(t), uuid.New()
	w.ok(w.create(w.store(), session, commit(1)).Close())
	store := w.storeAt(w.cluster.URL() + "&default_transaction_read_only=on")
	w.wantPositions(store, session, 1)
	_, err := store.Open(t.Context(), session)
	wantProblem(t, err, postgres.ReadOnly)
}

func TestANewerSchemaIsNeitherReadNorWritten(t *testing.T) {
	w := newWorld(t)
	w.ok(w.store().Prepare(t.Context()))
	w.exec("INSERT INTO schema_version VALUES (1000)")
	_, err := w.store().List(t.Context())
	wantProblem(t, err, postgres.NewerSchema)
	wantProblem(t, w.store().Prepare(t.Context()), postgres.NewerSchema)
}

func TestAFullDatabaseLosesNothingAndFreesTheLeaseLater(t *testing.T) {
	w, session := newWorld(t), uuid.New()
	w.opts.LeaseTimeout = 3 * time.Second
	store := w.store()
	log := w.create(store, session, commit(1))
	// This is the error of a server that cannot extend a table's file.
	w.exec(`CREATE FUNCTION no_space() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE disk_full; END $$;
		CREATE TRIGGER no_space BEFORE UPDATE ON logs EXECUTE FUNCTION no_space()`)
	wantProblem(t, log.Append(t.Context(), commit(2)), postgres.Full)
	wantProblem(t, log.Close(), postgres.Full)

	w.exec("DROP TRIGGER no_space ON logs")
	w.create(store, uuid.New(), commit(1)) // so that the heartbeat goes on
	w.eventually("the lease is free", func() bool { return !must(store.Leased(t.Context(), session)) })
	w.ok(must(store.Open(t.Context(), session)).Append(t.Context(), commit(2)))
	w.wantPositions(store, session, 2)
}

func TestAHostThatCannotWriteGivesItsSessionsToOneThatCan(t *testing.T) {
	t.Parallel()
	w, ctx, session := newWorld(t), t.Context(), uuid.New()
	w.opts.LeaseTimeout = 2 * time.Second
	sick, healthy := w.namedStore(), w.store()
	log, lost := w.create(sick, session, commit(1)), make(chan error, 1)
	log.Abilities().Expiring.OnLeaseLost(func(err error) { lost <- err })
	w.exec(`CREATE FUNCTION no_space() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE disk_full; END $$;
		CREATE TRIGGER no_space BEFORE INSERT ON commits FOR EACH ROW
		WHEN (current_setting('application_name') = '` + w.opts.Schema + `') EXECUTE FUNCTION no_space()`)
	wantProblem(t, log.Append(ctx, commit(2)), postgres.Full)
	wantProblem(t, sick.Probe(ctx), postgres.Full)

	_ = wantError[*eventlog.LeaseLostError](t, <-lost)
	w.eventually("the lease is free", func() bool { return !must(healthy.Leased(ctx, session)) })
	_, err := sick.Open(ctx, session)
	wantProblem(t, err, postgres.Full)
	w.ok(must(healthy.Open(ctx, session)).Append(ctx, commit(2)))

	w.exec("DROP TRIGGER no_space ON commits")
	w.create(sick, uuid.New(), commit(1))
	if rows := w.count("SELECT (SELECT count(*) FROM logs) + (SELECT count(*) FROM commits)"); rows != 5 {
		t.Errorf("two logs of three commits and the probes left %d rows", rows)
	}
}

func TestTheHeartbeatWaitsForNoOtherTable(t *testing.T) {
	w, ctx := newWorld(t), t.Context()
	w.opts.LeaseTimeout = 3 * time.Second
	w.create(w.store(), uuid.New(), commit(1))
	locker := must(pgx.Connect(ctx, w.cluster.URL()+"&search_path="+w.opts.Schema))
	defer locker.Close(ctx)
	must(locker.Exec(ctx, "BEGIN; LOCK requests, logs, commits, caches"))
	const expiry = "SELECT coalesce(max(extract(epoch FROM expires) * 1000), 0)::bigint FROM hosts"
	first := w.count(expiry)
	w.eventually("the heartbeat is renewed twice", func() bool { return w.count(expiry) > first+1000 })
}

func TestAServerWithFsyncOffIsRefused(t *testing.T) {
	w := newPrivateWorld(t)
	log := w.create(w.store(), uuid.New(), commit(1))
	w.ok(w.cluster.Exec(t.Context(), "ALTER SYSTEM SET fsync = off", "SELECT pg_reload_conf()"))
	w.eventually("fsync is off", func() bool { return w.count("SELECT (current_setting('fsync') = 'off')::int") == 1 })
	wantProblem(t, w.store().Prepare(t.Context()), postgres.FsyncOff)
	wantProblem(t, log.Append(t.Context(), commit(2)), postgres.FsyncOff)
}

func TestARestartCostsAPauseAndNoCommit(t *testing.T) {
	// With these settings, a commit that relied on the server's default would be lost.
	w, session := newPrivateWorld(t, "synchronous_commit=off", "wal_writer_delay=10s"), uuid.New()
	w.opts.LeaseTimeout = time.Minute
	store := w.store()
	log := w.create(store, session, commit(1))
	w.ok(log.Append(t.Context(), commit(2)))

	w.cluster.Crash()
	done := make(chan error, 2)
	go func() { done <- log.Append(t.Context(), commit(3)) }()
	go func() {
		_, err := store.List(t.Context())
		done <- err
	}()
	w.ok(w.cluster.Start(t.Context()))
	w.ok(errors.Join(<-done, <-done, log.Abilities().Expiring.CheckLease(t.Context())))
	w.wantPositions(store, session, 3)
}

func TestAnAppendWaitsForTheStandbyEvenIfItsFirstAttemptStoppedWaiting(t *testing.T) {
	w, ctx, session := newPrivateWorld(t), t.Context(), uuid.New()
	w.opts.LeaseTimeout = time.Minute
	standby := w.startSynchronousStandby()
	store, proxy := w.storeBehindProxy()
	log := w.create(store, session, commit(1))
	const waitingAppends = " FROM pg_stat_activity WHERE wait_event = 'SyncRep' AND (query LIKE '%refold.append(%' OR query LIKE '%refold.commits%')"
	appendIsWaiting := func() bool { return w.count("SELECT count(*)"+waitingAppends) == 1 }

	standby.Crash()
	done := make(chan error, 1)
	go func() { done <- log.Append(ctx, commit(2)) }()
	w.eventually("the append waits", appendIsWaiting)
	w.exec("SELECT pg_terminate_backend(pid)" + waitingAppends) // This leaves the commit on the primary alone.
	w.eventually("the commit is visible", func() bool { return w.count("SELECT count(*) FROM commits") == 2 })
	w.eventually("the append waits again", appendIsWaiting)
	w.ok(standby.Start(ctx))
	w.ok(<-done)

	w.cluster.Crash()
	proxy.Redirect(standby.Addr())
	go func() { done <- log.Append(ctx, commit(3)) }()
	w.cluster = standby
	w.eventually("the standby has refused a write", func() bool { return w.count("SELECT sum(xact_rollback) FROM pg_stat_database") > 0 })
	w.ok(standby.Exec(ctx, "SELECT pg_promote()"))
	w.ok(<-done)
	w.wantPositions(store, session, 3)
}

func TestAWriteWhoseAnswerIsLostSucceeds(t *testing.T) {
	w, ctx, session := newWorld(t), t.Context(), uuid.New()
	store, proxy := w.storeBehindProxy()
	// This takes a lease once, since a statement's first use only describes it, and would be the one to lose its answer.
	w.ok(w.create(store, session, commit(1)).Close())
	w.ok(store.Delete(ctx, session))

	proxy.LoseAnswer(commit(1).Payload)
	log := w.create(store, session, commit(1))
	proxy.LoseAnswer(commit(2).Payload)
	w.ok(log.Append(ctx, commit(2)))
	w.ok(log.Close())
	proxy.LoseAnswer([]byte("lease_log"))
	log = must(store.Open(ctx, session))
	w.ok(log.Append(ctx, commit(3)))
	w.wantPositions(store, session, 3)
}

func TestAHostThatIsCutOffGivesUpItsLeasesBeforeAnotherCanTakeThem(t *testing.T) {
	t.Parallel()
	w, ctx, session := newWorld(t), t.Context(), uuid.New()
	var logged bytes.Buffer
	w.opts.LeaseTimeout = 2 * time.Second
	other := w.store()
	w.opts.Logger = slog.New(slog.NewTextHandler(&logged, nil))
	store, proxy := w.storeBehindProxy()
	log := w.create(store, session, commit(1))
	lost := make(chan error, 1)
	log.Abilities().Expiring.OnLeaseLost(func(err error) { lost <- err })

	resume := proxy.Stall()
	appended := make(chan error, 1)
	go func() { appended <- log.Append(ctx, eventlog.Commit{First: 2, Count: 1, Payload: []byte("late")}) }()
	var successor eventlog.Log
	w.eventually("another host has the lease", func() bool {
		successor, _ = other.Open(ctx, session)
		return successor != nil
	})
	expired, cancel := context.WithCancel(ctx)
	cancel()
	for _, err := range []error{log.Abilities().Expiring.CheckLease(expired), <-lost, <-appended} {
		_ = wantError[*eventlog.LeaseLostError](t, err)
	}
	_, err := store.List(ctx)
	wantProblem(t, err, postgres.Unreachable)

	resume() // The old host's append now reaches the database.
	w.ok(log.Close())
	w.create(store, uuid.New(), commit(1))
	w.ok(successor.Append(ctx, commit(2)))
	w.wantPositions(store, session, 2)
	w.ok(store.Close())
	if text := logged.String(); !strings.Contains(text, "lost its leases") || strings.Contains(text, pgtest.Password) {
		t.Errorf("the log says: %s", text)
	}
}

func TestABusyPoolDelaysNoWriteAndFailsNoRead(t *testing.T) {
	t.Parallel()
	w, ctx := newWorld(t), t.Context()
	w.opts.LeaseTimeout = 2 * time.Second
	pool := must(pgxpool.New(ctx, w.cluster.URL()+"&pool_max_conns=1"))
	defer pool.Close()
	store := must(postgres.New(pool, w.opts))
	defer store.Close()
	session, onlyConn := uuid.New(), must(pool.Acquire(ctx))
	w.ok(w.create(store, session, commit(1)).Close())
	log := must(store.Open(ctx, session))
	read := inBackground(func() error {
		_, err := store.List(ctx)
		return err
	})
	must(onlyConn.Exec(ctx, "SELECT pg_sleep(3)"))
	w.ok(errors.Join(log.Append(ctx, commit(2)), log.Abilities().Expiring.CheckLease(ctx)))
	onlyConn.Release()
	w.ok(<-read)

	w.ok(log.Close())
	w.eventually("a host with no lease has no heartbeat", func() bool { return w.count("SELECT count(*) FROM hosts") == 0 })
}

func TestThePasswordIsInNoLocationAndNoErrorAboutTheURL(t *testing.T) {
	w := newWorld(t)
	for _, url := range []string{w.cluster.URL(), " POSTGRESQL://" + pgtest.User + "@" + w.cluster.Addr() + "/postgres?password=" + pgtest.Password + "\r\n"} {
		location := w.create(w.storeAt(url), uuid.New(), commit(1)).Location()
		if !strings.HasPrefix(location, "postgres://"+w.cluster.Addr()+"/postgres#") || strings.Contains(location, pgtest.Password) {
			t.Errorf("the location is %s", location)
		}
	}
	addr := w.cluster.Addr()
	for _, url := range []string{
		"", "mysql://app:secret@" + addr, "password=secret", "postgres://app:12/secret@" + addr + "/db", "postgres://app:se%cret@" + addr,
		"postgres://app:p@ss/secret@" + addr, "postgres://app:1#secret@" + addr, "postgres://app:secret@" + addr + "?sslmode=secret",
	} {
		if _, err := postgres.Connect(t.Context(), url, w.opts); !errors.Is(err, postgres.ErrURL) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%q gave %v", url, err)
		}
	}
}

func TestBadOptionsAreRefused(t *testing.T) {
	for _, opts := range []postgres.Options{{Schema: `a"b`}, {Schema: "Upper"}, {LeaseTimeout: time.Millisecond}, {LeaseTimeout: -time.Second}} {
		if _, err := postgres.Connect(t.Context(), newWorld(t).cluster.URL(), opts); err == nil {
			t.Errorf("%+v was accepted", opts)
		}
	}
}
