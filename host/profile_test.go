package host_test

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/host"
	"github.com/refold/refold/host/stored"
)

func TestDurabilityIsTheHostsAndHoldsForEverySession(t *testing.T) {
	inWorld(t, func(w *world) {
		for durable, h := range map[bool]*world{true: w, false: w.beside(ephemeral)} {
			for range 2 {
				if stored := h.start().Summary().Location != ""; h.Durable() != durable || stored != durable {
					t.Errorf("Durable is %v and a session is stored: %v; want both %v", h.Durable(), stored, durable)
				}
			}
		}
	})
}

func TestAnEphemeralHostWritesNothingAndTakesNoLease(t *testing.T) {
	inWorld(t, func(w *world) {
		w = newWorld(w.T, filepath.Join(w.dir, "missing"), ephemeral, echoing)
		s := w.start()
		w.turns(s, numbered(40, 64<<10)...) // Enough that a durable host would write caches.
		for _, command := range []host.Command{host.Compact{}, host.SetModel{Model: "m"}, host.SetApprovalMode{Mode: event.DenyUnmatched}} {
			w.submit(s, command)
		}
		time.Sleep(time.Hour)
		// A second host can use the same id: there is no lease to collide on.
		w.ok(errors.Join(errorOf(w.Find(w.Context(), host.Query{Stored: true})), errorOf(w.beside().Start(w.Context(), host.StartOptions{Session: s.ID()})), w.Close(w.Context())))
		if entries := must(os.ReadDir(filepath.Dir(w.dir))); len(entries) > 0 {
			t.Errorf("it made %v", entries)
		}
	})
}

func TestAnEphemeralHostWithholdsResumeForkReadAndRename(t *testing.T) {
	inWorld(t, func(w *world) {
		earlier := w.start().ID()
		w = w.restarted(ephemeral)
		s := w.start()
		for _, id := range []host.ID{earlier, s.ID()} {
			_ = refused[*host.EphemeralError](w, errorOf(w.Resume(w.Context(), id, host.OpenOptions{})))
			_ = refused[*host.EphemeralError](w, errorOf(w.Fork(w.Context(), id, host.ForkOptions{})))
			_ = refused[*host.EphemeralError](w, errorOf(w.Read(w.Context(), id)))
		}
		_ = refused[*host.EphemeralError](w, w.try(s, host.Rename{Name: "name"}))
	})
}

func TestAnEphemeralHostListsStoredSessionsAndNeverItsOwn(t *testing.T) {
	inWorld(t, func(w *world) {
		earlier := w.start().ID()
		w = w.restarted(ephemeral)
		before := w.files()
		w.start()
		if listed := w.list().Sessions; len(listed) != 1 || listed[0].Session != earlier || listed[0].Location == "" {
			t.Errorf("listed %+v, want only the stored session", listed)
		}
		_ = refused[*host.NotFoundError](w, errorOf(w.Session(w.Context(), earlier)))
		if !maps.Equal(before, w.files()) {
			t.Error("listing changed the store")
		}
	})
}

func TestAnEphemeralSessionIsNeverUnloadedForIdleness(t *testing.T) {
	inWorld(t, func(w *world) {
		s := w.start()
		time.Sleep(24 * time.Hour)
		w.turns(s, "still here")
		w.wantPrompts(w.view(s), "still here")
	}, ephemeral, func(s *setup) { s.IdleTimeout = time.Minute })
}

func TestTheIntakePairIsLoggedBeforeTheAckAndIsTheLedger(t *testing.T) {
	onBothProfiles(t, func(w *world) {
		s, id := w.start(), host.NewID()
		first := must(s.Submit(w.Context(), id, say("once")))
		again := must(s.Submit(w.Context(), id, say("once")))
		if first.Replayed = true; !cmp.Equal(again, first) {
			t.Errorf("the retry got %+v, want %+v", again, first)
		}
		w.rejected(event.CommandIDConflict, errorOf(s.Submit(w.Context(), id, say("other"))))
		received, settled := facts[*event.CommandReceived](w, w.view(s)), facts[*event.CommandSettled](w, w.view(s))
		if len(received) != 2 || len(settled) != 2 || received[1].Command != id || settled[1].Command != id {
			t.Errorf("the log has %+v and %+v, want a pair for the start and one for the turn", received, settled)
		}
	})
}

func TestAfterAnEphemeralHostsDeathNothingIsDeduplicatedOrRecovered(t *testing.T) {
	inWorld(t, func(w *world) {
		start, id := host.StartOptions{OpenOptions: host.OpenOptions{Command: host.NewID()}}, host.NewID()
		s := must(w.Start(w.Context(), start))
		must(s.Submit(w.Context(), id, say("go")))
		w.reply("", "write")

		w = w.killed()
		s = must(w.Start(w.Context(), start))
		if view := w.view(s); stored.StateOf(view).Waiting() != nil || stored.StateOf(view).Items > 0 || must(s.Submit(w.Context(), id, say("go"))).Replayed {
			t.Error("something of the first host survived it")
		}
	}, ephemeral)
}

func TestEvictionTruncatesTheViewAndCostsNoPinModeOrAck(t *testing.T) {
	inWorld(t, func(w *world) {
		s, id := w.startWith(typescript.Options()), host.NewID()
		w.submit(s, host.SetApprovalMode{Mode: event.DenyUnmatched})
		must(s.Submit(w.Context(), id, say("oldest")))
		early, prompts := w.view(s).Cursor, numbered(100, 10<<10)
		w.turns(s, prompts...)

		view := w.view(s)
		earliest := must(view.Earliest(w.Context()))
		for _, err := range []error{
			firstError(view.After(w.Context(), early)), firstError(view.After(w.Context(), host.Cursor{})),
			firstError(view.Before(w.Context(), host.Cursor{})), firstError(s.Subscribe(w.Context(), early)),
		} {
			if got := refused[*host.TruncatedError](w, err).Earliest; got != earliest {
				t.Errorf("the earliest cursor is %s, want %s", got, earliest)
			}
		}
		kept := len(w.items(view, event.UserMessage))
		if w.wantPrompts(view, prompts[100-kept:]...); kept < 5 || kept > 15 {
			t.Errorf("%d turns of 20 KiB are kept in 256 KiB", kept)
		}
		if ack := must(s.Submit(w.Context(), id, say("oldest"))); !ack.Replayed || ack.Outcome != event.Started || ack.Subject != id {
			t.Errorf("the first command now gets %+v", ack)
		}
		if *view.RlmSessionConfig().Dialect != fold.TypeScript || view.Mode.Mode != event.DenyUnmatched {
			t.Errorf("the pins are %v and the mode is %v", view.Pins, view.Mode)
		}
		if first := must(view.Context(w.Context()))[0]; first.Role != event.Engine {
			t.Errorf("the model is not told that context is gone; it starts with %.40q", first.Text)
		}
	}, memory(256<<10), echoing)
}

func TestEvictionSparesARunningTurn(t *testing.T) {
	inWorld(t, func(w *world) {
		parked := w.start()
		w.turns(parked, "keep me")
		w.reply("", "write")
		busy := w.start()
		for _, prompt := range numbered(100, 10<<10) {
			w.turns(busy, prompt)
			w.reply("done")
		}
		w.wantPrompts(w.view(parked), "keep me")
		w.decide(parked, fold.AllowOnce)
		w.finishAction("written")
		if got := must(w.step().Context(w.Context())); got[len(got)-2].Text != "keep me" || got[len(got)-1].Results[0].Output != "written" {
			t.Errorf("the turn goes on with %+v", got)
		}
	}, memory(256<<10))
}

func TestWhatCannotBeEvictedOverloadsTheHostUntilItIsStopped(t *testing.T) {
	inWorld(t, func(w *world) {
		s, id, large := w.start(), host.NewID(), say(strings.Repeat("x", 20<<10))
		must(s.Submit(w.Context(), id, large))
		var err error
		for i := 0; err == nil && i < 100; i++ {
			err = w.try(s, large)
		}
		_ = refused[*fold.OverloadedError](w, err)
		for i := 0; i < 100 && !errors.As(errorOf(w.Start(w.Context(), host.StartOptions{})), new(*fold.OverloadedError)); i++ {
			if i == 99 {
				t.Fatal("a full host keeps starting sessions")
			}
		}
		if !must(s.Submit(w.Context(), id, large)).Replayed {
			t.Error("a full host did not replay")
		}
		for stored.StateOf(w.view(s)).Busy() {
			w.submit(s, host.Cancel{})
		}
		w.submit(s, large)
	}, memory(256<<10))
}

// play gives a host one seed's commands and runner replies, and returns all that a client could see.
func play(w *world, seed uint64) (seen []string) {
	random := rand.New(rand.NewPCG(seed, 0))
	s := must(w.Start(w.Context(), host.StartOptions{Session: host.ID{1}}))
	followed := w.follow(s)
	for i := range 200 {
		name := func(n int) host.ID { return event.Derive(s.ID(), fmt.Sprint("command ", max(0, n))) }
		id, recent, input := name(i-random.IntN(8)/7), name(i-random.IntN(5)), host.Input{Text: strings.Repeat("x", 1+random.IntN(3000))}
		var approval, prompt host.ID
		if waiting := stored.StateOf(w.view(s)).Waiting(); waiting != nil && waiting.Approval != nil {
			approval = waiting.Approval.Approval
		} else if waiting != nil {
			prompt = waiting.Prompt.Prompt
		}
		commands := []host.Command{
			host.StartTurn{Input: input, IfBusy: fold.IfBusy(random.IntN(3))}, host.StartTurn{Input: input, IfBusy: fold.IfBusySteer},
			host.Steer{Turn: recent, Input: input}, host.Interrupt{Retract: true}, host.Cancel{Turn: recent}, host.Unqueue{Turn: recent},
			host.Compact{}, host.SetModel{Model: recent.String()}, host.SetEffort{Effort: "low"},
			host.SetApprovalMode{Mode: []event.Mode{event.AllowAll, event.PromptUnmatched, event.DenyUnmatched}[random.IntN(3)]},
			host.SetFactsIfUnset{Plugins: host.PluginOptions{"acme": provider.Is(fmt.Sprint(random.IntN(2)))}},
			host.DecideApproval{Approval: approval, Choice: fold.AllowOnce}, host.DecideApproval{Approval: approval, Choice: fold.Abort},
			host.AnswerPrompt{Prompt: prompt, Answers: []event.Answer{{Question: "q1", Text: "yes"}}},
		}
		calls := [][]event.Call{nil, nil, {{Tool: "write"}}, {{Tool: "ask", Questions: []event.Question{{Text: "Sure?"}}}}}[random.IntN(4)]
		if move := random.IntN(2 * len(commands)); move < len(commands) {
			ack, err := s.Submit(w.Context(), id, commands[move])
			seen = append(seen, fmt.Sprint(ack, err))
		} else if work := stored.StateOf(w.view(s)).Work(); len(work) > 0 && work[0].Kind == fold.RunAction {
			w.finishAction("result")
		} else if len(w.puppet.steps) > 0 {
			w.step().Say(input.Text)
			offer(w, w.puppet.replies, host.Reply{Calls: calls, Usage: &event.Usage{Input: 3}})
		}
		w.settle()
	}
	// The id of a tool call is unique to its host, so each is replaced by its position.
	var callNames []string
	for _, e := range followed.events {
		if item, ok := e.Fact.(*event.ItemStarted); ok && item.Call != nil {
			callNames = append(callNames, item.ID.String(), fmt.Sprint("call at ", e.Cursor.Seq))
		}
	}
	naming := strings.NewReplacer(callNames...)
	for _, e := range followed.events {
		seen = append(seen, naming.Replace(fmt.Sprintf("%s %s %s %+v", e.Cursor, e.Time, jsonOf(e.Fact), e.Delta)))
	}
	return seen
}

func TestBothProfilesGiveTheSameAcksAndViewEvents(t *testing.T) {
	evicting := 0
	for seed := range uint64(12) {
		inWorld(t, func(durable *world) {
			small := durable.beside(memory(96 << 10))
			if diff := cmp.Diff(play(durable, seed), play(small, seed)); diff != "" {
				t.Fatalf("seed %d: -durable +ephemeral\n%s", seed, diff)
			}
			if must(small.view(must(small.Session(t.Context(), host.ID{1}))).Earliest(t.Context())).Seq > 0 {
				evicting++
			}
		}, ending)
	}
	if evicting == 0 {
		t.Error("no run got as far as an eviction")
	}
}
