package host_test

import (
	"context"
	"errors"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/disk"
	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/host"
	"github.com/refold/refold/host/internal/backlog"
	"github.com/refold/refold/host/runner/echo"
	"github.com/refold/refold/projections"
)

func unloadsAfterAMinute(s *setup) { s.IdleTimeout = time.Minute }

func (w *world) pass(d time.Duration) {
	time.Sleep(d)
	w.settle()
}

func (w *world) submitByID(session host.ID, command host.Command) host.Ack {
	w.Helper()
	ack, err := w.Submit(w.Context(), session, host.NewID(), command)
	w.ok(err)
	w.settle()
	return ack
}

func (w *world) wantLoaded(want int) {
	w.Helper()
	if got := len(w.Loaded()); got != want {
		w.Fatalf("%d sessions are loaded, want %d", got, want)
	}
}

// subscriber collects a subscription by id. Read it after settle.
type subscriber struct {
	events []host.ViewEvent
	end    error
	stop   context.CancelFunc
}

func (w *world) subscribeByID(session host.ID, after host.Cursor) *subscriber {
	ctx, cancel := context.WithCancel(w.Context())
	sub := &subscriber{stop: cancel}
	go func() {
		for e, err := range w.Subscribe(ctx, session, after) {
			if sub.end = err; err == nil {
				sub.events = append(sub.events, e)
			}
		}
	}()
	w.settle()
	return sub
}

// streamed adds up the deltas of each message, and checks them against the cursors' order and the messages' ends.
func (w *world) streamed(events []host.ViewEvent) (texts []string) {
	w.Helper()
	index := map[host.ID]int{}
	previous := ""
	for _, e := range events {
		if cursor := e.Cursor.String(); cursor <= previous {
			w.Fatalf("cursor %s follows %s", cursor, previous)
		}
		previous = e.Cursor.String()
		if delta := e.Delta; delta != nil {
			if _, seen := index[delta.Item]; !seen {
				index[delta.Item] = len(texts)
				texts = append(texts, "")
			}
			if have := texts[index[delta.Item]]; delta.Offset != len(have) {
				w.Fatalf("a delta at offset %d follows %q", delta.Offset, have)
			}
			texts[index[delta.Item]] += delta.Text
		}
		if item, ok := e.Fact.(*event.ItemEnded); ok && item.Status == event.Completed && (item.Type == event.AgentMessage || item.Type == event.Reasoning) {
			if i, seen := index[item.ID]; !seen || texts[i] != item.Text {
				w.Fatalf("the deltas %q do not add up to %q", texts, item.Text)
			}
		}
	}
	return texts
}

func (w *world) wantStreamed(events []host.ViewEvent, want ...string) {
	w.Helper()
	if got := w.streamed(events); !slices.Equal(got, want) {
		w.Fatalf("streamed %.40q, want %.40q", got, want)
	}
}

type awaited struct {
	host.TurnResult
	err  error
	done bool
}

func (w *world) awaitByID(session, turn host.ID) *awaited {
	a := &awaited{}
	go func() {
		a.TurnResult, a.err = w.Await(w.Context(), session, turn)
		a.done = true
	}()
	w.settle()
	return a
}

func (w *world) wantAnswer(a *awaited, want string) {
	w.Helper()
	if !a.done || a.err != nil || a.Answer != want {
		w.Fatalf("Await gave %+v, want the answer %q", a, want)
	}
}

func TestCommandIDIsStableAndKeepsPartsApart(t *testing.T) {
	const recorded = "0ab96d62-c44f-87d3-8e6d-b0f3b26e5086"
	if got := host.CommandID("order-17").String(); got != recorded {
		t.Errorf("the id of a key is %s, and stored commands have %s", got, recorded)
	}
	ids := map[host.ID]bool{}
	for _, key := range [][]string{{""}, {"", ""}, {"ab"}, {"a", "b"}, {"ab", ""}, {"a\x00b"}} {
		ids[host.CommandID(key[0], key[1:]...)] = true
	}
	if len(ids) != 6 {
		t.Errorf("six keys gave %d ids", len(ids))
	}
}

func TestSubmitByIDLoadsTheSessionAndTakesEffectOnce(t *testing.T) {
	inWorld(t, func(w *world) {
		session, key := w.start().ID(), host.CommandID("request-1")
		w.pass(2 * time.Minute)
		before := w.files()
		_ = refused[*fold.InvalidError](w, errorOf(w.Submit(w.Context(), session, key, say(""))))
		if !maps.Equal(before, w.files()) {
			t.Error("an invalid command wrote to the store")
		}
		for _, replayed := range []bool{false, true} {
			w.wantLoaded(0)
			ack := must(w.Submit(w.Context(), session, key, say("once")))
			if answer := must(w.Await(w.Context(), session, ack.Subject)).Answer; answer != "once" || ack.Replayed != replayed {
				t.Errorf("got %q and %+v", answer, ack)
			}
			if relayed := must(w.beside().Submit(w.Context(), session, key, say("once"))); !relayed.Replayed {
				t.Errorf("through another host, got %+v", relayed)
			}
			w.pass(2 * time.Minute)
		}
		w.wantPrompts(w.read(session), "once")
	}, echoing, unloadsAfterAMinute)
}

func TestSubmitByIDOutlastsUnloads(t *testing.T) {
	inWorld(t, func(w *world) {
		session, prompts := w.start().ID(), numbered(20, 1)
		for _, prompt := range prompts {
			s, err := w.Session(w.Context(), session)
			w.ok(err)
			go func() { _ = s.Close(w.Context()) }()
			ack := must(w.Submit(w.Context(), session, host.NewID(), say(prompt)))
			must(w.Await(w.Context(), session, ack.Subject))
			w.settle()
			w.resume(session)
		}
		w.wantPrompts(w.read(session), prompts...)
	}, echoing)
}

func TestCallsByIDSayThatASessionIsUnknownOrTheHostClosed(t *testing.T) {
	onBothProfiles(t, func(w *world) {
		ctx, unknown, session := w.Context(), host.NewID(), w.start().ID()
		for _, err := range []error{
			errorOf(w.Submit(ctx, unknown, host.NewID(), say("hi"))), errorOf(w.Await(ctx, unknown, host.NewID())),
			firstError(w.Subscribe(ctx, unknown, host.Cursor{})), errorOf(w.View(ctx, unknown)), w.CloseSession(ctx, unknown),
		} {
			_ = refused[*host.NotFoundError](w, err)
		}
		_ = refused[*projections.CursorError](w, firstError(w.Subscribe(ctx, session, host.Cursor{Session: unknown, Seq: 1})))
		_ = refused[*projections.CursorError](w, firstError(w.Subscribe(ctx, session, host.Cursor{Session: session, Seq: 1000})))
		_ = refused[*host.TurnNotFoundError](w, errorOf(w.Await(ctx, session, unknown)))
		_ = refused[*fold.InvalidError](w, errorOf(w.Await(ctx, session, host.ID{})))

		sub := w.subscribeByID(session, host.Cursor{})
		w.ok(w.Close(ctx))
		w.settle()
		for _, err := range []error{sub.end, errorOf(w.Submit(ctx, session, host.NewID(), say("hi")))} {
			if !errors.Is(err, host.ErrClosed) {
				t.Errorf("got %v, want ErrClosed", err)
			}
		}
	})
}

func TestAnEphemeralHostsSessionsAreListedViewedAndClosedByID(t *testing.T) {
	inWorld(t, func(w *world) {
		w.start()
		session := w.start().ID()
		w.submitByID(session, say("private"))
		w.wantPrompts(must(w.View(w.Context(), session)), "private")
		sub := w.subscribeByID(session, host.Cursor{})
		w.wantLoaded(2)
		w.ok(w.CloseSession(w.Context(), session))
		w.settle()
		w.wantLoaded(1)
		w.wantStreamed(sub.events, "private")
		_ = refused[*host.NotFoundError](w, sub.end)
	}, echoing, ephemeral)
}

func TestASubscriptionNeitherWritesNorKeepsLoadedAndLastsUntilTheDelete(t *testing.T) {
	inWorld(t, func(w *world) {
		session := w.start().ID()
		first := w.subscribeByID(session, host.Cursor{})
		w.submitByID(session, say("one"))
		w.pass(2 * time.Minute)
		w.wantLoaded(0)

		before := w.files()
		second := w.subscribeByID(session, host.Cursor{})
		w.pass(10 * time.Second)
		if w.wantLoaded(0); !maps.Equal(before, w.files()) {
			t.Error("subscribing wrote to the store")
		}
		w.submitByID(session, say("two"))
		w.wantStreamed(first.events, "one", "two")
		w.wantStreamed(second.events, "one", "two")

		w.ok(w.CloseSession(w.Context(), session))
		w.ok(w.beside().Delete(w.Context(), session))
		w.pass(time.Second)
		_ = refused[*host.NotFoundError](w, first.end)
	}, echoing, unloadsAfterAMinute)
}

func TestASubscriptionGetsNothingOfALaterSessionUnderItsID(t *testing.T) {
	inWorld(t, func(w *world) {
		session := w.start().ID()
		sub := w.beside().subscribeByID(session, host.Cursor{})
		w.pass(time.Second + time.Millisecond)

		// All of this happens between two polls, and leaves a longer log than before.
		w.ok(w.Erase(w.Context(), session))
		w.turns(must(w.Start(w.Context(), host.StartOptions{Session: session})), "one", "two")
		w.pass(time.Second)
		if len(sub.events) > 0 {
			t.Errorf("the subscriber got %d events of the later session", len(sub.events))
		}
		_ = refused[*host.NotFoundError](w, sub.end)
	}, echoing)
}

func TestASubscriptionFollowsASessionFromHostToHost(t *testing.T) {
	inWorld(t, func(w *world) {
		session, other := w.start().ID(), w.beside()
		sub := other.subscribeByID(session, host.Cursor{})
		turn := w.submitByID(session, say("one")).Subject
		result := other.awaitByID(session, turn)
		w.step().Say("written ")
		w.pass(5 * time.Second)
		w.step().Say("elsewhere")
		w.reply("")
		w.pass(250 * time.Millisecond)
		w.wantStreamed(sub.events, "written elsewhere")
		w.wantAnswer(result, "written elsewhere")
		other.wantLoaded(0)

		w.ok(w.Close(w.Context()))
		other.submitByID(session, say("two"))
		other.step().Say("live")
		w.settle()
		w.wantStreamed(sub.events, "written elsewhere", "live")
	})
}

func TestEveryCursorResumesWithNoTextLostOrDoubled(t *testing.T) {
	inWorld(t, func(w *world) {
		random := rand.New(rand.NewPCG(1, 2))
		session, other := w.start().ID(), w.beside()
		whole := w.subscribeByID(session, host.Cursor{})
		resumed := map[*subscriber][]host.ViewEvent{} // with what was read before
		resumeAt := func(on *world, n int) {
			resumed[on.subscribeByID(session, must(projections.ParseCursor(whole.events[n].Cursor.String())))] = whole.events[:n+1]
		}
		for range 2 {
			w.submitByID(session, say("go"))
			for i := range 12 {
				switch piece := strings.Repeat("é", 1+i); random.IntN(5) {
				case 0:
					w.submitByID(session, host.Rename{Name: piece})
				case 1, 2:
					w.step().Think(piece)
				default:
					w.step().Say(piece)
				}
				w.settle()
				resumeAt(w, random.IntN(len(whole.events)))
				resumeAt(other, len(whole.events)-1)
			}
			w.reply("the end")
		}
		for n := range whole.events {
			resumeAt(other, n)
		}
		w.pass(time.Second)
		want := slices.Sorted(slices.Values(w.streamed(whole.events)))
		for sub, before := range resumed {
			if got := slices.Sorted(slices.Values(w.streamed(slices.Concat(before, sub.events)))); len(want) != 6 || !slices.Equal(got, want) {
				t.Fatalf("after %s the texts are %q, want %q", before[len(before)-1].Cursor, got, want)
			}
		}
	})
}

func TestAViewsCursorResumesAfterTheTextOfItsTranscript(t *testing.T) {
	onBothProfiles(t, func(w *world) {
		s := w.start()
		w.turns(s, "go")
		w.step().Say("in the view, ")
		view := w.view(s)
		w.step().Say("and after it")
		w.settle()
		events := w.subscribeByID(s.ID(), view.Cursor).events
		if len(events) != 1 || w.items(view, event.AgentMessage)[0].Text+events[0].Delta.Text != "in the view, and after it" {
			t.Errorf("got %+v", events)
		}
	})
}

func TestSubscribeReturnsAsSoonAsItsContextEnds(t *testing.T) {
	inWorld(t, func(w *world) {
		s, unblock := w.start(), make(chan struct{})
		defer close(unblock)
		live := w.subscribeByID(s.ID(), host.Cursor{})
		go func() { _ = s.Follow(nil, func(*host.View) { <-unblock }) }()
		w.settle()
		for _, sub := range []*subscriber{live, w.subscribeByID(s.ID(), host.Cursor{})} {
			sub.stop()
			if w.settle(); !errors.Is(sub.end, context.Canceled) {
				t.Errorf("with the session's loop held up, the subscription ended with %v", sub.end)
			}
		}
	})
}

func TestStalledSubscribersShareOneCapAndLoseNothing(t *testing.T) {
	inWorld(t, func(w *world) {
		session, prompts, resume := w.start().ID(), numbered(4, 1<<20), make(chan struct{})
		seen := make([][]host.ViewEvent, 10)
		for i := range seen {
			go func() {
				for e, err := range w.Subscribe(w.Context(), session, host.Cursor{}) {
					if <-resume; err == nil {
						seen[i] = append(seen[i], e)
					}
				}
			}()
		}
		w.settle()
		budget := backlog.Of(w.Host)
		for _, prompt := range prompts {
			if w.submitByID(session, say(prompt)); budget.Total() > int64(len(seen))*backlog.Allowance {
				t.Errorf("%d MiB are queued", budget.Total()>>20)
			}
		}
		close(resume)
		w.settle()
		for _, events := range seen {
			w.wantStreamed(events, prompts...)
		}
		if budget.Total() != 0 {
			t.Errorf("%d bytes are still counted", budget.Total())
		}
	}, echoing)
}

// readCountingStore counts the passes over the logs that it creates.
type readCountingStore struct {
	eventlog.Store
	reads *atomic.Int64
}

type readCountingLog struct {
	eventlog.Log
	reads *atomic.Int64
}

func (s readCountingStore) Create(ctx context.Context, session host.ID, commits eventlog.Commits) (eventlog.Log, error) {
	log, err := s.Store.Create(ctx, session, commits)
	return readCountingLog{log, s.reads}, err
}

func (l readCountingLog) Forward(ctx context.Context, from event.Seq) eventlog.Commits {
	l.reads.Add(1)
	return l.Log.Forward(ctx, from)
}

func (l readCountingLog) Backward(ctx context.Context, from event.Seq) eventlog.Commits {
	l.reads.Add(1)
	return l.Log.Backward(ctx, from)
}

func TestAwaitAfterSubmitDoesNotReadTheLog(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, store := t.Context(), readCountingStore{must(disk.New(t.TempDir(), disk.Options{})), new(atomic.Int64)}
		h := must(host.New(host.Config{Store: store, NewRunner: echo.New}))
		defer h.Close(ctx)
		session := must(h.Start(ctx, host.StartOptions{})).ID()
		for i, prompt := range numbered(100, 1<<10) {
			ack := must(h.Submit(ctx, session, host.NewID(), say(prompt)))
			if i%2 == 0 {
				synctest.Wait() // So that the turn has ended before Await looks.
			}
			if answer := must(h.Await(ctx, session, ack.Subject)).Answer; answer != prompt {
				t.Fatalf("turn %d answered %.10q", i, answer)
			}
		}
		if reads := store.reads.Load(); reads > 0 {
			t.Errorf("the log was read %d times", reads)
		}
	})
}

func TestAwaitOrSubscribeGetsATurnGoingThatHasLostItsHost(t *testing.T) {
	for _, awaits := range []bool{true, false} {
		inWorld(t, func(w *world) {
			session := w.start().ID()
			turn := w.submitByID(session, say("go")).Subject
			before := w.subscribeByID(session, host.Cursor{})
			w.step().Say("half an ans")
			next := w.killed()
			if awaits {
				result := next.awaitByID(session, turn)
				next.reply("the answer")
				next.wantAnswer(result, "the answer")
				return
			}
			after := next.subscribeByID(session, before.events[len(before.events)-1].Cursor)
			next.reply("the answer")
			next.wantStreamed(slices.Concat(before.events, after.events), "half an ans", "the answer")
		})
	}
}

func TestAwaitTakesOverFromAHostThatDrains(t *testing.T) {
	inWorld(t, func(w *world) {
		session, other := w.start().ID(), w.beside()
		result := other.awaitByID(session, w.submitByID(session, say("go")).Subject)
		w.ok(w.Close(w.Context()))
		w.pass(time.Second)
		other.reply("taken over")
		w.wantAnswer(result, "taken over")
	}, func(s *setup) { s.DrainTimeout = -1 })
}

func TestASubscriberLeavesATurnToItsPoolAndAReadOnlyHostLoadsNothing(t *testing.T) {
	inWorld(t, func(w *world) {
		session := w.start().ID()
		turn := w.submitByID(session, say("go")).Subject
		stranger := w.killed(func(s *setup) { s.Pool = "" })
		stranger.subscribeByID(session, host.Cursor{})
		reader := w.killed(func(s *setup) { s.Pool, s.NewRunner = "", nil })
		result := reader.awaitByID(session, turn)
		w.pass(5 * time.Second)
		stranger.wantLoaded(0)
		if reader.wantLoaded(0); result.done {
			t.Errorf("Await gave %+v", result)
		}
	}, func(s *setup) { s.Pool = "support" })
}

func TestAwaitOutlastsTheUnloadOfAParkedSession(t *testing.T) {
	inWorld(t, func(w *world) {
		session := w.start().ID()
		result := w.awaitByID(session, w.submitByID(session, say("go")).Subject)
		w.reply("", "refund")
		w.pass(2 * time.Minute)
		w.wantLoaded(0)
		approval := must(w.View(w.Context(), session)).Pending().Approval.Approval
		w.submitByID(session, host.DecideApproval{Approval: approval, Choice: fold.AllowOnce})
		w.finishAction("refunded")
		w.reply("done")
		w.wantAnswer(result, "done")
	}, unloadsAfterAMinute)
}

func TestCloseSessionCancelsAParkedTurnWhetherItIsLoadedOrNot(t *testing.T) {
	for _, wait := range []time.Duration{0, 2 * time.Minute} {
		inWorld(t, func(w *world) {
			session := w.start().ID()
			turn := w.submitByID(session, say("go")).Subject
			w.reply("", "refund")
			w.pass(wait)
			w.ok(w.CloseSession(w.Context(), session))
			if terminal := must(w.Await(w.Context(), session, turn)).Terminal; terminal != event.Cancelled {
				t.Errorf("the turn ended %s", terminal)
			}
			w.wantLoaded(0)
		}, unloadsAfterAMinute)
	}
}

func TestAwaitOfACompactWaitsForTheCompaction(t *testing.T) {
	onBothProfiles(t, func(w *world) {
		session := w.start().ID()
		w.submitByID(session, say("go"))
		compaction := w.submitByID(session, host.Compact{}).Subject
		result := w.awaitByID(session, compaction)
		if w.reply("the answer"); result.done {
			t.Fatalf("before the summary, Await gave %+v", result)
		}
		w.reply("the summary")
		w.wantAnswer(result, "the summary")
		w.wantAnswer(w.awaitByID(session, compaction), "the summary")
	})
}
