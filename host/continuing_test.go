package host_test

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/refold/refold/eventlog/disk"
	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/eventlog/ring"
	"github.com/refold/refold/host"
)

func inPool(name string) option {
	return func(s *setup) { s.Interrupted, s.Pool = host.Continue, name }
}

func idleAfter(d time.Duration) option { return func(s *setup) { s.IdleTimeout = d } }

// call ends the model call that is under way with the given calls.
func (w *world) call(calls ...event.Call) {
	w.Helper()
	if !offer(w, w.puppet.replies, host.Reply{Calls: calls}) {
		w.Fatal("the model is not being called")
	}
}

// lastResults returns what the latest model call was told of the calls before it.
func (w *world) lastResults() []event.Result {
	w.Helper()
	messages, err := w.step().Context(w.Context())
	w.ok(err)
	return messages[len(messages)-1].Results
}

// closing starts Close, and returns what tells its end.
func (w *world) closing(ctx context.Context) <-chan error {
	closed := make(chan error, 1)
	go func() { closed <- w.Close(ctx) }()
	w.settle()
	return closed
}

func TestARepeatedStepGetsItsInputAgain(t *testing.T) {
	inWorld(t, func(w *world) {
		s := w.start()
		turn := w.submit(s, say("ask")).Subject
		w.step().Say("half an ans")

		next := w.killed()
		s = next.resume(s.ID())
		if step := next.step(); step.Number != 1 || len(step.Input) != 1 || step.Input[0].Text != "ask" {
			w.Fatalf("step %d has the input %v", step.Number, step.Input)
		}
		next.reply("the answer")
		if result := must(s.Await(w.Context(), turn)); result.Terminal != host.Completed || result.Answer != "the answer" {
			w.Fatalf("got %+v", result)
		}
	})
}

func TestOnlyADeclaredCallRunsAgainAndItKeepsItsKey(t *testing.T) {
	for effect, reruns := range map[event.Effect]int{event.Undeclared: 0, event.Idempotent: 1, event.ReadOnly: 1} {
		inWorld(t, func(w *world) {
			s := w.start()
			w.submit(s, say("pay"))
			w.call(event.Call{Tool: "pay", Effect: effect})

			next := w.killed()
			next.resume(s.ID())
			switch again := next.puppet.actions; {
			case len(again) != reruns:
				w.Fatalf("a call that declares %q ran %d more times", effect, len(again))
			case reruns == 1 && again[0].Item != w.puppet.actions[0].Item:
				w.Fatal("the call ran again under another key")
			case reruns == 0 && !strings.Contains(next.lastResults()[0].Output, "unknown"):
				w.Fatalf("the model was told %q", next.lastResults()[0].Output)
			}
		}, policy(host.AllowAll, ""))
	}
}

func TestNoTwoCallsShareAKey(t *testing.T) {
	inWorld(t, func(w *world) {
		start := host.StartOptions{OpenOptions: host.OpenOptions{Command: host.CommandID("start")}}
		keys := map[host.ID]bool{}
		pay := func(w *world, s *host.Session) {
			must(s.Submit(w.Context(), host.CommandID("turn"), say("pay")))
			w.call(event.Call{Tool: "pay"})
			keys[w.puppet.actions[len(w.puppet.actions)-1].Item] = true
			w.ok(s.Close(w.Context()))
		}
		s := must(w.Start(w.Context(), start))
		backup := w.killed()
		restored := w.killed()
		pay(w, s)
		pay(backup, backup.resume(s.ID()))
		pay(restored, restored.resume(s.ID()))
		w.ok(w.Delete(w.Context(), s.ID()))
		pay(w, must(w.Start(w.Context(), start)))
		if len(keys) != 4 {
			w.Fatalf("four payments had %d keys", len(keys))
		}
	}, policy(host.AllowAll, ""))
}

func TestOnlyReadOnlyCallsRunTogether(t *testing.T) {
	onBothProfiles(t, func(w *world) {
		w.submit(w.start(), say("look"))
		look := event.Call{Tool: "look", Effect: event.ReadOnly}
		w.call(look, look, event.Call{Tool: "write"}, event.Call{Tool: "write"})
		for _, started := range []int{2, 2, 3, 4} {
			if got := len(w.puppet.actions); got != started {
				w.Fatalf("%d calls have started, want %d", got, started)
			}
			w.finishAction("done")
		}
	}, policy(host.AllowAll, ""))
}

func TestCloseWaitsForTheRunningCallAndStartsNothing(t *testing.T) {
	inWorld(t, func(w *world) {
		s := w.start()
		w.submit(s, say("refund"))
		w.reply("", "refund", "notify")
		closed := w.closing(w.Context())
		if len(closed) > 0 {
			w.Fatal("Close did not wait for the call")
		}
		w.finishAction("refunded")
		w.ok(<-closed)
		if len(w.puppet.actions) != 1 {
			w.Fatal("the draining host started another call")
		}

		next := w.beside()
		next.resume(s.ID())
		next.finishAction("sent")
		if results := next.lastResults(); results[0].Output != "refunded" || results[1].Output != "sent" {
			w.Fatalf("the model was told %+v", results)
		}
	}, policy(host.AllowAll, ""))
}

func TestADrainEndsAtItsTimeoutOrBeforeItsCallersDeadline(t *testing.T) {
	for deadline, wantAtMost := range map[time.Duration]time.Duration{time.Hour: 20 * time.Second, 4 * time.Second: 3 * time.Second} {
		inWorld(t, func(w *world) {
			s := w.start()
			w.submit(s, say("refund"))
			w.reply("", "refund")
			ctx, cancel := context.WithTimeout(w.Context(), deadline)
			defer cancel()
			began := time.Now()
			w.ok(w.Close(ctx))
			if took := time.Since(began); took != wantAtMost {
				w.Fatalf("the drain took %s, want %s", took, wantAtMost)
			}
			view := w.beside().read(s.ID())
			if call := w.items(view, host.ToolCall)[0]; !call.OutcomeUnknown || view.Running() == nil {
				w.Fatalf("the call is %+v, and the turn %+v", call, view.Running())
			}
		}, policy(host.AllowAll, ""))
	}
}

func TestHandOversAreNoCrashes(t *testing.T) {
	inWorld(t, func(w *world) {
		s := w.start()
		turn := w.submit(s, say("ask")).Subject
		for range 6 {
			w = w.restarted()
			s = w.resume(s.ID())
		}
		for range 4 {
			if !w.view(s).Unfinished(turn) {
				w.Fatal("the turn ended before its fourth crash")
			}
			w = w.killed()
			s = w.resume(s.ID())
		}
		if result := must(s.Await(w.Context(), turn)); result.Terminal != host.Failed || result.Reason != "crash" {
			w.Fatalf("got %+v", result)
		}
	})
}

func TestAResumeDuringAReleaseWaitsAndLoadsAgain(t *testing.T) {
	inWorld(t, func(w *world) {
		s := w.start()
		w.submit(s, say("refund"))
		w.reply("", "refund")
		released, resumed := make(chan error, 1), make(chan *host.Session, 1)
		go func() { released <- s.Release(w.Context()) }()
		w.settle()
		go func() { resumed <- must(w.Resume(w.Context(), s.ID(), host.OpenOptions{})) }()
		w.finishAction("refunded")
		w.ok(<-released)
		if again := <-resumed; again == s || w.step().Number != 2 {
			w.Fatal("the resume did not carry the turn on in a new load")
		}
	}, policy(host.AllowAll, ""))
}

func TestAParkedSessionUnloadsAndIsAnsweredByID(t *testing.T) {
	inWorld(t, func(w *world) {
		s := w.start()
		w.submit(s, say("write"))
		w.submit(s, say("queued"))
		w.reply("", "write")
		approval := w.view(s).Pending().Approval.Approval
		w.pass(time.Minute)
		if loaded := w.Loaded(); len(loaded) > 0 || !s.Summary().ApprovalPending {
			w.Fatalf("loaded: %v; its last summary: %+v", loaded, s.Summary().Activity)
		}
		must(w.Submit(w.Context(), s.ID(), host.NewID(), host.DecideApproval{Approval: approval, Choice: host.AllowOnce, By: "ana", Args: `{"path": "b"}`}))
		w.settle()
		if got := w.puppet.actions; len(got) != 1 || got[0].Args != `{"path":"b"}` {
			w.Fatalf("ran %+v", got)
		}
		if resolved := facts[*host.ApprovalResolved](w, w.read(s.ID())); len(resolved) != 1 || resolved[0].By != "ana" {
			w.Fatalf("logged %+v", resolved)
		}
	}, idleAfter(time.Minute))
}

func TestAnUnloadNeverSettlesAnApprovalThatWasLeftToAPerson(t *testing.T) {
	inWorld(t, func(w *world) {
		s := w.start()
		w.submit(s, say("write"))
		w.reply("", "write")
		approval := w.view(s).Pending().Approval.Approval
		w.submit(s, host.SetApprovalMode{Mode: host.AllowAll})
		w.pass(time.Hour)
		must(w.Submit(w.Context(), s.ID(), host.NewID(), host.DecideApproval{Approval: approval, Choice: host.Abort}))
		w.settle()
		if len(w.puppet.actions) > 0 {
			w.Fatal("the rejected call ran")
		}
	}, idleAfter(time.Minute), policy(host.PromptUnmatched, host.AllowAll))
}

func TestOnlyAHostOfThePoolAdopts(t *testing.T) {
	inWorld(t, func(w *world) {
		working, parked := w.start(), w.start()
		w.submit(parked, say("write"))
		w.reply("", "write")
		turn := w.submit(working, say("ask")).Subject
		member, stranger := w.beside(), w.beside(inPool("billing"))
		w.pass(time.Minute)
		if len(member.Loaded()) > 0 {
			w.Fatal("a session was taken from a live host")
		}

		w.ok(w.Close(w.Context()))
		w.pass(2 * time.Second)
		if loaded := member.Loaded(); len(loaded) != 1 || loaded[0].Session != working.ID() || len(stranger.Loaded()) > 0 {
			w.Fatalf("the pool's host loaded %v, and the other %v", loaded, stranger.Loaded())
		}
		member.reply("the answer")
		w.pass(2 * time.Second)
		if len(member.Loaded()) > 0 || must(member.Await(w.Context(), working.ID(), turn)).Answer != "the answer" {
			w.Fatal("the adopted session did not finish and unload")
		}
	}, inPool("support"))
}

func TestAdoptionGatesARepeatedCallUnderTheNewCeiling(t *testing.T) {
	inWorld(t, func(w *world) {
		w.submit(w.start(), say("pay"))
		w.call(event.Call{Tool: "pay", Effect: event.Idempotent})
		next := w.killed(policy(host.DenyUnmatched, ""))
		next.settle()
		if len(next.puppet.actions) > 0 || !strings.Contains(next.lastResults()[0].Output, "unknown") {
			w.Fatalf("ran %v, and told the model %v", next.puppet.actions, next.lastResults())
		}
	}, inPool("support"), policy(host.AllowAll, ""))
}

func TestASessionThatCannotBeAdoptedIsTriedLessAndLessOften(t *testing.T) {
	inWorld(t, func(w *world) {
		w.submit(w.start(), say("ask"))
		var tries atomic.Int32
		var broken atomic.Bool
		broken.Store(true)
		next := w.killed(func(s *setup) {
			build := s.NewRunner
			s.NewRunner = func(ctx context.Context, binding host.Binding) (host.Runner, error) {
				tries.Add(1)
				if broken.Load() {
					return nil, errors.New("not today")
				}
				return build(ctx, binding)
			}
		})
		w.pass(time.Minute)
		if n := tries.Load(); n < 2 || n > 10 {
			w.Fatalf("%d tries in a minute", n)
		}
		broken.Store(false)
		w.pass(time.Minute)
		next.reply("at last")
	}, inPool("support"))
}

func TestAHostThatCannotContinueTurnsRefusesToBeToldTo(t *testing.T) {
	inWorld(t, func(w *world) {
		durable := must(disk.New(w.dir, disk.Options{}))
		for name, config := range map[string]host.Config{
			"ephemeral and continuing": {Store: ring.New(1 << 20), Interrupted: host.Continue},
			"ephemeral and in a pool":  {Store: ring.New(1 << 20), Pool: "p", NewRunner: w.puppet.New},
			"a pool that ends turns":   {Store: durable, Pool: "p", Interrupted: host.End, NewRunner: w.puppet.New},
			"adopting with no runner":  {Store: durable, Adopts: []string{"p"}},
			"an unknown fate":          {Store: durable, Interrupted: "pause"},
		} {
			if _, invalid := errors.AsType[*host.InvalidError](errorOf(host.New(config))); !invalid {
				w.Errorf("%s was accepted", name)
			}
		}
	})
}
