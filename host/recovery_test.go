package host_test

import (
	"errors"
	"syscall"
	"testing"
	"time"

	"github.com/refold/refold/eventlog/disk"
	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/host"
)

func TestACrashAfterAFullDiskRunsNoCallAgain(t *testing.T) {
	fs := &testFS{}
	inWorld(t, func(w *world) {
		s := w.start()
		w.submit(s, say("pay"))
		fs.full.Store(true)
		w.reply("", "pay")
		fs.full.Store(false)
		time.Sleep(5 * time.Second)
		w.reply("", "pay")

		next := w.killed()
		calls := next.items(next.read(s.ID()), event.ToolCall)
		if len(w.puppet.actions) != 1 || len(next.puppet.actions) != 0 || len(calls) != 1 || !calls[0].OutcomeUnknown {
			w.Errorf("the call ran %d times before the crash and %d after it, and the log has %+v", len(w.puppet.actions), len(next.puppet.actions), calls)
		}
	}, fs.use, policy(event.AllowAll, event.AllowAll))
}

func TestAResumeWithNoRunnerChangesNothing(t *testing.T) {
	inWorld(t, func(w *world) {
		s := w.start()
		w.submit(s, say("think"))
		reader := w.killed(withoutRunner, policy(event.DenyUnmatched, event.DenyUnmatched))
		before := reader.read(s.ID()).Seq
		_, err := reader.Resume(w.Context(), s.ID(), host.OpenOptions{})
		if after := reader.read(s.ID()).Seq; !errors.Is(err, host.ErrNoRunner) || after != before {
			w.Errorf("the resume gives %v, and takes the log from position %d to %d", err, before, after)
		}
	}, policy(event.AllowAll, event.AllowAll))
}

// unsyncedFS writes each commit of a log, and can fail its sync.
type unsyncedFS struct {
	testFS
	failing bool
}

func (f *unsyncedFS) OpenWAL(dir string, size int) (disk.WAL, error) {
	wal, err := f.OS.OpenWAL(dir, size)
	return unsyncedWAL{wal, f}, err
}

type unsyncedWAL struct {
	disk.WAL
	fs *unsyncedFS
}

func (w unsyncedWAL) Sync() error {
	if w.fs.failing {
		return syscall.EIO
	}
	return w.WAL.Sync()
}

func TestAVisitSyncsTheCommitThatItReplays(t *testing.T) {
	fs := &unsyncedFS{}
	inWorld(t, func(w *world) {
		s, id, rename := w.start(), host.NewID(), host.Rename{Name: "name"}
		fs.failing = true
		_ = refused[*host.AppendError](w, errorOf(s.Submit(w.Context(), id, rename)))
		fs.failing = false
		visitor := w.beside(withoutRunner)
		before := fs.syncs.Load()
		ack, err := visitor.Submit(w.Context(), s.ID(), id, rename)
		if syncs := fs.syncs.Load() - before; err != nil || !ack.Replayed || syncs == 0 {
			w.Errorf("the retry is answered %+v, %v after %d syncs", ack, err, syncs)
		}
	}, func(s *setup) { s.disk.FS = fs })
}

func TestALateSuccessIsLoggedAboveItsHostsCeiling(t *testing.T) {
	inWorld(t, func(w *world) {
		s := w.start()
		w.submit(s, say("pay"))
		w.reply("", "pay")
		w.decide(s, host.AllowOnce)
		w.ok(s.Close(w.Context()))
		call := w.puppet.actions[0].Item

		wider := w.beside(policy(event.AllowAll, event.AllowAll))
		wider.submit(wider.resume(s.ID()), host.SetApprovalMode{Mode: event.AllowAll})
		ack, err := w.Submit(w.Context(), s.ID(), fold.LateResultFor(call), host.CompleteCall{Call: call, Result: "paid"})
		if err != nil || ack.Outcome != event.Late {
			w.Errorf("the result is answered %+v, %v", ack, err)
		}
	})
}
