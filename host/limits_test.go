package host_test

import (
	"context"
	"errors"
	"iter"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/disk"
	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/eventlog/ring"
	"github.com/refold/refold/host"
)

// watchedStore counts the reads of its logs, and can hold up their appends.
type watchedStore struct {
	eventlog.Store
	reads   atomic.Int32
	stalled atomic.Pointer[chan struct{}] // appends wait until this is closed
}

type watchedLog struct {
	eventlog.Log
	store *watchedStore
}

func (s *watchedStore) Create(ctx context.Context, id host.ID, commits eventlog.Commits) (eventlog.Log, error) {
	log, err := s.Store.Create(ctx, id, commits)
	return watchedLog{log, s}, err
}

func (l watchedLog) Forward(ctx context.Context, from event.Seq) iter.Seq2[eventlog.Commit, error] {
	l.store.reads.Add(1)
	return l.Log.Forward(ctx, from)
}

func (l watchedLog) Append(ctx context.Context, commit eventlog.Commit) error {
	if stalled := l.store.stalled.Load(); stalled != nil {
		<-*stalled
	}
	return l.Log.Append(ctx, commit)
}

func (s *watchedStore) stall() (resume func()) {
	stalled := make(chan struct{})
	s.stalled.Store(&stalled)
	return func() { close(stalled) }
}

// onStore runs test in a world whose host has the given store.
func onStore(t *testing.T, store eventlog.Store, test func(*world)) {
	synctest.Test(t, func(t *testing.T) {
		w := &world{T: t, puppet: &puppet{}}
		w.Host = must(host.New(host.Config{Store: store, NewRunner: w.puppet.New, Approval: host.Policy{Mode: host.AllowAll}}))
		defer w.Close(w.Context())
		test(w)
	})
}

func newWatchedStore(t *testing.T) *watchedStore {
	return &watchedStore{Store: must(disk.New(t.TempDir(), disk.Options{}))}
}

func TestAStepReadsTheLogOnlyAfterARest(t *testing.T) {
	store := newWatchedStore(t)
	onStore(t, store, func(w *world) {
		s := w.start()
		turn := func() (reads int32) {
			w.submit(s, say("ask"))
			for _, tools := range [][]string{{"look"}, nil} {
				before := store.reads.Load()
				got := must(w.step().Context(w.Context()))
				reads += store.reads.Load() - before
				if diff := cmp.Diff(must(w.view(s).Context(w.Context())), got); diff != "" {
					w.Fatalf("-log +step\n%s", diff)
				}
				w.reply("text", tools...)
				offer(w, w.puppet.results, "seen")
			}
			return reads
		}
		first, second := turn(), turn()
		w.pass(time.Second)
		if afterRest := turn(); first != 1 || second != 0 || afterRest != 1 {
			w.Fatalf("the turns read the log %d, %d and %d times", first, second, afterRest)
		}
	})
}

func TestAStalledStoreBoundsTheInboxAndHoldsNoCaller(t *testing.T) {
	store := newWatchedStore(t)
	onStore(t, store, func(w *world) {
		s := w.start()
		resume := store.stall()
		defer resume()
		command, taken := say(strings.Repeat("x", 8<<20)), 0
		var refusal error
		for refusal == nil && taken < 100 {
			ctx, cancel := context.WithTimeout(w.Context(), time.Second)
			_, err := s.Submit(ctx, host.NewID(), command)
			cancel()
			if errors.Is(err, context.DeadlineExceeded) {
				taken++
			} else {
				refusal = err
			}
		}
		if full := refused[*host.BackpressuredError](w, refusal); !full.Unstored || taken > 8 {
			w.Fatalf("%d commands of 8 MiB were taken before %v", taken, full)
		}

		ctx, cancel := context.WithTimeout(w.Context(), time.Second)
		defer cancel()
		if _, err := w.Resume(ctx, s.ID(), host.OpenOptions{}); !errors.Is(err, context.DeadlineExceeded) {
			w.Fatalf("a resume gave %v", err)
		}
	})
}

// slowCloser is a runner whose Close waits for the test.
type slowCloser struct {
	host.StepFunc
	finish chan struct{}
}

func (c slowCloser) Close() error {
	<-c.finish
	return nil
}

func TestASlowRunnerCloseHoldsUpNeitherTheLoopNorTheLease(t *testing.T) {
	inWorld(t, func(w *world) {
		runner := slowCloser{finish: make(chan struct{})}
		build := func(context.Context, host.Binding) (host.Runner, error) { return runner, nil }
		s := must(w.Start(w.Context(), host.StartOptions{OpenOptions: host.OpenOptions{NewRunner: build}}))
		ctx, cancel := context.WithTimeout(w.Context(), time.Second)
		defer cancel()
		if err := s.Close(ctx); !errors.Is(err, context.DeadlineExceeded) {
			w.Fatalf("Close gave %v before its runner had closed", err)
		}
		_ = refused[*host.NotLoadedError](w, w.try(s, say("late")))
		w.resume(s.ID())

		closed := w.closing(w.Context())
		if len(closed) > 0 {
			w.Fatal("the host closed before the runner")
		}
		close(runner.finish)
		w.ok(<-closed)
	})
}

func TestToolResultsStayWithinAnEphemeralBudget(t *testing.T) {
	const limit = 4 << 20
	store := ring.New(limit)
	onStore(t, store, func(w *world) {
		s := w.start()
		w.submit(s, say("read it all"))
		for range 10 {
			must(w.step().Context(w.Context()))
			w.reply("", "read", "read")
			w.finishAction(strings.Repeat("x", 1<<20))
			w.finishAction(strings.Repeat("x", 1<<20))
			if used := store.Stats().Used; used > limit+128<<10 {
				w.Fatalf("%d bytes are used under a limit of %d", used, limit)
			}
		}
		if got := w.lastResults()[1].Output; !strings.Contains(got, "memory limit") {
			w.Fatalf("a result of %d bytes does not say that it was cut", len(got))
		}
		large := say(strings.Repeat("x", 1<<20))
		if !refused[*host.OverloadedError](w, w.try(s, large)).Retryable {
			w.Fatal("the refusal is not retryable, though the room will come back")
		}
		w.reply("done")
		w.submit(s, large)
	})
}

func TestALowerBudgetEndsATurnThatIsPastIt(t *testing.T) {
	inWorld(t, func(w *world) {
		s := w.start()
		turn := w.submit(s, say("go")).Subject
		w.reply("", "look")
		w.finishAction("seen")
		step := w.step()
		must(w.Resume(w.Context(), s.ID(), host.OpenOptions{Settings: host.Settings{TurnBudget: 1}}))
		step.Say("too late")
		if result := must(s.Await(w.Context(), turn)); result.Error == nil || result.Error.Kind != event.StepLimit {
			w.Fatalf("got %+v", result)
		}
	}, policy(host.AllowAll, ""))
}

func TestASessionSharesNoMemoryWithItsCallerOrItsRunner(t *testing.T) {
	inWorld(t, func(w *world) {
		prompt, temperature := "stated", 0.5
		settings := host.Settings{Prompt: &prompt, Generation: &host.Generation{Temperature: &temperature}}
		s := must(w.Start(w.Context(), host.StartOptions{OpenOptions: host.OpenOptions{Settings: settings}}))
		prompt, temperature = "changed", 2
		w.submit(s, say("first"))
		*w.step().Settings.Prompt = "changed by the runner"

		image := host.Image{MediaType: "image/png", Data: []byte("stated")}
		w.submit(s, host.StartTurn{Input: host.Input{Images: []host.Image{image}}})
		copy(image.Data, "change")
		w.reply("done")
		step := w.step()
		if *step.Settings.Prompt != "stated" || *step.Settings.Generation.Temperature != 0.5 || string(step.Input[0].Images[0].Data) != "stated" {
			w.Fatalf("the step has %q, %v and %q", *step.Settings.Prompt, *step.Settings.Generation.Temperature, step.Input[0].Images[0].Data)
		}
	})
}

// failingProbe is a store that cannot tell who holds a lease.
type failingProbe struct{ eventlog.Store }

func (failingProbe) Leased(context.Context, host.ID) (bool, error) {
	return false, &host.StorageError{Op: "look at the lock", Err: errors.New("input/output error")}
}

func TestSessionReportsAStorageErrorAsSuch(t *testing.T) {
	onStore(t, failingProbe{newWatchedStore(t)}, func(w *world) {
		_ = refused[*host.StorageError](w, errorOf(w.Session(w.Context(), host.NewID())))
	})
}

func TestAHostWithNoRunnerReadsAndLoadsNothing(t *testing.T) {
	inWorld(t, func(w *world) {
		s := w.start()
		w.turns(s, "hello")
		reader := w.restarted(func(s *setup) { s.NewRunner = nil })
		reader.wantPrompts(reader.read(s.ID()), "hello")
		if _, err := reader.Resume(w.Context(), s.ID(), host.OpenOptions{}); !errors.Is(err, host.ErrNoRunner) {
			w.Fatalf("got %v", err)
		}
	}, echoing)
}
