package postgres_test

import (
	"context"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/eventlog/postgres"
	"github.com/refold/refold/eventlog/postgres/pgtest"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/host"
	"github.com/refold/refold/host/runner/echo"
)

// replica returns a host that shares nothing with any other but the database.
func (w *world) replica(cfg host.Config) *host.Host {
	if cfg.Store == nil {
		cfg.Store = w.store()
	}
	if cfg.NewRunner == nil {
		cfg.NewRunner = echo.New
	}
	cfg.DrainTimeout = -1
	h := must(host.New(cfg))
	w.Cleanup(func() { _ = h.Close(context.Background()) })
	return h
}

func ask(text string) host.StartTurn { return host.StartTurn{Input: host.Input{Text: text}} }

func TestAnyReplicaTakesAnyCommand(t *testing.T) {
	w, ctx := newWorld(t), t.Context()
	owner, other := w.replica(host.Config{Approval: host.Policy{Ceiling: event.AllowAll}}), w.replica(host.Config{})
	session, id := must(owner.Start(ctx, host.StartOptions{})).ID(), host.NewID()

	ack := must(other.Submit(ctx, session, id, ask("hello")))
	if result := must(other.Await(ctx, session, ack.Subject)); !strings.Contains(result.Answer, "hello") {
		t.Errorf("the answer is %q", result.Answer)
	}
	for _, h := range []*host.Host{owner, other} {
		if again := must(h.Submit(ctx, session, id, ask("hello"))); !again.Replayed || ack.Replayed || again.Subject != ack.Subject {
			t.Errorf("the command gave %+v, and its retry %+v", ack, again)
		}
	}
	_, err := other.Submit(ctx, session, id, ask("another prompt"))
	if reason := wantError[*host.Rejection](t, err).Reason; reason != event.CommandIDConflict {
		t.Errorf("reusing an id was rejected with %s", reason)
	}
	_, err = other.Submit(ctx, session, host.NewID(), host.SetApprovalMode{Mode: event.AllowAll})
	_ = wantError[*fold.CeilingError](t, err)
	_, err = other.Submit(ctx, host.NewID(), host.NewID(), ask("hello"))
	_ = wantError[*host.NotFoundError](t, err)
	if len(other.Loaded()) > 0 {
		t.Error("the session moved")
	}

	w.ok(other.CloseSession(ctx, session))
	must(other.Submit(ctx, session, host.NewID(), ask("now here")))
	if len(owner.Loaded()) != 0 || len(other.Loaded()) != 1 {
		t.Error("the session did not move after it was closed")
	}
	_ = wantError[*host.InUseError](t, owner.Delete(ctx, session))
	w.ok(owner.Erase(ctx, session))
	_, err = other.View(ctx, session)
	_ = wantError[*host.NotFoundError](t, err)
}

func TestAnyReplicaStreamsTextBeforeItIsLogged(t *testing.T) {
	w, ctx := newWorld(t), t.Context()
	pieces, heard := []string{"first, ", "sécond ", "and third"}, make(chan struct{}, 3)
	speaker := host.StepFunc(func(ctx context.Context, step *host.Step) (host.Reply, error) {
		for _, piece := range pieces {
			step.Say(piece)
			select {
			case <-heard:
			case <-ctx.Done():
			}
		}
		return host.Reply{}, nil
	})
	owner := w.replica(host.Config{NewRunner: speaker.New})
	session := must(owner.Start(ctx, host.StartOptions{})).ID()
	must(owner.Submit(ctx, session, host.NewID(), ask("speak")))

	// Each piece is heard through another replica, from the cursor of the piece before.
	var cursor host.Cursor
	offset := 0
	for _, want := range pieces {
		for e, err := range w.replica(host.Config{}).Subscribe(ctx, session, cursor) {
			w.ok(err)
			if e.Delta == nil {
				continue
			}
			if e.Delta.Text != want || e.Delta.Offset != offset {
				t.Fatalf("heard %+v, want %q at %d", e.Delta, want, offset)
			}
			cursor, offset = e.Cursor, offset+len(want)
			break
		}
		heard <- struct{}{}
	}
	w.eventually("nothing is relayed, since nobody listens", func() bool { return w.count("SELECT count(*) FROM requests") == 0 })
}

// refunder calls one tool, and then answers with the result.
type refunder struct {
	act func(ctx context.Context) (string, error)
}

func (r refunder) New(context.Context, host.Binding) (host.Runner, error) { return r, nil }

func (r refunder) Act(ctx context.Context, _ host.Action) (string, error) { return r.act(ctx) }

func (refunder) Step(ctx context.Context, step *host.Step) (host.Reply, error) {
	messages, err := step.Context(ctx)
	if err != nil {
		return host.Reply{}, err
	}
	if results := messages[len(messages)-1].Results; len(results) > 0 {
		step.Say(results[0].Output)
		return host.Reply{}, nil
	}
	return host.Reply{Calls: []event.Call{{ID: "call", Tool: "refund", Args: "{}"}}}, nil
}

func TestThePoolCarriesOnTheTurnOfAHostThatIsCutOff(t *testing.T) {
	t.Parallel()
	w, ctx := newWorld(t), t.Context()
	w.opts.LeaseTimeout = 2 * time.Second
	var runs atomic.Int32
	started, cancelled := make(chan struct{}, 2), make(chan struct{}, 2)
	cfg := host.Config{Pool: "support", Approval: host.Policy{Mode: event.AllowAll}}
	cfg.NewRunner = refunder{func(ctx context.Context) (string, error) {
		runs.Add(1)
		started <- struct{}{}
		<-ctx.Done()
		cancelled <- struct{}{}
		return "too late", nil
	}}.New
	successor := w.replica(cfg)
	store, proxy := w.storeBehindProxy()
	cfg.Store = store
	old := must(w.replica(cfg).Start(ctx, host.StartOptions{}))
	turn := must(old.Submit(ctx, host.NewID(), ask("refund it"))).Subject
	<-started

	resume := proxy.Stall()
	defer resume()
	if _, err := old.Submit(ctx, host.NewID(), host.Rename{Name: "late"}); err == nil {
		t.Error("a host that is cut off acknowledged a command")
	}
	<-cancelled
	w.eventually("the pool has adopted the turn and ended it", func() bool { return !must(successor.View(ctx, old.ID())).Unfinished(turn) })
	result := must(successor.Await(ctx, old.ID(), turn))
	if result.Terminal != event.Completed || !strings.Contains(result.Answer, "unknown") || runs.Load() != 1 {
		t.Errorf("after %d runs of the tool, the turn ended with %+v", runs.Load(), result)
	}
	must(successor.Verify(ctx, old.ID()))
}

func TestACommandForADeadHostIsTakenOnceItsLeaseEnds(t *testing.T) {
	t.Parallel()
	w, ctx := newWorld(t), t.Context()
	w.opts.LeaseTimeout = 2 * time.Second
	store, proxy := w.storeBehindProxy()
	session := must(w.replica(host.Config{Store: store}).Start(ctx, host.StartOptions{})).ID()
	defer proxy.Stall()()
	other := w.replica(host.Config{})
	turn := must(other.Submit(ctx, session, host.NewID(), ask("hello"))).Subject
	if result := must(other.Await(ctx, session, turn)); result.Terminal != event.Completed {
		t.Errorf("the turn ended with %+v", result)
	}
}

func TestAChildsApprovalIsAnsweredOnAnotherReplica(t *testing.T) {
	w, ctx := newWorld(t), t.Context()
	delegate := host.StepFunc(func(ctx context.Context, step *host.Step) (host.Reply, error) {
		reply, err := refunder{}.Step(ctx, step)
		if len(reply.Calls) > 0 {
			reply.Calls[0] = event.Call{ID: "call", Tool: "delegate", Child: "clerk", Args: `{"prompt":"refund it"}`, Gate: event.Exempt}
		}
		return reply, err
	})
	cfg := host.Config{Pool: "support", NewRunner: func(_ context.Context, binding host.Binding) (host.Runner, error) {
		if len(binding.Roles) == 0 {
			return delegate, nil
		}
		return refunder{func(context.Context) (string, error) { return "refunded", nil }}, nil
	}}
	owner, other, north := w.replica(cfg), w.replica(cfg), host.Labels{"tenant": "north"}
	session := must(owner.Start(ctx, host.StartOptions{Labels: north})).ID()
	turn := must(other.Submit(ctx, session, host.NewID(), ask("delegate it"))).Subject
	for e, err := range other.Subscribe(ctx, session, host.Cursor{}) {
		w.ok(err)
		if request, ok := e.Fact.(*event.ApprovalRequested); ok {
			if waiting := must(other.Find(ctx, host.Query{Labels: north, Waiting: true})); len(waiting.Sessions) != 1 {
				t.Errorf("%d sessions wait", len(waiting.Sessions))
			}
			must(other.Submit(ctx, session, host.NewID(), host.DecideApproval{Approval: request.Approval, Choice: fold.AllowOnce}))
			break
		}
	}
	if result := must(other.Await(ctx, session, turn)); result.Answer != "refunded" {
		t.Errorf("the turn ended with %+v", result)
	}
	if erased := must(other.EraseLabelled(ctx, north)); len(erased) != 2 {
		t.Errorf("erased %v, want the session and its child", erased)
	}
}

func TestFindMakesAsManyQueriesForALargePageAsForASmallOne(t *testing.T) {
	const sessions = 120
	w, ctx := newWorld(t), t.Context()
	writer := w.replica(host.Config{})
	for i := range sessions {
		session := must(writer.Create(ctx, host.StartOptions{}))
		must(writer.Await(ctx, session, must(writer.Submit(ctx, session, host.NewID(), ask("hello"))).Subject))
		if i%2 == 0 {
			w.ok(writer.CloseSession(ctx, session))
		}
	}
	pool, queries := pgtest.CountingPool(t, w.cluster.URL())
	store := must(postgres.New(pool, w.opts))
	defer store.Close()
	reader := must(host.New(host.Config{Store: store}))
	defer reader.Close(ctx)
	queriesFor := func(limit int) int64 {
		before := queries.Load()
		if page := must(reader.Find(ctx, host.Query{Limit: limit})); len(page.Sessions) != limit {
			t.Fatalf("a page of %d has %d sessions", limit, len(page.Sessions))
		}
		return queries.Load() - before
	}
	queriesFor(1) // The first use reads the schema's version.
	// The catalog's rows come in pages that grow fourfold, so the large page takes one more of those.
	if small, large := queriesFor(5), queriesFor(100); large > small+1 {
		t.Errorf("5 sessions took %d queries, and 100 took %d", small, large)
	}
}
