package host_test

import (
	"bytes"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/codec"
	"github.com/refold/refold/eventlog/disk"
	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/host"
	"github.com/refold/refold/host/stored"
)

func TestAForkIsIdempotentAndInheritsNothingThatIsLive(t *testing.T) {
	inWorld(t, func(w *world) {
		s, first := w.startWith(stating(typescript)), host.NewID()
		must(s.Submit(w.Context(), first, say("finished")))
		w.reply("", "write")
		w.decide(s, fold.AllowSession)
		w.turns(s, "parked", "queued")
		w.finishAction("written")
		w.reply("done")
		w.reply("", "delete")
		w.submit(s, host.SetModel{Model: "large"})
		w.ok(w.setIfUnset(s, finish))

		other, options := w.beside(), host.ForkOptions{OpenOptions: host.OpenOptions{Command: host.NewID()}}
		fork := must(other.Fork(w.Context(), s.ID(), options))
		view := other.view(fork)
		other.wantPrompts(view, "finished")
		other.wantFacts(view.Summary, typescript, markdown, finish)
		if state := stored.StateOf(view); view.Model.ID != "large" || state.Busy() || len(state.Queue)+len(state.Grants) > 0 || view.Fork.Source != s.ID() {
			t.Errorf("the fork is %s", jsonOf(state))
		}
		other.rejected(event.CommandIDConflict, errorOf(fork.Submit(w.Context(), first, say("other"))))
		if again := must(other.killed().Fork(w.Context(), s.ID(), options)); again.ID() != fork.ID() {
			t.Error("a retry made another fork")
		}
		for _, turn := range []host.ID{s.Summary().Turn, host.NewID()} {
			_ = refused[*host.TurnNotFoundError](w, errorOf(other.Fork(w.Context(), s.ID(), host.ForkOptions{Turn: turn})))
		}
	})
}

func TestAForkCanBeCutAtAnyTurnHoweverItEnded(t *testing.T) {
	inWorld(t, func(w *world) {
		s, prompts := w.start(), numbered(4, 1)
		turns := w.turns(s, prompts[:3]...)
		w.reply("completed")
		w.submit(s, host.Cancel{})
		turns = append(turns, w.submit(s, host.StartTurn{Input: host.Input{Text: prompts[3]}, IfBusy: fold.IfBusyReplace}).Subject)
		w = w.killed()
		w.resume(s.ID())
		for i, turn := range turns {
			fork := must(w.Fork(w.Context(), s.ID(), host.ForkOptions{Turn: turn}))
			w.wantPrompts(w.view(fork), prompts[:i+1]...)
			must(w.Verify(w.Context(), fork.ID()))
		}
	}, ending)
}

// loads is an observer that keeps how many events each load replayed.
type loads struct {
	host.Observer
	events []int
}

func (l *loads) Loaded(events int, _ time.Duration)              { l.events = append(l.events, events) }
func (*loads) Answered(event.Method, bool, error, time.Duration) {}
func (*loads) Committed(int, int)                                {}
func (*loads) Sessions(int)                                      {}
func (*loads) TurnEnded(event.Status)                            {}

func TestALoadReplaysOnlyTheTailAndABadCacheOnlyCostsTime(t *testing.T) {
	observed := &loads{}
	inWorld(t, func(w *world) {
		other := w.start()
		w.turns(other, numbered(300, 100)...)
		s, first := w.start(), host.NewID()
		must(s.Submit(w.Context(), first, say("first")))
		w.turns(s, numbered(300, 2000)...)
		time.Sleep(time.Minute) // At rest, both write their caches.
		stale := w.killed()
		w.turns(s, numbered(300, 2000)...)
		total := int(s.Summary().Seq)
		replayed := func(w *world) int {
			w.Helper()
			s := w.resume(s.ID())
			if must(w.Verify(w.Context(), s.ID())); s.Summary().Turns != 601 || !must(s.Submit(w.Context(), first, say("first"))).Replayed {
				t.Fatalf("the session loaded as %+v", s.Summary())
			}
			return observed.events[len(observed.events)-1]
		}
		if got := replayed(w.killed()); got > total/2 {
			t.Errorf("after a kill, %d of %d events were replayed", got, total)
		}
		if w = w.restarted(); replayed(w.killed()) > total/100 {
			t.Errorf("after a clean close, %v of %d events were replayed", observed.events, total)
		}
		for _, name := range []string{"state.cache", "ledger.cache", "summary.cache"} {
			for _, content := range [][]byte{nil, []byte("garbage"), must(os.ReadFile(stale.glob(s.ID(), name)[0])), must(os.ReadFile(w.glob(other.ID(), name)[0]))} {
				w := w.killed()
				if w.ok(os.WriteFile(w.glob(s.ID(), name)[0], content, 0o600)); slices.MaxFunc(w.list().Sessions, func(a, b host.Summary) int { return a.Turns - b.Turns }).Turns != 601 {
					t.Errorf("with a bad %s, the list is wrong", name)
				}
				replayed(w)
			}
		}
	}, echoing, func(s *setup) { s.Observer = observed })
}

func TestVerifyFindsACacheThatDisagreesWithItsLog(t *testing.T) {
	inWorld(t, func(w *world) {
		s := w.start()
		w.ok(s.Close(w.Context()))
		log := must(must(disk.New(w.dir, disk.Options{})).Open(w.Context(), s.ID()))
		header := s.Summary().Header
		header.Turns++
		w.ok(errors.Join(log.PutCache(w.Context(), eventlog.SummaryCache, eventlog.Cache{At: header.Seq, Data: append([]byte{fold.CacheVersion}, codec.Marshal(&header)...)}), log.Close()))
		_ = refused[*stored.CacheError](w, errorOf(w.Verify(w.Context(), s.ID())))
	})
}

func TestASessionsFolderCanBeCopiedToAnotherDataDirectory(t *testing.T) {
	inWorld(t, func(w *world) {
		s := w.start()
		w.turns(s, "travelling")
		elsewhere := newWorld(w.T, w.TempDir(), echoing)
		w.ok(os.CopyFS(filepath.Join(elsewhere.dir, "sessions", s.ID().String()), os.DirFS(s.Summary().Location)))
		if listed := elsewhere.list().Sessions; len(listed) != 1 || listed[0].Preview != "travelling" {
			t.Fatalf("listed %+v", listed)
		}
		elsewhere.wantPrompts(elsewhere.view(elsewhere.resume(s.ID())), "travelling")
	}, echoing)
}

func TestAPrunedSessionKeepsItsPinsModeLedgerAndContext(t *testing.T) {
	inWorld(t, func(w *world) {
		s, first, prompts := w.startWith(stating(typescript)), host.NewID(), numbered(20, 600)
		id := s.ID()
		must(s.Submit(w.Context(), first, say("first")))
		w.submit(s, host.SetApprovalMode{Mode: event.DenyUnmatched})
		turns := w.turns(s, prompts...)
		context, segments := jsonOf(must(w.view(s).Context(w.Context()))), w.glob(id, "wal/*")
		_ = refused[*host.InUseError](w, errorOf(w.Prune(w.Context(), id, host.PruneOptions{})))
		w = w.restarted()

		before := w.files()
		if n := must(w.Prune(w.Context(), id, host.PruneOptions{KeepTurns: 10, DryRun: true})).Turns; n != 11 || !maps.Equal(before, w.files()) {
			t.Fatalf("a dry run counted %d turns, or changed a file", n)
		}
		for _, step := range []struct{ keep, dropped int }{{10, 11}, {15, 0}, {4, 6}} {
			if n := must(w.Prune(w.Context(), id, host.PruneOptions{KeepTurns: step.keep})).Turns; n != step.dropped {
				t.Fatalf("keeping %d dropped %d turns, want %d", step.keep, n, step.dropped)
			}
		}
		if !slices.Contains(w.glob(id, "wal/*"), segments[0]) {
			t.Error("a segment that the context needs was removed")
		}

		bare := w.killed()
		for _, cache := range bare.glob(id, "*.cache") {
			w.ok(os.Remove(cache))
		}
		for _, w := range []*world{w.killed(), bare} {
			fork := must(w.Fork(w.Context(), id, host.ForkOptions{Turn: turns[17]}))
			w.wantPrompts(w.killed().read(fork.ID()), prompts[16:18]...)
			must(w.Verify(w.Context(), fork.ID()))
			s := w.resume(id)
			view := w.view(s)
			w.wantPrompts(view, prompts[16:]...)
			w.wantFacts(view.Summary, typescript, markdown)
			_ = refused[*host.TruncatedError](w, firstError(view.After(w.Context(), host.Cursor{})))
			_ = refused[*host.TruncatedError](w, firstError(view.Before(w.Context(), host.Cursor{})))
			if jsonOf(must(view.Context(w.Context()))) != context || view.Mode.Mode != event.DenyUnmatched || view.Turns != 21 ||
				!must(s.Submit(w.Context(), first, say("first"))).Replayed {
				t.Errorf("the pruned session is %+v", view.Summary)
			}
		}
	}, echoing, smallSegments)
}

func TestALogThatLostItsStartWithoutAPruneIsCorrupt(t *testing.T) {
	inWorld(t, func(w *world) {
		s := w.start()
		w.turns(s, numbered(30, 600)...)
		w = w.restarted()
		w.ok(os.Remove(w.glob(s.ID(), "wal/*")[0]))
		_ = refused[*host.CorruptError](w, errorOf(w.Resume(w.Context(), s.ID(), host.OpenOptions{})))
		w.ok(w.Delete(w.Context(), s.ID()))
	}, echoing, smallSegments)
}

func TestDeleteIsRefusedWhileTheSessionIsLeased(t *testing.T) {
	inWorld(t, func(w *world) {
		s := w.start()
		_ = refused[*host.InUseError](w, w.Delete(w.Context(), s.ID()))
		_ = refused[*host.InUseError](w, w.beside().Delete(w.Context(), s.ID()))
		w.ok(errors.Join(s.Close(w.Context()), w.Delete(w.Context(), s.ID())))
		if _ = refused[*host.NotFoundError](w, errorOf(w.Read(w.Context(), s.ID()))); len(must(filepath.Glob(filepath.Join(w.dir, "*", s.ID().String()+"*")))) > 0 {
			t.Errorf("%v are left", slices.Collect(maps.Keys(w.files())))
		}
	})
}

func TestRepairKeepsWhatIsReadableOnBothSidesOfTheDamage(t *testing.T) {
	inWorld(t, func(w *world) {
		s, last := w.startWith(stating(typescript)), host.NewID()
		w.submit(s, host.Rename{Name: "notes"})
		w.turns(s, "one", "needle")
		must(s.Submit(w.Context(), last, say("three")))
		w = w.rewrite(s.ID(), func(log [][]byte) [][]byte {
			clear(log[slices.IndexFunc(log, func(entry []byte) bool { return bytes.Contains(entry, []byte("needle")) })])
			return log
		})
		before := w.files()
		repaired := must(w.beside(policy("", "")).Repair(w.Context(), s.ID()))
		if len(repaired.Damage) != 1 || len(repaired.Lost) != 1 || repaired.Turns != 3 {
			t.Errorf("got %+v", repaired)
		}
		for path, after := range w.files() {
			if content, existed := before[path]; existed && strings.Contains(path, s.ID().String()) && content != after {
				t.Errorf("%s was changed", path)
			}
		}
		must(w.Verify(w.Context(), repaired.Session))
		copied := w.resume(repaired.Session)
		w.wantPrompts(w.view(copied), "one", "three")
		if w.wantFacts(copied.Summary(), typescript, markdown); !must(copied.Submit(w.Context(), last, say("three"))).Replayed {
			t.Error("the ledger was lost")
		}
		if got := copied.Summary(); got.Name != "notes" || got.Mode.Mode != event.OnRequest {
			t.Errorf("the copy is named %q, in the mode %s", got.Name, got.Mode.Mode)
		}
	}, echoing, policy(event.OnRequest, ""))
}

func TestRepairOfAPrunedSessionOrOneThatLostItsFirstCommit(t *testing.T) {
	inWorld(t, func(w *world) {
		s, prompts := w.start(), numbered(12, 600)
		w.turns(s, prompts...)
		headless := w.rewrite(s.ID(), func(log [][]byte) [][]byte {
			clear(log[0])
			return log
		})
		w = w.restarted()
		must(w.Prune(w.Context(), s.ID(), host.PruneOptions{KeepTurns: 3}))
		for w, want := range map[*world][]string{headless: prompts, w: prompts[9:]} {
			id := must(w.Repair(w.Context(), s.ID())).Session
			must(w.Verify(w.Context(), id))
			w.wantPrompts(w.read(id), want...)
			must(w.Prune(w.Context(), id, host.PruneOptions{KeepTurns: 2}))
			w.wantPrompts(w.view(w.resume(id)), prompts[10:]...)
		}
	}, echoing, smallSegments)
}

func TestAForkSeesTheCommandsThatCameBeforeIt(t *testing.T) {
	fsys := &testFS{}
	inWorld(t, func(w *world) {
		s, forked := w.start(), make(chan *host.Session)
		fsys.gate = make(chan struct{})
		for _, command := range []host.Command{host.SetModel{Model: "large"}, host.SetApprovalMode{Mode: event.DenyUnmatched}} {
			s.Enqueue(host.NewID(), command, func(host.Ack, error) {})
			w.settle()
		}
		go func() { forked <- must(w.Fork(w.Context(), s.ID(), host.ForkOptions{})) }()
		w.settle()
		close(fsys.gate)
		if got := (<-forked).Summary(); got.Model.ID != "large" || got.Mode.Mode != event.DenyUnmatched {
			t.Errorf("the fork has %+v and %+v", got.Model, got.Mode)
		}
	}, fsys.use)
}

func TestPruningACompactedSessionFreesItsOldContext(t *testing.T) {
	inWorld(t, func(w *world) {
		s := w.start()
		w.turns(s, numbered(20, 3000)...)
		w.submit(s, host.Compact{})
		context, store := jsonOf(must(w.view(s).Context(w.Context()))), must(disk.New(w.dir, disk.Options{}))
		w = w.restarted()
		before := store.Size(s.ID())
		must(w.Prune(w.Context(), s.ID(), host.PruneOptions{KeepTurns: 1}))
		if after := store.Size(s.ID()); after > before/4 || jsonOf(must(w.read(s.ID()).Context(w.Context()))) != context {
			t.Errorf("%d bytes became %d, or the context changed", before, after)
		}
	}, echoing, smallSegments)
}
