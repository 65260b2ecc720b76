package postgres_test

import (
	"context"
	"encoding/binary"
	"errors"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/eventlog/postgres"
)

// oldHost makes the calls that a host of release 0.2.0 makes, on a schema made by that release's script.
type oldHost struct {
	*world
	conn *pgx.Conn
	id   uuid.UUID
}

// oldLog is a log that an oldHost has leased.
type oldLog struct {
	host               oldHost
	session, id, epoch uuid.UUID
	head               event.Seq
}

func (w *world) newOldHost() oldHost {
	schema := w.opts.Schema
	w.exec("CREATE SCHEMA " + schema + "; CREATE TABLE schema_version (version integer PRIMARY KEY); INSERT INTO schema_version VALUES (1);" +
		strings.ReplaceAll(string(must(os.ReadFile("migrations/001_sessions.sql"))), "refold.", schema+"."))
	h := oldHost{w, must(pgx.Connect(w.Context(), w.cluster.URL()+"&search_path="+schema)), uuid.New()}
	w.Cleanup(func() { w.ok(h.conn.Close(context.Background())) })
	must(h.conn.Exec(w.Context(), "SELECT start_heartbeat($1, 'old', $2, 600000)", h.id, uuid.Nil))
	return h
}

func (h oldHost) holds(sql string, args ...any) (result bool) {
	h.ok(h.conn.QueryRow(h.Context(), sql, args...).Scan(&result))
	return result
}

func (h oldHost) create(updated event.Time) *oldLog {
	l := &oldLog{h, uuid.New(), uuid.New(), uuid.New(), 1}
	h.holds("SELECT build_log($1, $2, $3, 1, 1, '{1}', $4, $5, $6, NULL, NULL, NULL, false, false, NULL)",
		l.id, l.epoch, h.id, [][]byte{l.frame(1)}, l.session, int64(updated))
	return l
}

// frame returns a commit in format 2.
func (l *oldLog) frame(at event.Seq) []byte {
	framer := eventlog.NewFramer(l.session)
	frame := framer.Append(nil, uint64(at), commit(at))
	frame[1] = 2
	binary.BigEndian.PutUint32(frame[2:], framer.Sum(frame[1:2], frame[6:]))
	return frame
}

// appendWork stores a commit that leaves the session runnable, and reports whether it passed the fence.
func (l *oldLog) appendWork() bool {
	frame := l.frame(l.head + 1)
	stored := l.host.holds(`SELECT append(ARRAY[$1::uuid], ARRAY[$2::uuid], ARRAY[$3::bigint], ARRAY[$3::bigint],
		'{9000}', '{NULL}', '{NULL}', '{NULL}', '{true}', '{true}', '{NULL}', '{0}', ARRAY[$4::integer], $5) IS NULL`,
		l.id, l.epoch, int64(l.head+1), len(frame), frame)
	if stored {
		l.head++
	}
	return stored
}

func (l *oldLog) release() {
	must(l.host.conn.Exec(l.host.Context(), "SELECT release_lease($1, $2)", l.id, l.epoch))
}

func (l *oldLog) lease() bool {
	l.epoch = uuid.New()
	return l.host.holds("SELECT count(head) = 1 FROM take_lease($1, (SELECT epoch FROM logs WHERE id = $1), $2, $3)", l.id, l.epoch, l.host.id)
}

// describeByLength says that a log of one commit has failed, and that a longer one is running.
func describeByLength(store eventlog.Store) eventlog.Describer {
	return func(ctx context.Context, session event.ID) (eventlog.Listing, error) {
		log, err := store.Read(ctx, session)
		if err != nil || log.Head() == 1 {
			return eventlog.Listing{Session: session, Updated: 1000, Marks: eventlog.MarkFailed}, err
		}
		return eventlog.Listing{Session: session, Updated: 9000, Marks: eventlog.MarkRunning, Unfinished: true, Due: 1}, nil
	}
}

func (w *world) wantFound(store *postgres.Store, query eventlog.Query, describe eventlog.Describer, want ...event.ID) {
	w.Helper()
	var got []event.ID
	for _, listing := range w.find(store, query, describe) {
		got = append(got, listing.Session)
	}
	if count := must(store.Count(w.Context(), query, describe)); !slices.Equal(got, want) || count != len(want) {
		w.Fatalf("%+v found %v and counted %d, want %v", query, got, count, want)
	}
}

var (
	failedSessions    = eventlog.Query{Marks: eventlog.MarkFailed}
	adoptableSessions = eventlog.Query{DueBy: 5, Unleased: true}
)

func TestAToolReadsSchema1AndLeavesItAlone(t *testing.T) {
	w, ctx := newWorld(t), t.Context()
	log := w.newOldHost().create(1000)
	reader := w.store()
	w.opts.KeepSchema = true
	tool := w.store()
	for _, store := range []*postgres.Store{reader, tool} {
		w.wantPositions(store, log.session, 1)
		w.wantFound(store, failedSessions, describeByLength(store), log.session)
		w.wantFound(store, eventlog.Query{ShortID: log.session.String()[:8]}, describeByLength(store), log.session)
		sessions := []event.ID{log.session}
		if must(store.Survey(ctx, sessions))[0].Writer == "" || must(store.ReadEach(ctx, sessions))[0].Head() != 1 || len(must(store.Fenced(ctx))) > 0 {
			t.Error("the session is not leased, is not read, or is fenced")
		}
		w.ok(store.MendCatalog(ctx, nil))
	}

	_, createErr := tool.Create(ctx, uuid.New(), sequence(commit(1)))
	_, openErr := tool.Open(ctx, log.session)
	_, askErr := tool.Ask(ctx, log.session, []byte("hello"))
	for _, err := range []error{createErr, openErr, askErr, tool.Delete(ctx, log.session), tool.Fence(ctx, log.session), tool.Probe(ctx)} {
		wantProblem(t, err, postgres.OlderSchema)
	}
	if w.count("SELECT max(version) FROM schema_version") != 1 {
		t.Fatal("the schema was migrated")
	}
	w.ok(w.store().Migrate(ctx))
	w.create(tool, uuid.New(), commit(1))
}

func TestAnOldHostGoesOnThroughAMigrationAndIsTakenOver(t *testing.T) {
	w, ctx := newWorld(t), t.Context()
	old := w.newOldHost()
	busy, store := old.create(1000), w.store()
	migrated := make(chan error, 1)
	go func() { migrated <- store.Prepare(ctx) }()
	for more := true; more; {
		more = len(migrated) == 0
		if !busy.appendWork() || !old.holds("SELECT renew_heartbeat($1, 600000)", old.id) {
			t.Fatal("the old host lost its lease")
		}
	}
	w.ok(<-migrated)

	idle, describe := old.create(1000), describeByLength(store)
	w.ok(store.MendCatalog(ctx, describe))
	w.wantFound(store, failedSessions, describe, idle.session)
	w.wantFound(store, adoptableSessions, describe)
	_, err := store.Open(ctx, busy.session)
	_ = wantError[*eventlog.InUseError](t, err)

	w.exec("UPDATE hosts SET expires = now() WHERE name = 'old'")
	w.wantFound(store, adoptableSessions, describe, busy.session)
	successor := must(store.Open(ctx, busy.session))
	if busy.appendWork() {
		t.Fatal("the old host wrote after the takeover")
	}
	w.ok(successor.Append(ctx, commit(busy.head+1)))
	w.wantPositions(store, busy.session, busy.head+1)
	if w.count("SELECT count(*) FROM logs WHERE runnable") > 0 {
		t.Error("an old host would adopt a log that it cannot read")
	}

	w.ok(store.MendCatalog(ctx, describe))
	if idle.appendWork() {
		t.Fatal("the old host made a mended row untrue")
	}
}

func TestAMendedRowIsOutdatedAgainOnceAnOldHostLeasesIt(t *testing.T) {
	w, ctx := newWorld(t), t.Context()
	log, store := w.newOldHost().create(1000), w.store()
	log.release()
	w.ok(store.Prepare(ctx))
	describe := describeByLength(store)
	w.ok(store.MendCatalog(ctx, describe))
	w.wantFound(store, failedSessions, nil, log.session)

	if !log.lease() {
		t.Fatal("the old host got no lease")
	}
	log.release()
	// The old host appends while the mender is reading the log.
	w.ok(store.MendCatalog(ctx, func(ctx context.Context, session event.ID) (eventlog.Listing, error) {
		listing, err := describe(ctx, session)
		if !log.lease() || !log.appendWork() {
			t.Error("the old host could not write")
		}
		log.release()
		return listing, err
	}))
	w.wantFound(store, failedSessions, describe)
	w.wantFound(store, adoptableSessions, describe, log.session)
	w.ok(store.MendCatalog(ctx, describe))
	w.wantFound(store, adoptableSessions, nil, log.session)
}

func TestMendingGoesPastLogsThatCannotBeRead(t *testing.T) {
	w, ctx := newWorld(t), t.Context()
	w.newOldHost()
	w.exec(`INSERT INTO logs (id, session, floor, head, epoch, updated, updated_second)
		SELECT gen_random_uuid(), lpad(to_hex(n), 32, '0')::uuid, 1, 1, gen_random_uuid(), nullif(n % 3, 0) * 1000, nullif(n % 3, 0)
		FROM generate_series(1, 600) n`)
	store := w.store()
	w.ok(store.Prepare(ctx))
	w.eventually("the readable half is mended", func() bool {
		w.ok(store.MendCatalog(ctx, func(_ context.Context, session event.ID) (eventlog.Listing, error) {
			if session[15]%2 == 0 {
				return eventlog.Listing{}, errors.New("damaged")
			}
			return eventlog.Listing{Session: session, Updated: 1000}, nil
		}))
		return w.count("SELECT count(marks) FROM logs") == 300
	})
}

func TestAMigrationThatWaitsForABackupLetsOldHostsWrite(t *testing.T) {
	w, ctx := newWorld(t), t.Context()
	w.opts.LeaseTimeout = time.Minute
	log := w.newOldHost().create(1000)
	endBackup := sync.OnceFunc(w.holdSnapshot())
	defer endBackup()
	migrated := make(chan error, 1)
	go func() { migrated <- w.store().Prepare(ctx) }()
	w.eventually("the migration waits", func() bool {
		return w.count("SELECT count(*) FROM pg_locks WHERE relation = 'logs'::regclass AND NOT granted") > 0
	})
	if !log.appendWork() || len(migrated) > 0 {
		t.Fatal("the append failed, or waited until the migration gave up")
	}
	endBackup()
	w.ok(<-migrated)
}
