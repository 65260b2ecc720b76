package host_test

import (
	"context"
	"errors"
	"maps"
	"os"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/host"
	"github.com/refold/refold/host/runner/echo"
)

func TestAPlainTurnCostsAtMostThreeSyncs(t *testing.T) {
	fsys := &testFS{}
	inWorld(t, func(w *world) {
		s := w.start()
		for _, prompt := range numbered(20, 500) {
			w.settle()
			before := fsys.syncs.Load()
			if w.turns(s, prompt); fsys.syncs.Load()-before > 3 {
				t.Fatalf("a turn cost %d", fsys.syncs.Load()-before)
			}
		}
	}, echoing, fsys.use)
}

func TestCommandsThatWaitShareACommitAndNothingLeavesBeforeIt(t *testing.T) {
	fsys := &testFS{}
	inWorld(t, func(w *world) {
		s := w.start()
		followed := w.follow(s)
		fsys.gate = make(chan struct{})
		var acked []host.ID
		var ids []host.ID
		for _, prompt := range numbered(50, 1) {
			ids = append(ids, host.NewID())
			s.Enqueue(ids[len(ids)-1], say(prompt), func(ack host.Ack, _ error) { acked = append(acked, ack.Subject) })
			w.settle()
		}
		if len(acked)+len(followed.events)+len(w.puppet.steps) > 0 || s.Summary().Turn != (host.ID{}) {
			t.Error("something left before the sync returned")
		}
		before := fsys.syncs.Load()
		close(fsys.gate)
		if w.settle(); !slices.Equal(acked, ids) || fsys.syncs.Load()-before != 1 {
			t.Errorf("%d acks after %d more syncs, want 50 in order after one", len(acked), fsys.syncs.Load()-before)
		}
	}, fsys.use)
}

func TestARetriedStartFindsItsSessionAndATakenIDIsRefused(t *testing.T) {
	inWorld(t, func(w *world) {
		start := host.StartOptions{OpenOptions: host.OpenOptions{Command: host.NewID(), Model: "first"}}
		s := must(w.Start(w.Context(), start))
		w.submit(s, host.SetModel{Model: "second"})
		w = w.killed()
		again := must(w.Start(w.Context(), start))
		if view := w.view(again); again.ID() != s.ID() || view.Model.ID != "second" || view.AsCreated().Model.ID != "first" {
			t.Errorf("the retry opened %+v", view.Summary)
		}
		start.Workspace = "/elsewhere"
		w.rejected(event.CommandIDConflict, errorOf(w.Start(w.Context(), start)))
		w.rejected(event.SessionIDConflict, errorOf(w.Start(w.Context(), host.StartOptions{Session: s.ID()})))
	})
}

func TestAParkedTurnGoesOnInTheNextProcess(t *testing.T) {
	inWorld(t, func(w *world) {
		s := w.start()
		turn := w.turns(s, "write two files")[0]
		w.reply("On it.", "first", "second")
		w.decide(s, fold.AllowOnce)
		w.finishAction("one written")

		w = w.killed()
		s = w.resume(s.ID())
		w.decide(s, fold.AllowOnce)
		w.finishAction("two written")
		context := must(w.step().Context(w.Context()))
		if results := context[1].Results; len(w.puppet.actions) != 1 || len(results) != 2 || results[0].Output != "one written" {
			t.Errorf("%d actions ran here, and the model sees %+v", len(w.puppet.actions), context)
		}
		w.reply("Both are written.")
		if result := must(s.Await(w.Context(), turn)); result.Terminal != event.Completed || result.Answer != "Both are written." {
			t.Errorf("the turn ended %+v", result)
		}
	})
}

func TestAReadShowsAWorkingTurnAsFailedOnlyOnceItsHostIsGone(t *testing.T) {
	inWorld(t, func(w *world) {
		s := w.start()
		w.turns(s, "go")
		w.step().Say("half")
		w.settle()
		live := w.beside().read(s.ID())
		if live.LastTurn != nil || w.items(live, event.AgentMessage)[0].Status != event.InProgress {
			t.Errorf("beside its host, the turn shows as %+v", live.LastTurn)
		}
		w = w.killed()
		before, crashed := w.files(), w.read(s.ID())
		if last := crashed.LastTurn; last == nil || last.Reason != "crash" || w.items(crashed, event.AgentMessage)[0].Status != event.Failed ||
			crashed.Cursor != live.Cursor || !maps.Equal(before, w.files()) {
			t.Errorf("after a kill, the turn shows as %+v at %s", last, crashed.Cursor)
		}
	}, ending)
}

func runner(step host.StepFunc) option { return func(s *setup) { s.NewRunner = step.New } }

func TestATurnEndsOnceHoweverItsRunnerDoes(t *testing.T) {
	for name, misbehave := range map[string]func(){"panic": func() { panic("boom") }, "Goexit": runtime.Goexit} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				s := w.start()
				w.turns(s, "one", "two")
				ends := facts[*event.TurnEnded](w, w.view(s))
				if len(ends) != 2 || ends[1].Error == nil || w.items(w.view(s), event.AgentMessage)[1].Status != event.Failed {
					t.Errorf("the turns ended %s", jsonOf(ends))
				}
			}, runner(func(_ context.Context, step *host.Step) (host.Reply, error) {
				step.Say("before")
				misbehave()
				return host.Reply{}, nil
			}))
		})
	}
}

func TestARunnerThatIgnoresCancellationChangesNothing(t *testing.T) {
	onBothProfiles(t, func(w *world) {
		s := w.start()
		w.turns(s, "one")
		w.submit(s, host.Cancel{})
		before := w.view(s).Seq
		time.Sleep(2 * time.Hour)
		if message := w.items(w.view(s), event.AgentMessage)[0]; w.view(s).Seq != before || message.Text != "early" || message.Status != event.Cancelled {
			t.Errorf("the log grew from %d to %d, and the message is %+v", before, w.view(s).Seq, message)
		}
	}, runner(func(_ context.Context, step *host.Step) (host.Reply, error) {
		step.Say("early")
		time.Sleep(time.Hour)
		step.Say(" and late")
		return host.Reply{Calls: []event.Call{{Tool: "write"}}}, nil
	}))
}

func TestARunnerCanReadSteersWithinAStep(t *testing.T) {
	onBothProfiles(t, func(w *world) {
		s := w.start()
		turn := w.turns(s, "go")[0]
		for _, text := range numbered(2*fold.MaxBacklog, 1) {
			w.submit(s, host.Steer{Turn: turn, Input: host.Input{Text: text}})
			if got := must(w.step().Steers(w.Context())); len(got) != 1 || got[0].Text != text {
				t.Fatalf("read %+v, want %q", got, text)
			}
		}
		if w.reply("done"); s.Summary().Turns != 1 || len(w.puppet.steps) != 1 {
			t.Errorf("the model was called %d times", len(w.puppet.steps))
		}
	})
}

func TestARunnerThatCannotBeBuiltRefusesTheOpenAndLeavesNothing(t *testing.T) {
	broken := errors.New("no model")
	inWorld(t, func(w *world) {
		_, err := w.Start(w.Context(), host.StartOptions{})
		if !errors.Is(refused[*host.RunnerError](w, err), broken) || len(w.files()) > 1 {
			t.Errorf("got %v, and the files %v", err, w.files())
		}
	}, func(s *setup) {
		s.NewRunner = func(context.Context, host.Binding) (host.Runner, error) { return nil, broken }
	})
}

func TestASlowSubscriberMissesNoLoggedEventAndHoldsNobodyUp(t *testing.T) {
	inWorld(t, func(w *world) {
		s, prompts := w.start(), numbered(12, 1<<20)
		resume, done := make(chan struct{}), make(chan error)
		var got []string
		go func() {
			for e, err := range s.Subscribe(w.Context(), host.Cursor{}) {
				<-resume
				if item, ok := e.Fact.(*event.ItemEnded); ok && item.Type == event.AgentMessage {
					got = append(got, item.Text)
				} else if err != nil {
					done <- err
				}
			}
		}()
		w.settle()
		w.turns(s, prompts...)
		close(resume)
		w.settle()
		w.ok(s.Close(w.Context()))
		if _ = refused[*host.NotLoadedError](w, <-done); !slices.Equal(got, prompts) {
			t.Errorf("the subscriber saw %d of %d messages", len(got), len(prompts))
		}
	}, echoing)
}

func TestASubscriberThatJoinsMidMessageGetsTheTextSoFar(t *testing.T) {
	onBothProfiles(t, func(w *world) {
		s := w.start()
		w.turns(s, "go")
		w.step().Say("so ")
		w.step().Say("far")
		for e, err := range s.Subscribe(w.Context(), host.Cursor{}) {
			if w.ok(err); e.Delta != nil {
				if e.Delta.Text != "so far" || e.Delta.Offset != 0 {
					t.Errorf("got %+v", e.Delta)
				}
				break
			}
		}
	})
}

func TestASessionUnloadsOnlyAfterAWholeIdleWindow(t *testing.T) {
	inWorld(t, func(w *world) {
		closed := make(chan host.ID, 3)
		defer w.Watch(func(n host.Notice) {
			if n.Kind == host.ClosedIdle {
				closed <- n.Session.Session
			}
		})()
		idle, followed, parked := w.start(), w.start(), w.start()
		follower := w.follow(followed)
		w.turns(parked, "go")
		w.reply("", "write")
		time.Sleep(59 * time.Second)
		if w.settle(); len(closed) > 0 {
			t.Fatal("a session closed early")
		}
		time.Sleep(time.Hour)
		if w.settle(); len(closed) != 1 || <-closed != idle.ID() {
			t.Fatal("it is not just the idle session that closed")
		}
		_ = refused[*host.NotLoadedError](w, w.try(idle, say("late")))
		w.beside().resume(idle.ID())

		followed.Unfollow(follower)
		w.submit(parked, host.Cancel{})
		time.Sleep(61 * time.Second)
		if w.settle(); len(closed) != 2 {
			t.Errorf("%d of the other two closed", len(closed))
		}
	}, func(s *setup) { s.IdleTimeout = time.Minute }, ending)
}

func TestAClosedHostOpensNothing(t *testing.T) {
	inWorld(t, func(w *world) {
		s := w.start()
		followed := w.follow(s)
		w.turns(s, "running", "queued")
		w.ok(w.Close(w.Context()))
		if _ = refused[*host.NotLoadedError](w, followed.closed); !errors.Is(errorOf(w.Start(w.Context(), host.StartOptions{})), host.ErrClosed) {
			t.Error("a closed host started a session")
		}
		w = w.beside()
		if last := w.read(s.ID()).LastTurn; last.Terminal != event.Cancelled {
			t.Errorf("the running turn ended %+v", last)
		}
		w.wantPrompts(w.view(w.resume(s.ID())), "running", "queued")
	}, ending)
}

func TestInputPastALimitIsRefusedAtOnce(t *testing.T) {
	inWorld(t, func(w *world) {
		s := w.start()
		before := w.view(s).Seq
		for _, command := range []host.Command{
			say(""), say("\xff"), say(strings.Repeat("x", fold.MaxTextBytes+1)),
			host.StartTurn{Input: host.Input{Images: []event.Image{{MediaType: "text/html", Data: []byte{1}}}}},
			host.Rename{Name: "two\nlines"}, host.Rename{Name: strings.Repeat("x", fold.MaxNameBytes+1)}, host.SetModel{},
		} {
			_ = refused[*fold.InvalidError](w, w.try(s, command))
		}
		if _ = refused[*fold.InvalidError](w, errorOf(s.Submit(w.Context(), host.ID{}, say("no id")))); w.view(s).Seq != before {
			t.Error("a refusal was recorded")
		}
	})
}

// The bubble fails the test if a goroutine is left, so this counts only descriptors.
func TestAThousandOpensAndClosesLeakNothing(t *testing.T) {
	inWorld(t, func(w *world) {
		descriptors := func() int {
			entries, err := os.ReadDir("/dev/fd")
			if err != nil {
				w.Skip("this system does not list a process's descriptors:", err)
			}
			return len(entries)
		}
		defer debug.SetGCPercent(debug.SetGCPercent(-1)) // Or finalizers would close what leaked.
		var id host.ID
		var before int
		for i := range 1001 {
			var s *host.Session
			if i%50 == 0 {
				s = w.start()
			} else {
				s = w.resume(id)
			}
			id = s.ID()
			w.turns(s, "running when it closes")
			w.ok(errors.Join(s.Close(w.Context()), errorOf(w.Read(w.Context(), id))))
			if i == 0 {
				before = descriptors()
			}
		}
		if after := descriptors(); after > before {
			t.Errorf("%d descriptors grew to %d", before, after)
		}
	})
}

// closing is a runner that says when it is closed.
type closing struct {
	host.Runner
	closed *atomic.Bool
}

func (c closing) Close() error {
	c.closed.Store(true)
	return nil
}

func TestARunnerBroughtToALoadedSessionTakesOverFromTheNextCall(t *testing.T) {
	inWorld(t, func(w *world) {
		var closed [2]atomic.Bool
		bringing := func(build host.RunnerFactory, closed *atomic.Bool) host.OpenOptions {
			return host.OpenOptions{NewRunner: func(ctx context.Context, b host.Binding) (host.Runner, error) {
				return closing{must(build(ctx, b)), closed}, nil
			}}
		}
		s := must(w.Start(w.Context(), host.StartOptions{OpenOptions: bringing(w.puppet.New, &closed[0])}))
		turns := w.turns(s, "first", "second")
		must(w.Resume(w.Context(), s.ID(), bringing(echo.New, &closed[1])))
		if w.settle(); closed[0].Load() {
			t.Error("a runner was closed in the middle of its call")
		}
		w.reply("done")
		if answer := must(s.Await(w.Context(), turns[1])).Answer; answer != "second" || !closed[0].Load() {
			t.Errorf("the next turn answered %q; the old runner is closed: %v", answer, closed[0].Load())
		}
		if w.ok(s.Close(w.Context())); !closed[1].Load() {
			t.Error("the new runner was not closed with its session")
		}
	})
}

func TestWhoeverResumesFollowsAQueuedTurnFromItsStart(t *testing.T) {
	inWorld(t, func(w *world) {
		s := w.start()
		queued, followed := w.turns(s, "running", "queued")[1], &recorder{}
		w = w.killed()
		must(w.Resume(w.Context(), s.ID(), host.OpenOptions{Follower: followed}))
		if started, ok := followed.events[0].Fact.(*event.TurnStarted); !ok || started.Turn != queued {
			t.Errorf("the first event is %+v", followed.events[0].Fact)
		}
	}, ending)
}
