package host_test

import (
	"context"
	"errors"
	"maps"
	"sync/atomic"
	"testing"
	"time"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
)

func noRunner(s *setup) { s.NewRunner, s.Pool = nil, "" }

func tenant(name string) option {
	return func(s *setup) { s.Plugins = host.Labels{"tenant": name}.Options() }
}

func allowing(tools ...string) option { return func(s *setup) { s.Approval.Allow = tools } }

func (w *world) create() host.ID { return must(w.Create(w.Context(), host.StartOptions{})) }

// parked returns a session whose turn waits for the approval of a call of pay.
func (w *world) parked() (session, turn, approval host.ID) {
	w.Helper()
	session = w.create()
	turn = w.submitByID(session, say("pay")).Subject
	w.reply("", "pay")
	return session, turn, w.viewByID(session).Pending().Approval.Approval
}

// wantRuns checks how many model calls and tool calls the host has begun.
func (w *world) wantRuns(steps, actions int) {
	w.Helper()
	w.settle()
	if got := w.puppet; len(got.steps) != steps || len(got.actions) != actions {
		w.Fatalf("the host made %d model calls and %d tool calls, want %d and %d", len(got.steps), len(got.actions), steps, actions)
	}
}

func TestAnotherPoolDecidesAndOnlyTheTurnsOwnRuns(t *testing.T) {
	for name, other := range map[string]option{"another pool": inPool("support"), "no runner": noRunner, "an unnamed pool": inPool("")} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(billing *world) {
				session, turn, approval := billing.parked()
				visitor := billing.restarted(other)
				visitor.submitByID(session, host.DecideApproval{Approval: approval, Choice: host.AllowOnce})

				before := visitor.files()
				awaited, sub := visitor.awaitByID(session, turn), visitor.subscribeByID(session, host.Cursor{})
				visitor.pass(time.Minute)
				if err := errorOf(visitor.Resume(billing.Context(), session, host.OpenOptions{})); name != "no runner" {
					_ = refused[*host.PoolError](visitor, err)
				}
				visitor.wantRuns(0, 0)
				if !maps.Equal(before, visitor.files()) {
					t.Error("watching another pool's session, or being refused it, changed the store")
				}

				billing = billing.beside()
				billing.finishAction("paid")
				billing.reply("done")
				billing.pass(time.Second)
				visitor.wantAnswer(awaited, "done")
				visitor.wantStreamed(sub.events, "done")
			}, inPool("billing"))
		})
	}
}

func TestAPromptRunsInItsSendersPoolWhoeverHasTheSession(t *testing.T) {
	inWorld(t, func(billing *world) {
		session, support := billing.create(), billing.beside(inPool("support"))
		support.submitByID(session, say("for support"))
		support.wantRuns(1, 0)
		if refusal := refused[*host.PoolError](billing, errorOf(billing.Submit(billing.Context(), session, host.NewID(), say("mine")))); refusal.Pool != "support" {
			t.Errorf("the refusal names %q", refusal.Pool)
		}
		support.reply("done")

		billing.beside(noRunner).submitByID(session, say("for whoever had the last"))
		support.wantRuns(2, 0)
		billing.wantRuns(0, 0)
	}, inPool("billing"))
}

func TestAHostWithNoRunnerMakesSessionsForItsPool(t *testing.T) {
	inWorld(t, func(worker *world) {
		client := worker.beside(func(s *setup) { s.NewRunner = nil })
		session := client.create()
		awaited := client.awaitByID(session, client.submitByID(session, say("go")).Subject)
		worker.pass(time.Second)
		worker.reply("done")
		worker.pass(time.Second)
		client.wantAnswer(awaited, "done")
		client.wantLoaded(0)
	}, inPool("workers"))
}

func TestARenamedPoolAdoptsTheOldOnesTurns(t *testing.T) {
	inWorld(t, func(w *world) {
		w.submitByID(w.create(), say("go"))
		w.killed(inPool("new")).wantRuns(0, 0)
		w.killed(inPool("new"), func(s *setup) { s.Adopts = []string{"old"} }).wantRuns(1, 0)
	}, inPool("old"))
}

func TestAServiceCarriesOnItsOwnTurnsByDefault(t *testing.T) {
	inWorld(t, func(w *world) {
		session := w.create()
		turn := w.submitByID(session, say("go")).Subject
		w.killed().wantRuns(1, 0)

		other := w.killed(inPool(host.UnnamedPool("another service")))
		other.subscribeByID(session, host.Cursor{})
		other.pass(time.Minute)
		other.wantRuns(0, 0)
		other.submitByID(session, host.Steer{Turn: turn, Input: host.Input{Text: "more"}})
		other.wantRuns(1, 0)
	})
}

func TestASendersPinsHoldWhereverTheSessionIs(t *testing.T) {
	inWorld(t, func(north *world) {
		session, south := north.create(), north.beside(tenant("south"))
		refusesAll := func(w *world) {
			w.rejected(event.FactConflict, errorOf(w.Submit(north.Context(), session, host.NewID(), say("hello"))))
			w.rejected(event.FactConflict, w.CloseSession(north.Context(), session))
		}
		refusesAll(south)
		north.ok(north.CloseSession(north.Context(), session))
		refusesAll(south)
		refusesAll(south.beside(noRunner))
		north.wantPrompts(north.read(session))
	}, tenant("north"))
}

func TestWhatStopsACallNeverRunsIt(t *testing.T) {
	for name, stop := range map[string]func(w *world, session, approval host.ID){
		"a cancel": func(w *world, session, _ host.ID) { w.submitByID(session, host.Cancel{}) },
		"a close":  func(w *world, session, _ host.ID) { w.ok(w.CloseSession(w.Context(), session)) },
		"a rejection": func(w *world, session, approval host.ID) {
			w.submitByID(session, host.DecideApproval{Approval: approval, Choice: host.Abort})
		},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				session, _, approval := w.parked()
				deployed := w.restarted(allowing("pay"))
				stop(deployed, session, approval)
				deployed.pass(time.Minute)
				if calls := deployed.puppet.actions; len(calls) > 0 {
					t.Errorf("it ran %+v", calls)
				}
			}, inPool("billing"))
		})
	}
}

func TestAChildThatAnotherHostHoldsDoesNotStallItsParent(t *testing.T) {
	inWorld(t, func(w *world) {
		parent := w.start()
		_, child := w.delegate(parent)
		w.reply("", "write")
		w.pass(time.Minute)
		other := w.beside()
		other.resume(child)
		w.decide(parent, host.AllowOnce)
		other.finishAction("written")
		other.reply("found")
		w.pass(time.Second)
		if got := w.lastResults()[0].Output; got != "found" {
			t.Errorf("the parent's model was told %q", got)
		}
	})
}

func TestTextIsFollowedFromAnotherHost(t *testing.T) {
	inWorld(t, func(w *world) {
		session, other := w.create(), w.beside(noRunner)
		w.submitByID(session, say("go"))
		first, second := other.subscribeByID(session, host.Cursor{}), other.subscribeByID(session, host.Cursor{})
		w.step().Say("one ")
		w.pass(time.Second)
		w.step().Say("two")
		w.pass(100 * time.Millisecond)
		w.wantStreamed(first.events, "one two")
		w.wantStreamed(second.events, "one two")
	})
}

func TestErasingBusySessionsRunsNothingMoreOfThem(t *testing.T) {
	for _, from := range []string{"here", "elsewhere"} {
		t.Run(from, func(t *testing.T) {
			inWorld(t, func(w *world) {
				customer, eraser := host.Labels{"customer": "1042"}, w
				s := must(w.Start(w.Context(), host.StartOptions{Labels: customer}))
				w.delegate(s)
				w.turns(s, "queued")
				if from == "elsewhere" {
					eraser = w.beside()
				}
				if erased := must(eraser.EraseLabelled(w.Context(), customer)); len(erased) != 2 {
					t.Errorf("it erased %v", erased)
				}
				w.pass(time.Minute)
				w.wantFound(host.Query{})
				w.wantLoaded(0)
				w.wantRuns(2, 0)
			})
		})
	}
}

func TestAChildThatIsBeingMadeIsErasedWithItsParent(t *testing.T) {
	inWorld(t, func(w *world) {
		building := make(chan struct{})
		slow := func(ctx context.Context, b host.Binding) (host.Runner, error) {
			if len(b.Roles) > 0 {
				<-building
			}
			return w.puppet.New(ctx, b)
		}
		parent := must(w.Start(w.Context(), host.StartOptions{OpenOptions: host.OpenOptions{NewRunner: slow}}))
		w.delegate(parent)
		w.ok(w.beside(noRunner).Erase(w.Context(), parent.ID()))
		close(building)
		w.pass(time.Second)
		w.wantFound(host.Query{})
	})
}

func TestAForkOfAChildOutlivesThatChildsParent(t *testing.T) {
	inWorld(t, func(w *world) {
		parent := w.start()
		child := w.startLabelled(nil, parent.ID())
		fork := must(w.Fork(w.Context(), child.ID(), host.ForkOptions{}))
		w.ok(w.Erase(w.Context(), parent.ID()))
		w.wantFound(host.Query{}, fork)
	})
}

// limitedStore leases only so many logs at once.
type limitedStore struct {
	eventlog.Store
	limit  int
	loaded func() int
}

func (s limitedStore) Abilities() eventlog.Abilities {
	abilities := s.Store.Abilities()
	abilities.Limited = s
	return abilities
}

func (s limitedStore) CheckSpare(logs int) error {
	if s.loaded()+logs > s.limit {
		return &eventlog.LimitError{Resource: "logs", Limit: int64(s.limit)}
	}
	return nil
}

func TestAtTheStoresLimitIdleSessionsMakeRoomAndChildrenStillRun(t *testing.T) {
	var limited atomic.Pointer[world]
	delegating := host.StepFunc(func(ctx context.Context, step *host.Step) (host.Reply, error) {
		if step.Number > 1 || step.Input[0].Text != "delegate" {
			return host.Reply{Answer: "done"}, nil
		}
		time.Sleep(time.Second) // Every parent has been loaded by then.
		return host.Reply{Calls: []event.Call{research}}, nil
	})
	inWorld(t, func(w *world) {
		limited.Store(w)
		for range 50 {
			w.submitByID(w.create(), say("hello"))
		}
		var parents []*awaited
		for {
			session, err := w.Create(w.Context(), host.StartOptions{})
			if err != nil {
				_ = refused[*host.LimitError](w, err)
				break
			}
			parents = append(parents, w.awaitByID(session, w.submitByID(session, say("delegate")).Subject))
		}
		w.pass(time.Minute)
		for _, parent := range parents {
			w.wantAnswer(parent, "done")
		}
		if len(parents) < 10 {
			t.Errorf("only %d parents were admitted", len(parents))
		}
	}, runner(delegating), func(s *setup) {
		s.wrap = func(store eventlog.Store) eventlog.Store {
			return limitedStore{store, 20, func() int { return len(limited.Load().Loaded()) }}
		}
	})
}

func TestAResumeThatIsCalledOffFreesItsLease(t *testing.T) {
	inWorld(t, func(w *world) {
		session := w.create()
		w = w.restarted()
		ctx, cancel := context.WithCancel(w.Context())
		_, err := w.Resume(ctx, session, host.OpenOptions{NewRunner: func(ctx context.Context, b host.Binding) (host.Runner, error) {
			cancel()
			time.Sleep(time.Millisecond)
			return w.puppet.New(ctx, b)
		}})
		if !errors.Is(err, context.Canceled) {
			w.Fatalf("got %v", err)
		}
		w.pass(2 * time.Second)
		w.beside().resume(session)
	})
}

func TestACreatedSessionKeepsItsOwnRunnerThroughUnloads(t *testing.T) {
	own := host.StepFunc(func(context.Context, *host.Step) (host.Reply, error) { return host.Reply{Answer: "its own"}, nil })
	inWorld(t, func(w *world) {
		session := must(w.Create(w.Context(), host.StartOptions{OpenOptions: host.OpenOptions{NewRunner: own.New}}))
		w.pass(2 * time.Minute)
		w.wantLoaded(0)
		w.wantAnswer(w.awaitByID(session, w.submitByID(session, say("go")).Subject), "its own")
	}, unloadsAfterAMinute)
}

func TestWhatAFactoryWrapsIsNotTakenForTheHostsOwnError(t *testing.T) {
	for _, wrapped := range []error{&host.InUseError{Session: host.ID{7}}, &host.NotLoadedError{}, &eventlog.ExistsError{}, &host.LimitError{}} {
		inWorld(t, func(w *world) {
			failing := host.OpenOptions{NewRunner: func(context.Context, host.Binding) (host.Runner, error) { return nil, wrapped }}
			_ = refused[*host.RunnerError](w, errorOf(w.Create(w.Context(), host.StartOptions{OpenOptions: failing})))
			session := w.create()
			_ = refused[*host.RunnerError](w, errorOf(w.restarted().Resume(w.Context(), session, failing)))
		})
	}
}

type panickingFollower struct{}

func (panickingFollower) Observe(host.ViewEvent) { panic("boom") }
func (panickingFollower) Closed(error)           { panic("again") }

func TestAPanicInOneSessionsLoopClosesOnlyThatSession(t *testing.T) {
	inWorld(t, func(w *world) {
		broken, sound := w.start(), w.start()
		w.ok(broken.Follow(panickingFollower{}, nil))
		turn := w.submit(broken, say("one")).Subject
		_ = refused[*host.NotLoadedError](w, w.try(broken, say("two")))
		w.wantAnswer(w.awaitByID(sound.ID(), w.turns(sound, "fine")[0]), "fine")
		w.wantAnswer(w.awaitByID(broken.ID(), turn), "one")
	}, echoing)
}
