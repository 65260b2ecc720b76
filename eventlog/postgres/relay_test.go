package postgres_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"

	"github.com/google/uuid"

	"github.com/refold/refold/eventlog"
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
