package host_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/disk"
	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/host"
	"github.com/refold/refold/host/stored"
)

// These are faults that people report of other session stores.

// testFS counts syncs, and can hold them back or run out of space.
type testFS struct {
	disk.OS
	syncs atomic.Int64
	full  atomic.Bool
	gate  chan struct{} // if set, a log's sync waits for it
}

func (f *testFS) use(s *setup) { s.disk.FS = f }

func (f *testFS) Sync(path string) error {
	f.syncs.Add(1)
	return f.OS.Sync(path)
}

func (f *testFS) OpenWAL(dir string, size int) (disk.WAL, error) {
	wal, err := f.OS.OpenWAL(dir, size)
	return testWAL{wal, f, dir}, err
}

type testWAL struct {
	disk.WAL
	fs  *testFS
	dir string
}

func (w testWAL) Write(index uint64, data []byte) error {
	if !w.fs.full.Load() {
		return w.WAL.Write(index, data)
	}
	segment := must(os.OpenFile(w.dir+"/00000000000000000001", os.O_APPEND|os.O_WRONLY, 0))
	must(segment.Write(append(binary.AppendUvarint(nil, uint64(len(data))), data[:len(data)/2]...)))
	return errors.Join(syscall.ENOSPC, segment.Close())
}

func (w testWAL) Sync() error {
	if w.fs.syncs.Add(1); w.fs.gate != nil {
		<-w.fs.gate
	}
	return w.WAL.Sync()
}

func (w testWAL) Close() error {
	w.fs.syncs.Add(1)
	return w.WAL.Close()
}

// entries splits a segment into its entries, each with its length.
func entries(segment []byte) (split [][]byte) {
	for len(segment) > 0 {
		size, n := binary.Uvarint(segment)
		split, segment = append(split, segment[:n+int(size)]), segment[n+int(size):]
	}
	return split
}

// rewrite returns a host on a copy of a one-segment session, with its entries changed.
func (w *world) rewrite(id host.ID, change func([][]byte) [][]byte) *world {
	w = w.killed(unpooled) // It must not load the copy before that has been changed.
	segment := w.glob(id, "wal/*")[0]
	w.ok(os.WriteFile(segment, slices.Concat(change(entries(must(os.ReadFile(segment))))...), 0o600))
	return w
}

// appending adds a commit of one event with a valid checksum around payload.
func appending(s *host.Session, payload ...byte) func([][]byte) [][]byte {
	return func(log [][]byte) [][]byte {
		frame := eventlog.NewFramer(s.ID()).Append(nil, uint64(len(log)+1), eventlog.Commit{First: s.Summary().Seq + 1, Count: 1, Payload: payload})
		return append(log, binary.AppendUvarint(nil, uint64(len(frame))), frame)
	}
}

// unopenable checks that a session is refused with an E, that nothing changes, and that it hides no other.
func unopenable[E error](w *world, id host.ID) E {
	w.Helper()
	sound := w.start()
	w.settle()
	before := w.files()
	err := errorOf(w.Resume(w.Context(), id, host.OpenOptions{}))
	for _, err := range []error{err, errorOf(w.Read(w.Context(), id)), errorOf(w.Verify(w.Context(), id))} {
		_ = refused[E](w, err)
	}
	listed := w.list()
	if len(listed.Sessions) != 1 || listed.Sessions[0].Session != sound.ID() || len(listed.Unreadable) != 1 || !maps.Equal(before, w.files()) {
		w.Fatalf("a file changed, or the list is %+v", listed)
	}
	return refused[E](w, err)
}

func TestFaultTornTail(t *testing.T) {
	inWorld(t, func(w *world) {
		s := w.start()
		w.turns(s, "kept")
		w.reply("done")
		w.turns(s, "torn")
		last := entries(must(os.ReadFile(w.glob(s.ID(), "wal/*")[0])))
		for cut := range len(last[len(last)-1]) {
			w := w.rewrite(s.ID(), func(log [][]byte) [][]byte { return append(log[:len(log)-1], log[len(log)-1][:cut]) })
			w.turns(w.resume(s.ID()), "new")
			w.wantPrompts(w.restarted().read(s.ID()), "kept", "new")
		}
	}, ending)
}

func TestFaultSilentDamage(t *testing.T) {
	inWorld(t, func(w *world) {
		s := w.start()
		w.turns(s, numbered(10, 1)...)
		offset := 0
		w = w.rewrite(s.ID(), func(log [][]byte) [][]byte {
			offset = len(slices.Concat(log[:4]...))
			clear(log[4])
			return log
		})
		if corrupt := unopenable[*host.CorruptError](w, s.ID()); corrupt.Offset != int64(offset) || corrupt.Segment != "00000000000000000001" {
			t.Errorf("got %v, want offset %d", corrupt, offset)
		}
	})
}

func TestAReaderThatRacesAWriterMakesNeitherFail(t *testing.T) {
	dir := t.TempDir()
	w, reader := newUnsettledWorld(t, dir, echoing, smallSegments), newUnsettledWorld(t, dir, echoing, smallSegments)
	s := w.start()
	id := s.ID()
	writing, stopWriting := context.WithCancel(w.Context())
	var reading sync.WaitGroup
	defer reading.Wait()
	defer stopWriting()
	reading.Go(func() {
		for writing.Err() == nil {
			fork, err := reader.Fork(w.Context(), id, host.ForkOptions{})
			if err == nil {
				err = errors.Join(fork.Close(w.Context()), errorOf(reader.Verify(w.Context(), fork.ID())), reader.Delete(w.Context(), fork.ID()))
			} else if errors.As(err, new(*host.TruncatedError)) {
				err = nil // The prune took away what it was copying.
			}
			for _, unreadable := range reader.list().Unreadable {
				err = errors.Join(err, unreadable.Err)
			}
			if err := errors.Join(err, errorOf(reader.Read(w.Context(), id)), errorOf(reader.Verify(w.Context(), id))); err != nil {
				t.Error(err)
			}
		}
	})
	for range 8 {
		for _, prompt := range numbered(5, 1000) {
			must(s.Await(w.Context(), must(s.Submit(w.Context(), host.NewID(), say(prompt))).Subject))
		}
		w.ok(errors.Join(s.Close(w.Context()), errorOf(w.Prune(w.Context(), id, host.PruneOptions{KeepTurns: 2}))))
		s = must(w.Resume(w.Context(), id, host.OpenOptions{}))
	}
}

func TestFaultAReaderThatWrites(t *testing.T) {
	inWorld(t, func(w *world) {
		s, reader := w.start(), w.beside()
		id := s.ID()
		w.turns(s, numbered(5, 1000)...)
		w.ok(errors.Join(s.Close(w.Context()), errorOf(w.Prune(w.Context(), id, host.PruneOptions{KeepTurns: 2}))))
		w.resume(id)
		before := w.files()
		w.ok(errors.Join(errorOf(reader.Find(w.Context(), host.Query{Stored: true})), errorOf(reader.Read(w.Context(), id)), errorOf(reader.Fork(w.Context(), id, host.ForkOptions{}))))
		w.settle() // The fork writes its caches beside its loop.
		after := w.files()
		for path := range before {
			if strings.Contains(path, id.String()) && before[path] != after[path] {
				t.Errorf("a reader changed %s", path)
			}
		}
	}, echoing, smallSegments)
}

func TestFaultSwallowedWriteError(t *testing.T) {
	fsys := &testFS{}
	inWorld(t, func(w *world) {
		s, id := w.start(), host.NewID()
		followed := w.follow(s)
		w.turns(s, "acknowledged")
		fsys.full.Store(true)
		_, err := s.Submit(w.Context(), id, say("retried"))
		if w.settle(); !errors.Is(refused[*host.AppendError](w, err), syscall.ENOSPC) || !errors.Is(followed.closed, syscall.ENOSPC) {
			t.Fatalf("the command got %v, and the follower %v", err, followed.closed)
		}
		_ = refused[*host.NotLoadedError](w, w.try(s, say("too soon")))
		fsys.full.Store(false)
		s = w.resume(s.ID())
		must(s.Submit(w.Context(), id, say("retried")))
		w.wantPrompts(w.view(s), "acknowledged", "retried")
	}, echoing, fsys.use)
}

func TestFaultAckBeforeDurable(t *testing.T) {
	inWorld(t, func(w *world) {
		id := w.start().ID()
		w = w.killed()
		if listed := w.list().Sessions; len(listed) != 1 || w.resume(id).ID() != id {
			t.Errorf("listed %+v", listed)
		}
	})
}

func TestFaultUnsettledToolCall(t *testing.T) {
	inWorld(t, func(w *world) {
		s := w.start()
		w.turns(s, "go")
		w.reply("", "deploy")
		for range 2 {
			w = w.killed()
			s = w.resume(s.ID())
		}
		ends := slices.DeleteFunc(facts[*event.ItemEnded](w, w.view(s)), func(e *event.ItemEnded) bool { return e.Call == nil })
		w.turns(s, "next")
		if w.reply("done"); len(ends) != 1 || ends[0].Status != event.Failed || s.Summary().LastTurn.Terminal != event.Completed {
			t.Errorf("the call ended %s, and the next turn %+v", jsonOf(ends), s.Summary().LastTurn)
		}
	}, policy(event.AllowAll, ""))
}

func TestFaultRepeatedEffect(t *testing.T) {
	inWorld(t, func(w *world) {
		s := w.start()
		w.turns(s, "count")
		w.reply("", "count")
		w.decide(s, fold.AllowOnce)
		ranAfter := len(entries(must(os.ReadFile(w.glob(s.ID(), "wal/*")[0]))))
		w.finishAction("counted")
		w.reply("done")
		for kept := 2; kept <= ranAfter+2; kept++ {
			w := w.rewrite(s.ID(), func(log [][]byte) [][]byte { return log[:kept] })
			if s := w.resume(s.ID()); stored.StateOf(w.view(s)).Waiting() != nil {
				w.decide(s, fold.AllowOnce)
			}
			if again := len(w.puppet.actions); again > 1 || again == 1 && kept >= ranAfter {
				t.Errorf("after a crash at entry %d, the tool ran %d more times", kept, again)
			}
		}
	})
}

func TestFaultTrustedLength(t *testing.T) {
	inWorld(t, func(w *world) {
		s := w.start()
		payload := append([]byte{byte((&event.PromptSettled{}).Kind()), 0x81, 0xa7}, "answers\xdd\xff\xff\xff\xff"...)
		_ = unopenable[*host.CorruptError](w.rewrite(s.ID(), appending(s, payload...)), s.ID())
	})
}

func TestFaultSilentDecodeLoss(t *testing.T) {
	inWorld(t, func(w *world) {
		s := w.start()
		if unknown := unopenable[*event.UnknownKindError](w.rewrite(s.ID(), appending(s, 120, 0x80)), s.ID()); unknown.Kind != "120" {
			t.Errorf("got %v", unknown)
		}
	})
}

func TestFaultUpgradeRejectsOldLogs(t *testing.T) {
	inWorld(t, func(w *world) {
		s := w.start()
		resumed := byte((&event.SessionResumed{}).Kind())
		for _, fields := range []string{"\x80", "\x81\xa5later\x92\x01\x80"} { // None at all, and one from a later release.
			w := w.rewrite(s.ID(), appending(s, append([]byte{resumed}, fields...)...))
			w.turns(w.resume(s.ID()), "hello")
			w.wantPrompts(w.read(s.ID()), "hello")
		}
	}, echoing)
}

func TestFaultTwoWriters(t *testing.T) {
	inWorld(t, func(w *world) {
		id := w.start().ID()
		for range 20 {
			w = w.restarted()
			other := w.beside()
			var errs [2]error
			var racing sync.WaitGroup
			for i, h := range []*world{w, other} {
				racing.Go(func() { errs[i] = errorOf(h.Resume(w.Context(), id, host.OpenOptions{})) })
			}
			racing.Wait()
			if _ = refused[*host.InUseError](w, errors.Join(errs[:]...)); errs[0] != nil && errs[1] != nil {
				t.Fatal("neither won")
			}
			w.ok(other.Close(w.Context()))
		}
	})
}

func TestFaultUnsafeRetry(t *testing.T) {
	inWorld(t, func(w *world) {
		s, id := w.start(), host.NewID()
		var acks [3]host.Ack
		var racing sync.WaitGroup
		for i := range 2 {
			racing.Go(func() { acks[i] = must(s.Submit(w.Context(), id, say("once"))) })
		}
		racing.Wait()
		w = w.killed()
		s = w.resume(s.ID())
		acks[2] = must(s.Submit(w.Context(), id, say("once")))
		w.wantPrompts(w.view(s), "once")
		if slices.ContainsFunc(acks[:], func(ack host.Ack) bool { return ack.Outcome != event.Started || ack.Subject != id }) {
			t.Errorf("the answers differ: %+v", acks)
		}
	}, echoing)
}

// fallingClock goes back a day each time it is read.
type fallingClock struct{ days atomic.Int64 }

func (c *fallingClock) Now() time.Time { return time.Now().AddDate(0, 0, -int(c.days.Add(1))) }

func (*fallingClock) AfterFunc(d time.Duration, f func()) func() bool {
	return time.AfterFunc(d, f).Stop
}

func TestFaultOrderingByClockOrID(t *testing.T) {
	inWorld(t, func(w *world) {
		s, prompts := w.start(), numbered(20, 1)
		for i, prompt := range prompts {
			s.Enqueue(host.ID{byte(200 - i)}, say(prompt), func(host.Ack, error) {})
		}
		w = w.killed()
		view := w.view(w.resume(s.ID()))
		if w.wantPrompts(view, prompts...); view.Turns != 20 || view.Updated < view.Created {
			t.Errorf("got %+v", view.Summary)
		}
	}, echoing, func(s *setup) { s.Clock = &fallingClock{} })
}

// In the bubble, the clock stands still throughout.
func TestFaultFalseConflict(t *testing.T) {
	onBothProfiles(t, func(w *world) {
		s := w.start()
		for _, model := range numbered(1000, 1) {
			w.submit(s, host.SetModel{Model: model})
		}
		if view := w.view(s); len(facts[*event.ModelChanged](w, view)) != 1000 || view.Updated != view.Created {
			t.Errorf("got %+v", view.Summary)
		}
	})
}

func TestFaultDanglingFork(t *testing.T) {
	inWorld(t, func(w *world) {
		s := w.start()
		w.turns(s, "ancient history")
		w.submit(s, host.Compact{})
		cut := w.turns(s, "recent")[0]
		want := jsonOf(must(w.view(s).Context(w.Context())))
		w.turns(s, "after the cut")
		fork := must(w.Fork(w.Context(), s.ID(), host.ForkOptions{Turn: cut}))
		w.ok(errors.Join(s.Close(w.Context()), w.Delete(w.Context(), s.ID())))
		w = w.killed()
		if got := jsonOf(must(w.view(w.resume(fork.ID())).Context(w.Context()))); got != want || bytes.Contains([]byte(got), []byte("ancient")) {
			t.Errorf("the fork's context is %s, want %s", got, want)
		}
	}, echoing)
}
