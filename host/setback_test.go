package host_test

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
)

// These are about what a turn does when the thing beside it fails: its store, its runner's factory, or a tool that answers late.

// fillable makes each append fail while it is full.
type fillable struct{ full atomic.Bool }

func (f *fillable) use(s *setup) {
	s.wrap = func(store eventlog.Store) eventlog.Store { return fillableStore{store, f} }
}

func (f *fillable) Probe(context.Context) error {
	if f.full.Load() {
		return &eventlog.StorageError{Op: "append", Err: syscall.ENOSPC}
	}
	return nil
}

type fillableStore struct {
	eventlog.Store
	*fillable
}

func (s fillableStore) Abilities() eventlog.Abilities {
	abilities := s.Store.Abilities()
	abilities.Prober = s.fillable
	return abilities
}

func (s fillableStore) Create(ctx context.Context, id host.ID, commits eventlog.Commits) (eventlog.Log, error) {
	log, err := s.Store.Create(ctx, id, commits)
	return fillableLog{log, s.fillable}, err
}

func (s fillableStore) Open(ctx context.Context, id host.ID) (eventlog.Log, error) {
	log, err := s.Store.Open(ctx, id)
	return fillableLog{log, s.fillable}, err
}

type fillableLog struct {
	eventlog.Log
	*fillable
}

func (l fillableLog) Append(ctx context.Context, commit eventlog.Commit) error {
	if err := l.Probe(ctx); err != nil {
		return err
	}
	return l.Log.Append(ctx, commit)
}

func (w *world) wantNoCrash(session host.ID) {
	w.Helper()
	view := w.viewByID(session)
	crashed := slices.ContainsFunc(facts[*event.TurnSuspended](w, view), func(e *event.TurnSuspended) bool { return e.Crash })
	if crashed || len(view.UnknownCalls) > 0 {
		w.Errorf("a crash was counted: %v; the unknown calls are %+v", crashed, view.UnknownCalls)
	}
}

func TestAFullStoreIsNoCrashAndLosesNoResult(t *testing.T) {
	for name, pool := range map[string]option{"in a pool": inPool(""), "in none": unpooled} {
		t.Run(name, func(t *testing.T) {
			var store fillable
			inWorld(t, func(w *world) {
				session := w.create()
				turn := w.submitByID(session, say("pay")).Subject
				w.reply("", "pay", "notify")

				// One call returns while the store is full.
				store.full.Store(true)
				w.finishAction("paid")
				w.pass(time.Minute)
				_ = refused[*host.StorageError](w, errorOf(w.Submit(w.Context(), session, host.NewID(), host.Rename{Name: "refused"})))
				_ = refused[*host.StorageError](w, w.Health(w.Context()))
				store.full.Store(false)
				w.pass(3 * time.Second)
				w.ok(w.Health(w.Context()))

				// The next is still running when a command finds the store full.
				store.full.Store(true)
				_ = refused[*host.AppendError](w, errorOf(w.Submit(w.Context(), session, host.NewID(), host.Rename{Name: "refused"})))
				store.full.Store(false)
				w.pass(time.Minute)
				w.finishAction("notified")
				w.pass(time.Second)

				if results := w.lastResults(); results[0].Output != "paid" || results[1].Output != "notified" {
					t.Errorf("the model was told %+v", results)
				}
				w.reply("done")
				w.wantAnswer(w.awaitByID(session, turn), "done")
				w.wantRuns(2, 2)
				w.wantNoCrash(session)
			}, pool, store.use, policy(host.AllowAll, ""))
		})
	}
}

func TestACloseOrAnErasureStopsACallThatOutlastedAFullStore(t *testing.T) {
	for _, stop := range []func(*host.Host, context.Context, host.ID) error{(*host.Host).CloseSession, (*host.Host).Erase} {
		var store fillable
		inWorld(t, func(w *world) {
			session := w.create()
			w.submitByID(session, say("pay"))
			w.reply("", "pay")
			store.full.Store(true)
			_ = refused[*host.AppendError](w, errorOf(w.Submit(w.Context(), session, host.NewID(), host.Rename{Name: "refused"})))
			store.full.Store(false)
			w.ok(stop(w.Host, w.Context(), session))
			if offer(w, w.puppet.results, "paid") {
				t.Error("the call was still running")
			}
		}, store.use, policy(host.AllowAll, ""))
	}
}

// deaf is a runner whose calls take no notice of being cancelled.
type deaf struct{ *puppet }

func (d deaf) Act(ctx context.Context, action host.Action) (string, error) {
	return d.puppet.Act(context.WithoutCancel(ctx), action)
}

// timed is a deaf runner whose calls may take a minute.
type timed struct{ deaf }

func (t timed) Act(ctx context.Context, action host.Action) (string, error) {
	action.Limit(time.Minute, 0)
	return t.deaf.Act(ctx, action)
}

func TestACallThatIgnoresItsTimeoutDoesNotKeepItsSessionFromLoadingAgain(t *testing.T) {
	var store fillable
	timesCalls := func(s *setup) {
		newPuppet := s.NewRunner
		s.NewRunner = func(ctx context.Context, b host.Binding) (host.Runner, error) {
			runner, err := newPuppet(ctx, b)
			return timed{deaf{runner.(*puppet)}}, err
		}
	}
	inWorld(t, func(w *world) {
		w.submitByID(w.create(), say("pay"))
		w.reply("", "pay")
		store.full.Store(true)
		w.pass(time.Minute)
		store.full.Store(false)
		w.pass(11 * time.Second)
		steps := len(w.puppet.steps)
		w.finishAction("paid at last")
		if steps != 2 {
			t.Errorf("the model was called %d times", steps)
		}
	}, store.use, timesCalls, policy(host.AllowAll, ""))
}

func (w *world) startDeaf() *host.Session {
	return must(w.Start(w.Context(), host.StartOptions{OpenOptions: host.OpenOptions{NewRunner: func(ctx context.Context, b host.Binding) (host.Runner, error) {
		_, err := w.puppet.New(ctx, b)
		return deaf{w.puppet}, err
	}}}))
}

func TestACallWaitsForTheCancelledOneWhoseLateSuccessIsRecorded(t *testing.T) {
	onBothProfiles(t, func(w *world) {
		s := w.startDeaf()
		w.turns(s, "pay")
		w.reply("", "pay")
		w.submit(s, host.Cancel{})
		w.turns(s, "then notify")
		w.reply("", "notify")
		w.pass(5 * time.Second)
		if w.wantRuns(2, 1); len(w.view(s).UnknownCalls) != 1 {
			w.Fatal("the cancelled call is not unknown")
		}
		w.finishAction("paid after all")
		w.wantRuns(2, 2)
		if resolved := facts[*event.CallResolved](w, w.view(s)); len(resolved) != 1 || len(w.view(s).UnknownCalls) > 0 {
			t.Errorf("the resolutions are %+v", resolved)
		}
		w.finishAction("notified")
	}, policy(host.AllowAll, ""))
}

func TestACallThatNeverReturnsHoldsTheNextBackOnlySoLong(t *testing.T) {
	inWorld(t, func(w *world) {
		s := w.startDeaf()
		w.turns(s, "pay")
		w.reply("", "pay")
		w.submit(s, host.StartTurn{Input: host.Input{Text: "notify instead"}, IfBusy: host.IfBusyReplace})
		w.reply("", "notify")
		w.pass(11 * time.Second)
		w.wantRuns(2, 2)
		w.finishAction("one")
		w.finishAction("other")
	}, policy(host.AllowAll, ""))
}

func TestALateSuccessReachesTheHostThatHasTheSessionByThen(t *testing.T) {
	inWorld(t, func(w *world) {
		s := w.startDeaf()
		w.turns(s, "pay")
		w.reply("", "pay")
		w.ok(s.Close(w.Context()))
		other := w.beside()
		moved := other.resume(s.ID())
		w.finishAction("paid")
		if unknown := other.view(moved).UnknownCalls; len(unknown) > 0 {
			t.Errorf("%+v is still unknown", unknown)
		}
	}, policy(host.AllowAll, ""))
}

func TestATurnWaitsForARunnerThatCannotBeBuilt(t *testing.T) {
	var broken atomic.Bool
	breakable := func(s *setup) {
		build := s.NewRunner
		s.NewRunner = func(ctx context.Context, b host.Binding) (host.Runner, error) {
			if broken.Load() {
				return nil, errors.New("the secret store is down")
			}
			return build(ctx, b)
		}
	}
	inWorld(t, func(w *world) {
		session := w.create()
		turn := w.submitByID(session, say("go")).Subject
		broken.Store(true)
		mended, lasting := w.killed(), w.killed(func(s *setup) { s.RetryFor = time.Minute })
		awaited, failed := mended.awaitByID(session, turn), lasting.awaitByID(session, turn)
		w.pass(5 * time.Minute)
		if wait := mended.viewByID(session).WaitingFor; wait.Kind != host.ForRetry {
			t.Errorf("the turn waits for %+v", wait)
		}
		if failed.Terminal != host.Failed {
			t.Errorf("past its RetryFor, the turn gave %+v", failed)
		}
		broken.Store(false)
		w.pass(2 * time.Minute)
		mended.reply("done")
		mended.wantAnswer(awaited, "done")
	}, breakable)
}

func TestACrashIsCountedBeforeTheRunnerIsBuilt(t *testing.T) {
	inWorld(t, func(w *world) {
		session := w.create()
		w.submitByID(session, say("poison"))
		stuck := make(chan struct{})
		defer close(stuck)
		for range 4 {
			w = w.killed(func(s *setup) {
				s.NewRunner = func(context.Context, host.Binding) (host.Runner, error) {
					<-stuck
					return nil, context.Canceled
				}
			})
		}
		if last := w.read(session).LastTurn; last == nil || last.Reason != "crash" {
			t.Errorf("the turn ended %+v", last)
		}
	})
}

func TestAnApprovalExpiresOnTimeLoadedOrNot(t *testing.T) {
	for name, options := range map[string][]option{"unloaded": {unloadsAfterAMinute}, "in no pool": {unloadsAfterAMinute, unpooled}, "ephemeral": {ephemeral}} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				session, _, approval := w.parked()
				w.pass(10*time.Minute - time.Millisecond)
				w.wantRuns(1, 0)
				if loaded := len(w.Loaded()) == 1; loaded == (name == "unloaded") {
					t.Errorf("loaded: %v", loaded)
				}
				w.pass(time.Second)
				w.wantRuns(2, 0)
				late := host.DecideApproval{Approval: approval, Choice: host.AllowOnce}
				_ = refused[*host.RequestError](w, errorOf(w.Submit(w.Context(), session, host.NewID(), late)))
			}, append(options, func(s *setup) { s.ApprovalTimeout = 10 * time.Minute })...)
		})
	}
}

func TestAStoreThatFillsDuringALoadIsNoCrash(t *testing.T) {
	var store fillable
	var once sync.Once
	fillsAndFails := func(s *setup) {
		build := s.NewRunner
		s.NewRunner = func(ctx context.Context, b host.Binding) (host.Runner, error) {
			runner, err := build(ctx, b)
			once.Do(func() {
				store.full.Store(true)
				runner, err = nil, errors.New("there is no room for its files")
			})
			return runner, err
		}
	}
	inWorld(t, func(w *world) {
		session := w.create()
		w.submitByID(session, say("go"))
		w = w.restarted(fillsAndFails)
		store.full.Store(false)
		w.pass(3 * time.Second)
		w.reply("done")
		w.wantNoCrash(session)
	}, store.use)
}
