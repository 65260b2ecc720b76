package postgres_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/google/uuid"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/eventlog/postgres"
)

func TestARequestReachesTheWriter(t *testing.T) {
	w := newWorld(t)
	testRelay(w, w.cluster.URL())
}

func testRelay(w *world, url string) {
	ctx, session, sender := w.Context(), uuid.New(), w.storeAt(url)
	wantNoAnswer := func(when string) {
		if answer, err := sender.Ask(ctx, session, []byte("hello")); !errors.Is(err, eventlog.ErrNotAnswered) {
			w.Errorf("%s, a request got %q and %v", when, answer, err)
		}
	}
	wantNoAnswer("with no session")
	log := w.create(w.storeAt(url), session, commit(1))
	wantNoAnswer("with no handler")

	log.Abilities().Answerer.HandleRequests(func(_ context.Context, request []byte) []byte { return append(request, '!') })
	var wg sync.WaitGroup
	for i := range 50 {
		wg.Go(func() {
			if answer, err := sender.Ask(ctx, session, fmt.Append(nil, i)); string(answer) != fmt.Sprint(i, "!") {
				w.Errorf("request %d got %q and %v", i, answer, err)
			}
		})
	}
	wg.Wait()
	w.ok(log.Close())
	wantNoAnswer("after a close")
	if left := w.count("SELECT count(*) FROM requests"); left > 0 {
		w.Errorf("%d requests are left", left)
	}
}

func TestAskingEndsWhenNoAnswerCanCome(t *testing.T) {
	for name, c := range map[string]struct {
		sql  string
		want error
	}{
		"TheWriterDied":     {"UPDATE hosts SET expires = now()", eventlog.ErrNotAnswered},
		"TheRequestWasLost": {"TRUNCATE requests", eventlog.ErrNotAnswered},
		"TheSenderLeft":     {"", context.Canceled},
	} {
		t.Run(name, func(t *testing.T) {
			w, session := newWorld(t), uuid.New()
			ctx, leave := context.WithCancel(t.Context())
			defer leave()
			faultIsMade := make(chan struct{})
			w.create(w.store(), session, commit(1)).Abilities().Answerer.HandleRequests(func(leaseCtx context.Context, _ []byte) []byte {
				if c.sql == "" {
					leave()
				} else {
					w.exec(c.sql)
				}
				close(faultIsMade)
				<-leaseCtx.Done()
				return nil
			})
			if _, err := w.store().Ask(ctx, session, []byte("hello")); !errors.Is(err, c.want) {
				t.Fatalf("got %v, want %v", err, c.want)
			}
			<-faultIsMade // Ask can see the statement's effect before the handler has its result.
			w.eventually("the request is deleted", func() bool { return w.count("SELECT count(*) FROM requests") == 0 })
		})
	}
}

func TestNoRequestOutlivesItsSessionOrItsSender(t *testing.T) {
	const requests = "SELECT count(*) FROM requests"
	for name, end := range map[string]func(w *world, sender *postgres.Store, session event.ID){
		"TheSessionIsFenced": func(w *world, _ *postgres.Store, session event.ID) { w.ok(w.store().Fence(w.Context(), session)) },
		"TheSenderCloses":    func(w *world, sender *postgres.Store, _ event.ID) { w.ok(sender.Close()) },
	} {
		t.Run(name, func(t *testing.T) {
			w, session, received := newWorld(t), uuid.New(), make(chan struct{})
			w.create(w.store(), session, commit(1)).Abilities().Answerer.HandleRequests(func(leaseCtx context.Context, _ []byte) []byte {
				close(received)
				<-leaseCtx.Done()
				return nil
			})
			sender := w.store()
			asked := inBackground(func() error {
				_, err := sender.Ask(t.Context(), session, []byte("a prompt"))
				return err
			})
			<-received
			end(w, sender, session)
			if w.count(requests) > 0 || <-asked == nil {
				t.Error("the request is left, or was answered")
			}
		})
	}
	t.Run("BothHostsDied", func(t *testing.T) {
		w := newWorld(t)
		w.ok(w.store().Migrate(t.Context()))
		w.exec("INSERT INTO requests VALUES (gen_random_uuid(), gen_random_uuid(), gen_random_uuid(), now() - interval '31 seconds', 'a prompt')")
		w.ok(w.store().Prepare(t.Context()))
		w.eventually("the request is deleted", func() bool { return w.count(requests) == 0 })
	})
}

func TestARequestWaitsForAWriterThatWasCutOff(t *testing.T) {
	w, session := newWorld(t), uuid.New()
	w.opts.LeaseTimeout = time.Minute
	writer, proxy := w.storeBehindProxy()
	w.create(writer, session, commit(1)).Abilities().Answerer.HandleRequests(func(_ context.Context, request []byte) []byte { return request })
	resume, sender := proxy.Stall(), w.store()
	asked := inBackground(func() error {
		_, err := sender.Ask(t.Context(), session, []byte("hello"))
		return err
	})
	w.eventually("the request is sent", func() bool { return w.count("SELECT count(*) FROM requests") == 1 })
	w.exec("UPDATE requests SET sent = now() - interval '10 seconds'")
	resume()
	w.ok(<-asked)
}

func TestTheRelayPassesByWhatAnOpenSnapshotKeeps(t *testing.T) {
	const deleted = 20000
	w, session := newWorld(t), uuid.New()
	writer, sender := w.namedStore(), w.namedStore()
	w.create(writer, session, commit(1)).Abilities().Answerer.HandleRequests(func(_ context.Context, request []byte) []byte { return request })
	defer w.holdSnapshot()()
	w.exec(fmt.Sprintf(`INSERT INTO requests SELECT gen_random_uuid(), id, owner, now() - interval '5 seconds' FROM logs, generate_series(1, %d);
		DELETE FROM requests`, deleted))
	const requests = 50
	for range requests {
		must(sender.Ask(t.Context(), session, []byte("hello")))
	}
	w.ok(errors.Join(writer.Close(), sender.Close()))
	w.awaitStatistics()
	entries := w.count("SELECT sum(idx_tup_read) FROM pg_stat_user_indexes WHERE relid = 'requests'::regclass")
	// The table is scanned while it is still small, and by each sweep.
	pages := w.count("SELECT (heap_blks_read + heap_blks_hit) FROM pg_statio_user_tables WHERE relid = 'requests'::regclass") - 2*deleted
	if tablePages := w.count("SELECT pg_relation_size('requests') / 8192"); entries > deleted || pages > requests*tablePages {
		t.Errorf("%d requests read %d index entries and %d pages", requests, entries, pages)
	}
}
