package postgres_test

import (
	"bytes"
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/event"
)

func TestALargeBatchDoesNotWaitForTheOneBeforeIt(t *testing.T) {
	const largeBatch = 64
	w, ctx, blockedSession := newWorld(t), t.Context(), uuid.New()
	w.opts.LeaseTimeout = time.Minute
	store := w.namedStore()
	blockedLog := w.create(store, blockedSession, commit(1))
	logs := make([]eventlog.Log, largeBatch)
	payloadOf := func(i int) []byte { return bytes.Repeat([]byte{byte(i)}, 1+i) }
	for i := range logs {
		logs[i] = w.create(store, uuid.New(), commit(1))
	}

	locker := must(pgx.Connect(ctx, w.cluster.URL()+"&search_path="+w.opts.Schema))
	defer locker.Close(ctx)
	rowLock := must(locker.Begin(ctx))
	must(rowLock.Exec(ctx, "SELECT FROM logs WHERE session = $1 FOR UPDATE", blockedSession))
	blockedAppend := make(chan error, 1)
	go func() { blockedAppend <- blockedLog.Append(ctx, commit(2)) }()
	w.eventually("the first append waits for its row", func() bool {
		return w.count("SELECT count(*) FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND application_name = '"+w.opts.Schema+"'") == 1
	})

	errs := make([]error, largeBatch)
	var wg sync.WaitGroup
	for i, log := range logs {
		wg.Go(func() { errs[i] = log.Append(ctx, eventlog.Commit{First: 2, Count: 1, Payload: payloadOf(i)}) })
	}
	w.eventually("the large batch is stored", func() bool { return w.count("SELECT count(*) FROM commits WHERE last = 2") == largeBatch })
	wg.Wait()
	w.ok(errors.Join(errs...))
	for i, log := range logs {
		for got, err := range log.Forward(ctx, 2) {
			w.ok(err)
			if !bytes.Equal(got.Payload, payloadOf(i)) {
				t.Errorf("log %d holds %v", i, got.Payload)
			}
		}
	}

	w.ok(rowLock.Rollback(ctx))
	w.ok(<-blockedAppend)
	w.wantPositions(store, blockedSession, 2)
}

func TestAnAppendStoresAnyOneChangeOfTheListing(t *testing.T) {
	w := newWorld(t)
	store, listing := w.store(), eventlog.Listing{Session: uuid.New(), Updated: 1000}
	log := w.create(store, listing.Session, commit(1))
	for _, change := range []func(){
		func() {}, // The first listing.
		func() { listing.Updated = 1999 },
		func() { listing.Updated = 2000 },
		func() { listing.Parent = uuid.New() },
		func() { listing.Pool = eventlog.PoolDigest("support") },
		func() { listing.Labels = []eventlog.Digest{eventlog.LabelDigest("tenant", "north")} },
		func() { listing.Unfinished = true },
		func() { listing.Due = 1200 },
		func() { listing.Marks = eventlog.MarkTimer },
		func() { listing.Name = eventlog.NameDigest("nightly") },
		func() { listing.Waiting = 1500 },
	} {
		change()
		next := commit(log.Head() + 1)
		next.Listing = new(listing)
		w.ok(log.Append(t.Context(), next))
		if diff := cmp.Diff([]eventlog.Listing{listing}, w.find(store, eventlog.Query{}, nil)); diff != "" {
			t.Fatalf("Find gave another row (-want +got):\n%s", diff)
		}
		if second := w.count("SELECT updated_second FROM logs"); second != int(listing.Updated/1000) {
			t.Fatalf("the time %d is indexed under second %d", listing.Updated, second)
		}
	}
}

func TestOverlappingBatchesStoreEachCommitOnceThroughFaults(t *testing.T) {
	const sessions, lastCommit = 256, 16
	w, ctx := newPrivateWorld(t), t.Context()
	w.opts.LeaseTimeout = time.Minute
	store, proxy := w.storeBehindProxy()
	ids, logs := make([]event.ID, sessions), make([]eventlog.Log, sessions)
	for i := range logs {
		ids[i] = uuid.New()
		logs[i] = w.create(store, ids[i], commit(1))
	}

	// The first log's writer injects each fault, while the others are appending.
	faultsBefore := map[event.Seq]func() error{
		3: func() error { proxy.LoseAnswer(commit(4).Payload); return nil },
		6: func() error { proxy.Cut(); return nil },
		9: func() error { w.cluster.Crash(); return w.cluster.Start(ctx) },
	}
	var writers errgroup.Group
	for i, log := range logs {
		writers.Go(func() error {
			for at := event.Seq(2); at <= lastCommit; at++ {
				if inject := faultsBefore[at]; inject != nil && i == 0 {
					if err := inject(); err != nil {
						return err
					}
				}
				if err := log.Append(ctx, commit(at)); err != nil {
					return err
				}
			}
			return nil
		})
	}
	w.ok(writers.Wait())
	for _, id := range ids {
		w.wantPositions(store, id, lastCommit)
	}
}

func TestAppendsWithinASecondChangeNoIndex(t *testing.T) {
	const appends = 20
	w := newWorld(t)
	store := w.namedStore()
	listing := eventlog.Listing{Session: uuid.New(), Name: rare, Pool: rare, Unfinished: true, Due: 1, Marks: eventlog.MarkRunning}
	next := func(at event.Seq) eventlog.Commit {
		listing.Updated++
		c := commit(at)
		c.Listing = new(listing)
		return c
	}
	log := w.create(store, listing.Session, next(1))
	for range appends {
		w.ok(log.Append(t.Context(), next(log.Head()+1)))
	}
	w.ok(store.Close())
	w.awaitStatistics()
	if inPlace := w.count("SELECT n_tup_hot_upd FROM pg_stat_user_tables WHERE relid = 'logs'::regclass"); inPlace != appends {
		t.Errorf("%d of %d appends left the indexes alone", inPlace, appends)
	}
}
