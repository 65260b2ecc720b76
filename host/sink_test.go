package host_test

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/refold/refold/eventlog/disk"
	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
	"github.com/refold/refold/host/stored"
)

// pager is a sink that keeps what it takes. It also keeps its hosts' logs.
type pager struct {
	mu     sync.Mutex
	fault  func(context.Context) error // if set, it takes nothing
	tries  int
	taken  []host.Delivery
	logged bytes.Buffer
}

func down(context.Context) error { return errors.New("it is down") }

func hangs(ctx context.Context) error {
	<-ctx.Done()
	return ctx.Err()
}

func (p *pager) on(s *setup) {
	s.Sinks, s.Logger = map[string]host.Sink{"pager": p.take}, slog.New(slog.NewTextHandler(p, nil))
}

func (p *pager) Write(line []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.logged.Write(line)
}

func (p *pager) take(ctx context.Context, d host.Delivery) error {
	p.mu.Lock()
	fault := p.fault
	if p.tries++; fault == nil {
		p.taken = append(p.taken, d)
	}
	p.mu.Unlock()
	if fault != nil {
		return fault(ctx)
	}
	return nil
}

func (p *pager) mend() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.fault = nil
}

// want checks the topic of each delivery so far, or for a turn's end its answer or else its status.
func (p *pager) want(w *world, want ...string) {
	w.Helper()
	w.settle()
	p.mu.Lock()
	defer p.mu.Unlock()
	var got []string
	for _, d := range p.taken {
		switch ended, ok := d.Fact.(*host.TurnEnded); {
		case !ok:
			got = append(got, string(d.Topic))
		case ended.Terminal == host.Completed:
			got = append(got, strings.TrimSpace(d.Result.Answer))
		default:
			got = append(got, string(ended.Terminal))
		}
	}
	if !slices.Equal(got, want) {
		w.Fatalf("the sink has had %.40q, want %.40q", got, want)
	}
}

func (p *pager) wantLogged(w *world, text string, times int) {
	w.Helper()
	w.settle()
	p.mu.Lock()
	defer p.mu.Unlock()
	if got := strings.Count(p.logged.String(), text); got != times {
		w.Fatalf("%q was logged %d times, want %d:\n%s", text, got, times, &p.logged)
	}
}

// answered runs a turn of the puppet's for each answer.
func (w *world) answered(s *host.Session, answers ...string) {
	w.Helper()
	for _, answer := range answers {
		w.submit(s, say("go on"))
		w.reply(answer)
	}
}

func (w *world) wantUndelivered(sessions int) {
	w.Helper()
	w.settle()
	if got := must(w.Count(w.Context(), host.Query{Undelivered: true})); got != sessions {
		w.Fatalf("%d sessions have undelivered events, want %d", got, sessions)
	}
}

var memo = host.EventType[int]{Name: "memo"}

func TestASinkIsToldOfEachTopicAtOnceAndInOrder(t *testing.T) {
	for _, profile := range []option{func(*setup) {}, ephemeral} {
		p := &pager{}
		inWorld(t, func(w *world) {
			s := w.startWith(host.Labels{"tenant": "acme"}.Options())
			turn := w.submit(s, say("refund")).Subject
			w.reply("", "pay")
			p.want(w, "approval.requested")
			w.decide(s, host.AllowOnce)
			w.submit(s, memo.With(1))
			w.submit(s, host.Cancel{})
			w.answered(s, "done")
			p.want(w, "approval.requested", "custom.recorded", "call.unknown", "cancelled", "done")
			if d := p.taken[0]; d.Session != s.ID() || d.Turn != turn || d.Labels["tenant"] != "acme" || d.ID == p.taken[1].ID {
				t.Fatalf("the first delivery is %+v", d)
			}
		}, profile, p.on)
	}
}

func TestTheRecordOfADeliveryRidesOnTheNextCommit(t *testing.T) {
	commits := func(options ...option) (count int) {
		inWorld(t, func(w *world) {
			s := w.start()
			w.answered(s, numbered(10, 1)...)
			for record, err := range w.view(s).Records(w.Context(), 1) {
				if w.ok(err); record.Seq == record.Commit {
					count++
				}
			}
			time.Sleep(time.Second)
			w.wantUndelivered(0)
		}, options...)
		return count
	}
	if with, without := commits(new(pager).on), commits(); with != without {
		t.Fatalf("ten turns take %d commits with a sink, and %d without", with, without)
	}
}

func TestADeliveryThatAKillLeftUnrecordedIsRepeatedUnderItsID(t *testing.T) {
	first, second := &pager{}, &pager{}
	inWorld(t, func(w *world) {
		w.answered(w.start(), "one", "two")
		w = w.killed(second.on)
		second.want(w, "two")
		if before, after := first.taken[1].ID, second.taken[0].ID; before != after {
			t.Fatalf("the id was %s, and is now %s", before, after)
		}
		w.restarted()
		second.want(w, "two")
	}, first.on)
}

func TestAFailingSinkHoldsUpNoTurnAndCatchesUpAfterARestart(t *testing.T) {
	faults := map[string]func(context.Context) error{"error": down, "hang": hangs, "panic": func(context.Context) error { panic("bug") }}
	for name, fault := range faults {
		t.Run(name, func(t *testing.T) {
			p := &pager{fault: fault}
			inWorld(t, func(w *world) {
				answers := numbered(70, 1) // more than are delivered at a time
				w.answered(w.start(), answers...)
				time.Sleep(5 * time.Minute)
				w.wantUndelivered(1)
				p.wantLogged(w, "a sink failed", 1)
				p.wantLogged(w, "it is down", 0) // A sink's error may quote a user.

				began := time.Now()
				w = w.restarted()
				if took := time.Since(began); took > w.DrainTimeout() {
					t.Fatalf("the drain took %v", took)
				}
				p.mend()
				time.Sleep(5 * time.Minute)
				p.want(w, answers...)
				w.wantUndelivered(0)
				if len(w.puppet.bindings) != 0 || len(w.Loaded()) != 0 {
					t.Fatalf("the deliveries built %d runners, and left %d sessions loaded", len(w.puppet.bindings), len(w.Loaded()))
				}
			}, p.on)
		})
	}
}

func TestASinkCanStateItsDelayAndAnEventIsDroppedAfterThreeDays(t *testing.T) {
	p := &pager{fault: func(ctx context.Context) error { return host.RetryAfter(48*time.Hour, down(ctx)) }}
	inWorld(t, func(w *world) {
		s := w.start()
		w.answered(s, "old")
		time.Sleep(71 * time.Hour)
		w.answered(s, "new")
		p.wantLogged(w, "dropped", 0)
		time.Sleep(2 * time.Hour)
		p.wantLogged(w, "dropped", 1)
		if p.mend(); p.tries != 4 {
			t.Fatalf("the sink was tried %d times, want three for the old event and one for the new", p.tries)
		}
		time.Sleep(48 * time.Hour)
		p.want(w, "new")
	}, p.on, unpooled)
}

func TestAHostThatLacksASinkLeavesItsEventsToTheNext(t *testing.T) {
	p := &pager{}
	inWorld(t, func(w *world) {
		id := w.start().ID()
		old := w.restarted(func(s *setup) { s.Sinks = nil })
		old.answered(old.resume(id), "one")
		p.wantLogged(w, "no sink of that name", 1)
		w = old.restarted(p.on)
		time.Sleep(time.Second)
		p.want(w, "one")
	}, p.on)
}

func TestWhatAHostWithNoRunnerStoresIsDelivered(t *testing.T) {
	p := &pager{}
	inWorld(t, func(w *world) {
		s := w.start()
		w.submit(s, say("refund"))
		w.reply("", "pay")
		w.ok(s.Release(w.Context()))
		operator := w.beside(func(s *setup) { s.NewRunner, s.Sinks = nil, nil })
		must(operator.Submit(w.Context(), s.ID(), host.NewID(), host.Cancel{}))
		time.Sleep(time.Second)
		p.want(w, "approval.requested", "cancelled")
	}, p.on)
}

func TestATurnThatFailsForLackOfARunnerIsDelivered(t *testing.T) {
	p := &pager{}
	inWorld(t, func(w *world) {
		w.submit(w.start(), say("hello"))
		w = w.killed(func(s *setup) {
			s.RetryFor = time.Second
			s.NewRunner = func(context.Context, host.Binding) (host.Runner, error) { return nil, errors.New("no key") }
		})
		time.Sleep(20 * time.Second)
		p.want(w, "failed")
	}, p.on)
}

func TestASessionThatWasLoadedToDeliverRunsATurn(t *testing.T) {
	p := &pager{fault: hangs}
	inWorld(t, func(w *world) {
		s := w.start()
		w.answered(s, "one")
		w = w.killed(p.on)
		must(w.Submit(w.Context(), s.ID(), host.NewID(), say("again")))
		w.settle()
		w.reply("two")
		p.mend()
		time.Sleep(2 * time.Minute)
		p.want(w, "one", "two")
	}, (&pager{fault: hangs}).on)
}

func TestATurnThatACloseCancelsIsDelivered(t *testing.T) {
	closes := map[string]func(*world, *host.Session) error{
		"session": func(w *world, s *host.Session) error { return s.Close(w.Context()) },
		"host":    func(w *world, _ *host.Session) error { return w.Close(w.Context()) },
	}
	for name, end := range closes {
		t.Run(name, func(t *testing.T) {
			for _, profile := range []option{ending, ephemeral} {
				p := &pager{}
				inWorld(t, func(w *world) {
					s := w.start()
					w.submit(s, say("hello"))
					w.ok(end(w, s))
					p.want(w, "cancelled")
					w.ok(s.Close(w.Context()))
				}, profile, p.on)
			}
		})
	}
}

func TestAnEphemeralHostKeepsItsMemoryLimitBeforeUndeliveredEvents(t *testing.T) {
	p := &pager{fault: down}
	inWorld(t, func(w *world) {
		s := w.start()
		for range 40 {
			w.submit(s, host.EventType[string]{Name: "big"}.With(strings.Repeat("x", 100<<10)))
		}
		w.answered(s, "last")
		p.mend()
		time.Sleep(time.Second)
		p.wantLogged(w, "dropped", 1)
		if n := len(p.taken); n == 0 || n > 40 || p.taken[n-1].Result.Answer != "last" {
			t.Fatalf("the sink has had %d events, want only those that were kept", n)
		}
	}, memory(2<<20), p.on)
}

func TestAPruneKeepsUndeliveredEventsAndAForkOwesNone(t *testing.T) {
	p := &pager{}
	inWorld(t, func(w *world) {
		s := w.start()
		w.answered(s, "one", "two")
		p.fault = down
		w.answered(s, "three", "four")
		fork := must(w.Fork(w.Context(), s.ID(), host.ForkOptions{}))
		w.ok(s.Release(w.Context()))
		if report := must(w.Prune(w.Context(), s.ID(), host.PruneOptions{})); report.Turns != 2 {
			t.Fatalf("the prune dropped %d turns, want the two that were delivered", report.Turns)
		}
		p.mend()
		time.Sleep(3 * time.Second)
		w.answered(fork, "forked")
		p.want(w, "one", "two", "three", "four", "forked")
		if report := must(w.Prune(w.Context(), s.ID(), host.PruneOptions{})); report.Turns != 2 {
			t.Fatalf("the second prune dropped %d turns, want the other two", report.Turns)
		}
		must(w.Verify(w.Context(), s.ID()))
	}, p.on, smallSegments)
}

func TestAnImportDeliversNoneOfThePast(t *testing.T) {
	for _, options := range [][]host.ImportOption{nil, {host.ContinueTurns}} {
		p := &pager{}
		inWorld(t, func(source *world) {
			s := source.start()
			source.answered(s, "one")
			view, w := source.view(s), newWorld(source.T, source.TempDir(), p.on)
			w.ok(w.Import(w.Context(), s.ID(), nil, view.History(w.Context()), options...))
			w.wantUndelivered(0)
			w.answered(w.resume(s.ID()), "two")
			p.want(w, "two")
		}, (&pager{fault: down}).on)
	}
}

func TestAChildsRequestIsDeliveredOnceAndItsTurnNamesItsParent(t *testing.T) {
	for _, profile := range []option{func(*setup) {}, ephemeral} {
		p := &pager{}
		inWorld(t, func(w *world) {
			parent := w.start()
			_, child := w.delegate(parent)
			w.reply("", "write")
			w.decide(parent, host.Abort)
			w.reply("the findings")
			w.reply("done")
			p.want(w, "approval.requested", "the findings", "done")
			if asked, found := p.taken[0], p.taken[1]; asked.Session != parent.ID() || found.Session != child || found.Parent != parent.ID() {
				t.Fatalf("the deliveries are %+v", p.taken)
			}
		}, profile, p.on)
	}
}

func TestAStoppedChildThatIsMissingIsAnUnknownCall(t *testing.T) {
	p := &pager{}
	inWorld(t, func(w *world) {
		parent := w.start()
		_, child := w.delegate(parent)
		w.ok(w.Close(w.Context()))
		w.ok(must(disk.New(w.dir, disk.Options{})).Delete(w.Context(), child))
		must(w.beside(func(s *setup) { s.NewRunner = nil }).Submit(w.Context(), parent.ID(), host.NewID(), host.Cancel{}))
		w = w.beside()
		time.Sleep(time.Second)
		p.want(w, "cancelled", "call.unknown")
		p.wantLogged(w, "outcome is unknown", 1)
		if d := p.taken[1]; host.ChildSession(d.Fact.(*host.ItemEnded).ID) != child || d.Turn != p.taken[0].Turn {
			t.Fatalf("the delivery is %+v", d)
		}
	}, p.on)
}

func TestADeliveryLeavesTheModeOfAnotherPoolsSession(t *testing.T) {
	p := &pager{fault: hangs}
	inWorld(t, func(w *world) {
		id := w.start().ID()
		w.answered(w.resume(id), "one")
		wide := w.killed(policy(host.AllowAll, ""), func(s *setup) { s.Pool, s.Sinks = "wide", nil })
		s := wide.resume(id)
		wide.submit(s, host.SetApprovalMode{Mode: host.AllowAll})
		wide.answered(s, "two")
		w = wide.restarted(policy(host.PromptUnmatched, ""), p.on, func(s *setup) { s.Pool = "narrow" })
		w.pass(time.Second)
		delivering := w.read(id).Mode.Mode
		must(w.Submit(w.Context(), id, host.NewID(), say("again")))
		if running := w.read(id).Mode.Mode; p.tries != 2 || delivering != host.AllowAll || running != host.PromptUnmatched {
			t.Fatalf("after %d tries the mode was %s, and %s once a turn began", p.tries, delivering, running)
		}
	}, p.on, func(s *setup) { s.Pool = "narrow" })
}

func TestErasureEndsASessionsDeliveries(t *testing.T) {
	p := &pager{fault: hangs}
	inWorld(t, func(w *world) {
		w.answered(w.startWith(host.Labels{"user": "user-1"}.Options()), "private")
		must(w.EraseLabelled(w.Context(), host.Labels{"user": "user-1"}))
		p.mend()
		time.Sleep(5 * time.Minute)
		p.want(w)
		w.wantUndelivered(0)
	}, p.on)
}

func TestASinkCanReachItsHost(t *testing.T) {
	noteEachEnd := func(ctx context.Context, d host.Delivery) (err error) {
		if d.Topic == host.TopicTurnEnded {
			_, err = host.FromContext(ctx).Submit(ctx, d.Session, d.ID, memo.With(1))
		}
		return err
	}
	inWorld(t, func(w *world) {
		s := w.start()
		w.answered(s, "one", "two")
		if memos := facts[*event.Custom](w, w.view(s)); len(memos) != 2 {
			t.Fatalf("the session has %d memos, want 2", len(memos))
		}
	}, func(s *setup) { s.Sinks = map[string]host.Sink{"memos": noteEachEnd} })
}

func TestAHostWithNoSinkLogsNothingOfThem(t *testing.T) {
	inWorld(t, func(w *world) {
		s := w.start()
		w.answered(s, "one")
		if view := w.view(s); len(facts[*event.SinksChanged](w, view)) > 0 || stored.StateOf(view).Outbox != nil {
			t.Fatal("the session has an outbox")
		}
	})
}

func TestAHandleInAnotherPoolHoldsADeliveryUpOnlySoLong(t *testing.T) {
	p := &pager{fault: down}
	inWorld(t, func(w *world) {
		s := w.start()
		w.answered(s, "one")
		other := w.restarted(inPool("other"))
		other.follow(other.resume(s.ID()))
		p.mend()
		w = w.beside()
		w.pass(59 * time.Second)
		p.want(w)
		w.pass(2 * time.Second)
		p.want(w, "one")
	}, p.on, inPool("owner"))
}
