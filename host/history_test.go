package host_test

import (
	"context"
	"errors"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/codec"
	"github.com/refold/refold/eventlog/disk"
	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/host"
	"github.com/refold/refold/host/runner/echo"
	"github.com/refold/refold/projections"
)

const secretPrompt = "my word is hunter22"

func (w *world) store() *disk.Store { return must(disk.New(w.dir, disk.Options{SegmentSize: 2 << 10})) }

func (w *world) contextOf(id host.ID) string {
	w.Helper()
	messages, err := w.read(id).Context(w.Context())
	w.ok(err)
	return jsonOf(messages)
}

func (w *world) prune(id host.ID, keep int) host.PruneReport {
	w.Helper()
	report, err := w.Prune(w.Context(), id, host.PruneOptions{KeepTurns: keep})
	w.ok(err)
	return report
}

func (w *world) compactStored(id host.ID) {
	w.Helper()
	s := w.resume(id)
	w.submit(s, host.Compact{})
	w.ok(s.Close(w.Context()))
}

// storedSession returns a closed session with one turn for each prompt.
func (w *world) storedSession(prompts ...string) (session host.ID, turns []host.ID) {
	s := w.start()
	turns = w.turns(s, prompts...)
	w.ok(s.Close(w.Context()))
	return s.ID(), turns
}

// copies returns a session's fork, its repair and its import, each closed and in its own world.
func (w *world) copies(id host.ID) map[string]storedCopy {
	w.Helper()
	fork := must(w.Fork(w.Context(), id, host.ForkOptions{}))
	w.ok(fork.Close(w.Context()))
	repaired := must(w.Repair(w.Context(), id))
	if len(repaired.Damage)+len(repaired.Lost)+repaired.Dropped > 0 {
		w.Errorf("the repair of a healthy session reports %+v", repaired)
	}
	view, elsewhere := w.read(id), newWorld(w.T, w.TempDir(), w.options...)
	w.ok(elsewhere.Import(w.Context(), id, must(view.Base(w.Context())), view.History(w.Context())))
	return map[string]storedCopy{"fork": {w, fork.ID()}, "repair": {w, repaired.Session}, "import": {elsewhere, id}}
}

type storedCopy struct {
	*world
	id host.ID
}

// wantCopiesAlike checks that the session and each of its copies verify, with and without caches, and show the same.
func (w *world) wantCopiesAlike(id host.ID, context string, prompts ...string) {
	w.Helper()
	all := w.copies(id)
	all["source"] = storedCopy{w, id}
	for name, c := range all {
		bare := c.killed()
		for _, cache := range bare.glob(c.id, "*.cache") {
			w.ok(os.Remove(cache))
		}
		for _, w := range []*world{c.world, bare} {
			if _, err := w.Verify(w.Context(), c.id); err != nil {
				w.Fatalf("the %s: %v", name, err)
			}
			w.wantPrompts(w.read(c.id), prompts...)
			if got := w.contextOf(c.id); got != context {
				w.Errorf("the context of the %s is %.200s, want %.200s", name, got, context)
			}
		}
	}
}

// holds reports whether any file of a session has the text in it.
func (w *world) holds(id host.ID, text string) bool {
	for path, content := range w.files() {
		if strings.Contains(path, id.String()) && strings.Contains(content, text) {
			return true
		}
	}
	return false
}

func TestAPruneCopiesNoContextAndFreesItAfterACompaction(t *testing.T) {
	inWorld(t, func(w *world) {
		prompts := numbered(20, 3000)
		id, turns := w.storedSession(prompts...)
		context, before := w.contextOf(id), w.store().Size(id)
		for _, keep := range []int{10, 3} {
			if report := w.prune(id, keep); report.ContextBytes < int64(20-keep)*6000 || report.ContextBytes > before {
				t.Errorf("keeping %d turns of %d bytes gave %+v", keep, before, report)
			}
		}
		if after := w.store().Size(id); after > before+512 {
			t.Errorf("%d bytes became %d", before, after)
		}
		w.wantCopiesAlike(id, context, prompts[17:]...)
		_ = refused[*host.TurnNotFoundError](w, errorOf(w.Fork(w.Context(), id, host.ForkOptions{Turn: turns[5]})))
		_ = refused[*host.TruncatedError](w, errorOf(w.read(id).Result(w.Context(), turns[5])))
		_ = refused[*host.TruncatedError](w, firstError(w.read(id).Records(w.Context(), 1)))

		w.compactStored(id)
		context = w.contextOf(id)
		early := must(w.Fork(w.Context(), id, host.ForkOptions{Turn: turns[18]}))
		if !strings.Contains(w.contextOf(early.ID()), prompts[0]) {
			t.Error("a fork from before the compaction lost a context that is still stored")
		}
		if report := w.prune(id, 3); report.Turns != 0 || report.ContextBytes != 0 || w.store().Size(id) > before/4 {
			t.Errorf("after a compaction, a prune gave %+v and left %d of %d bytes", report, w.store().Size(id), before)
		}
		w.wantCopiesAlike(id, context, prompts[17:]...)
		late := must(w.Fork(w.Context(), id, host.ForkOptions{Turn: turns[18]}))
		if got := w.contextOf(late.ID()); !strings.Contains(got, "no longer available") || strings.Contains(got, prompts[16]) {
			t.Errorf("a fork whose context was freed is shown %.200s", got)
		}
	}, echoing, smallSegments)
}

func TestAPrunePastACompactionKeepsOnlyWhatFollowsIt(t *testing.T) {
	inWorld(t, func(w *world) {
		s, prompts := w.start(), numbered(10, 3000)
		w.turns(s, secretPrompt, prompts[0])
		w.submit(s, host.Compact{})
		w.turns(s, prompts[1:]...)
		w = w.restarted()
		context := w.contextOf(s.ID())
		if report := w.prune(s.ID(), 0); report.Turns != 11 || report.ContextBytes == 0 || w.holds(s.ID(), "hunter22") {
			t.Errorf("got %+v, or the first prompt is still stored", report)
		}
		w.wantCopiesAlike(s.ID(), context)
	}, echoing, smallSegments)
}

func TestACompactedAndPrunedPromptIsInNoListOrCopy(t *testing.T) {
	for name, erase := range map[string]func(w *world, id host.ID){
		"compacted first": func(w *world, id host.ID) { w.compactStored(id); w.prune(id, 1) },
		"pruned first":    func(w *world, id host.ID) { w.prune(id, 1); w.compactStored(id) },
		"by format 1":     func(w *world, id host.ID) { w.pruneAsFormat1(id, 1); w.compactStored(id) },
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				source, _ := w.storedSession(secretPrompt, "second", "kept")
				// A fork's creation record holds the preview too.
				s := must(w.Fork(w.Context(), source, host.ForkOptions{}))
				w.ok(errors.Join(s.Close(w.Context()), w.Delete(w.Context(), source)))
				erase(w, s.ID())
				if served := jsonOf([]any{w.list().Sessions, w.read(s.ID()).AsCreated()}); strings.Contains(served, "hunter22") {
					t.Errorf("it is served in %s", served)
				}
				copies := w.copies(s.ID())
				for _, name := range []string{"fork", "import"} {
					if c := copies[name]; c.holds(c.id, "hunter22") {
						t.Errorf("the %s holds it", name)
					}
				}
				w.wantCopiesAlike(s.ID(), w.contextOf(s.ID()), "kept")
			}, echoing)
		})
	}
}

// appendRaw adds one commit to a stored log, as another release would.
func (w *world) appendRaw(id host.ID, payload []byte) eventlog.Log {
	w.Helper()
	log := must(w.store().Open(w.Context(), id))
	w.ok(log.Append(w.Context(), eventlog.Commit{First: log.Head() + 1, Count: 1, Payload: payload}))
	return log
}

// pruneAsFormat1 logs the checkpoint that the first release made: it holds the context and the preview.
func (w *world) pruneAsFormat1(id host.ID, keep int) {
	w.Helper()
	view, state, context := w.read(id), &fold.State{}, &projections.Context{}
	for record, err := range view.Records(w.Context(), 1) {
		w.ok(errors.Join(err, state.Apply(record.Record)))
		context.Apply(record.Record)
		if state.Header.Turns == view.Turns-keep {
			break
		}
	}
	var encoder event.Encoder
	encoder.Add(&event.Checkpoint{Floor: state.Header.Seq + 1, State: state.Snapshot().EncodeWhole(), Context: context.Messages()})
	log := w.appendRaw(id, encoder.Payload())
	w.ok(errors.Join(log.Prune(w.Context(), state.Header.Seq+1), log.Close()))
}

func TestAFormat1CheckpointsContextOutlastsLaterPrunes(t *testing.T) {
	inWorld(t, func(w *world) {
		prompts := numbered(12, 1000)
		id, turns := w.storedSession(prompts...)
		context := w.contextOf(id)
		w.pruneAsFormat1(id, 8)
		w.wantCopiesAlike(id, context, prompts[4:]...)
		w.prune(id, 4)
		w.wantCopiesAlike(id, context, prompts[8:]...)
		fork := must(w.Fork(w.Context(), id, host.ForkOptions{Turn: turns[9]}))
		if got := w.contextOf(fork.ID()); !strings.Contains(got, prompts[0]) || strings.Contains(got, prompts[10]) {
			t.Errorf("a fork from before both checkpoints is shown %.200s", got)
		}
	}, echoing, smallSegments)
}

func TestLosingASegmentThatTheContextNeedsIsCorruption(t *testing.T) {
	inWorld(t, func(w *world) {
		prompts := numbered(12, 1000)
		id, _ := w.storedSession(prompts...)
		w.prune(id, 2)
		w.ok(os.Remove(w.glob(id, "wal/*")[0]))
		_ = refused[*host.CorruptError](w, errorOf(w.Verify(w.Context(), id)))
		repaired := must(w.Repair(w.Context(), id)).Session
		must(w.Verify(w.Context(), repaired))
		w.wantPrompts(w.read(repaired), prompts[10:]...)
		if !strings.Contains(w.contextOf(repaired), prompts[5]) {
			t.Error("the repair lost a context that was readable")
		}
	}, echoing, smallSegments)
}

func TestNoCopyDropsAFieldOfANewerRelease(t *testing.T) {
	inWorld(t, func(w *world) {
		id, _ := w.storedSession("one")
		type newerRename struct {
			Name  string `json:"name"`
			Later int    `json:"later"`
		}
		payload := append([]byte{byte((&event.SessionRenamed{}).Kind())}, codec.Marshal(&newerRename{"notes", 1})...)
		w.ok(w.appendRaw(id, payload).Close())
		s := w.resume(id)
		w.turns(s, "two")
		w.ok(s.Close(w.Context()))

		_ = refused[*codec.UnknownFieldError](w, errorOf(w.Fork(w.Context(), id, host.ForkOptions{})))
		_ = refused[*codec.UnknownFieldError](w, errorOf(w.Repair(w.Context(), id)))
		_ = refused[*codec.UnknownFieldError](w, errorOf(w.Prune(w.Context(), id, host.PruneOptions{})))
		_ = refused[*codec.UnknownFieldError](w, firstError(w.read(id).History(w.Context())))
		if listed := w.list().Sessions; len(listed) != 1 || listed[0].Name != "notes" {
			t.Errorf("the store holds %+v", listed)
		}
	}, echoing)
}

// spyStore calls onCommit before each commit that is read or salvaged from it.
type spyStore struct {
	*disk.Store
	onCommit func()
}

func (s spyStore) spy(commits eventlog.Commits) eventlog.Commits {
	return func(yield func(eventlog.Commit, error) bool) {
		commits(func(commit eventlog.Commit, err error) bool {
			s.onCommit()
			return yield(commit, err)
		})
	}
}

func (s spyStore) Salvage(ctx context.Context, id host.ID, damaged func(eventlog.Origin)) eventlog.Commits {
	return s.spy(s.Store.Salvage(ctx, id, damaged))
}

func (s spyStore) Read(ctx context.Context, id host.ID) (eventlog.Reader, error) {
	log, err := s.Store.Read(ctx, id)
	return spyReader{log, s}, err
}

type spyReader struct {
	eventlog.Reader
	store spyStore
}

func (r spyReader) Forward(ctx context.Context, from event.Seq) eventlog.Commits {
	return r.store.spy(r.Reader.Forward(ctx, from))
}

func (r spyReader) Backward(ctx context.Context, from event.Seq) eventlog.Commits {
	return r.store.spy(r.Reader.Backward(ctx, from))
}

func (w *world) spying(onCommit func()) *host.Host {
	h := must(host.New(host.Config{Store: spyStore{w.store(), onCommit}, NewRunner: echo.New, Pool: host.NoPool}))
	w.Cleanup(func() { _ = h.Close(context.Background()) })
	return h
}

func TestAForkAndARepairOutlastAPruneAtAnyMoment(t *testing.T) {
	inWorld(t, func(original *world) {
		prompts := numbered(5, 1500)
		id, _ := original.storedSession(prompts...)
		original.compactStored(id)
		context := original.contextOf(id)
		for name, makeCopy := range map[string]func(h *host.Host) (host.ID, error){
			"fork": func(h *host.Host) (host.ID, error) {
				s, err := h.Fork(original.Context(), id, host.ForkOptions{})
				if err != nil {
					return host.ID{}, err
				}
				return s.ID(), s.Close(original.Context())
			},
			"repair": func(h *host.Host) (host.ID, error) {
				r, err := h.Repair(original.Context(), id)
				if err != nil {
					return host.ID{}, err
				}
				if len(r.Damage)+len(r.Lost)+r.Dropped > 0 {
					t.Errorf("the repair reports %+v", r)
				}
				return r.Session, nil
			},
		} {
			for moment, read := 1, 1; read >= moment; moment += 3 {
				w := original.killed()
				read = 0
				copied, err := makeCopy(w.spying(func() {
					read++
					if read == moment {
						w.prune(id, 1)
					}
				}))
				if err != nil || w.contextOf(copied) != context {
					t.Fatalf("a %s with a prune at commit %d gave %v, or another context", name, moment, err)
				}
				must(w.Verify(w.Context(), copied))
				read += 3 // The loop ends once the next moment is past the last commit read.
			}
		}
	}, echoing, smallSegments)
}

func TestTheResultOfAnUnknownTurnDoesNotReadTheLog(t *testing.T) {
	inWorld(t, func(w *world) {
		prompts := numbered(40, 1000)
		id, turns := w.storedSession(prompts...)
		read := 0
		view := must(w.spying(func() { read++ }).Read(w.Context(), id))
		_ = refused[*host.TurnNotFoundError](w, errorOf(view.Result(w.Context(), host.NewID())))
		if read > 4 {
			t.Errorf("%d commits were read", read)
		}
		for _, view := range []*host.View{view, w.view(w.resume(id))} {
			if result := must(view.Result(w.Context(), turns[3])); result.Answer != prompts[3] || result.Terminal != event.Completed {
				t.Errorf("got %.80v", result)
			}
		}
	}, echoing)
}

func TestRecallAnswersFromTheLedgerAndWritesNothing(t *testing.T) {
	inWorld(t, func(w *world) {
		id, turns := w.storedSession("one")
		before := w.files()
		if ack := must(w.Recall(w.Context(), id, turns[0], say("one"))); !ack.Replayed || ack.Subject != turns[0] {
			t.Errorf("a repeat got %+v", ack)
		}
		if ack := must(w.Recall(w.Context(), id, host.NewID(), say("one"))); ack.Replayed {
			t.Errorf("a new command got %+v", ack)
		}
		w.rejected(event.CommandIDConflict, errorOf(w.Recall(w.Context(), id, turns[0], say("other"))))
		if jsonOf(before) != jsonOf(w.files()) {
			t.Error("a file changed")
		}
	}, echoing)
}

func TestACompactionInsideATurnLetsAPruneFreeTheTurnsBeforeIt(t *testing.T) {
	compacting := func(s *setup) {
		s.NewRunner = host.StepFunc(func(_ context.Context, step *host.Step) (host.Reply, error) {
			if !step.Summarize && step.Compactions == 0 && step.Input[0].Text == "too much" {
				return host.Reply{Compact: true}, nil
			}
			return host.Reply{Answer: strings.Repeat("x", 3000)}, nil
		}).New
	}
	inWorld(t, func(w *world) {
		id, _ := w.storedSession(secretPrompt, "second", "too much", "last")
		context := w.contextOf(id)
		if !strings.Contains(context, "too much") || strings.Contains(context, "second") {
			t.Fatalf("the context is %.300s", context)
		}
		if report := w.prune(id, 1); report.ContextBytes == 0 || w.holds(id, "hunter22") {
			t.Errorf("got %+v, or the first prompt is still stored", report)
		}
		w.wantCopiesAlike(id, context, "last")
	}, compacting, smallSegments)
}

func TestAPruneOnAFullDiskGivesBackWhatItTook(t *testing.T) {
	fsys := &testFS{}
	inWorld(t, func(w *world) {
		prompts := numbered(6, 1000)
		id, _ := w.storedSession(prompts...)
		w.compactStored(id)
		sizeBefore := w.store().Size(id)

		fsys.full.Store(true)
		if _, err := w.Prune(w.Context(), id, host.PruneOptions{KeepTurns: 1}); !errors.Is(err, syscall.ENOSPC) {
			t.Fatalf("the prune gave %v", err)
		}
		if size := w.store().Size(id); size != sizeBefore {
			t.Errorf("the failed prune changed the size from %d to %d", sizeBefore, size)
		}
		must(w.Verify(w.Context(), id))
		w.wantPrompts(w.read(id), prompts...)

		fsys.full.Store(false)
		if report := w.prune(id, 1); report.Turns != 5 {
			t.Errorf("the next prune gave %+v", report)
		}
	}, echoing, fsys.use)
}
