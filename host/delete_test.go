package host_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/disk"
	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/host"
)

func TestDeleteTakesTheWholeTreeOrNothing(t *testing.T) {
	inWorld(t, func(w *world) {
		root := w.startLabelled(nil, host.ID{})
		child := w.startLabelled(nil, root.ID())
		grandchild := w.startLabelled(nil, child.ID())
		other := w.startLabelled(nil, host.ID{})
		w = w.restarted()
		elsewhere := w.beside().resume(grandchild.ID())
		if inUse := refused[*host.InUseError](w, w.Delete(w.Context(), root.ID())); inUse.Session != grandchild.ID() {
			t.Errorf("the error names %s", inUse.Session)
		}
		w.wantFound(host.Query{}, other, grandchild, child, root)
		w.ok(elsewhere.Close(w.Context()))
		w.resume(child.ID())
		w.ok(w.Delete(w.Context(), root.ID()))
		w.wantFound(host.Query{}, other)
		_ = refused[*host.NotFoundError](w, w.Delete(w.Context(), root.ID()))
	})
}

func TestEraseLabelledTakesSessionsThatAreAtWork(t *testing.T) {
	onBothProfiles(t, func(w *world) {
		customer := host.Labels{"customer": "erased-label"}
		parked, kept := w.startLabelled(customer, host.ID{}), w.startLabelled(host.Labels{"customer": "other"}, host.ID{})
		w.submit(parked, say("erased words"))
		w.reply("", "refund")
		w.submit(w.startLabelled(nil, parked.ID()), say("erased words"))
		_ = refused[*fold.InvalidError](w, errorOf(w.EraseLabelled(w.Context(), nil)))
		if erased := must(w.EraseLabelled(w.Context(), customer)); len(erased) != 2 {
			t.Errorf("erased %v", erased)
		}
		w.wantFound(host.Query{}, kept)
		id := parked.ID()
		for path, content := range w.files() {
			if strings.Contains(content, "erased") || strings.Contains(content, string(id[:])) {
				t.Errorf("%s keeps something of the customer", path)
			}
		}
		w.ok(w.Erase(w.Context(), kept.ID()))
		w.wantFound(host.Query{})
	})
}

func TestEraseLabelledTakesDamagedSessionsOrSaysThatItCannotTell(t *testing.T) {
	inWorld(t, func(w *world) {
		customer := host.Labels{"customer": "1042"}
		known, unknown := w.startLabelled(customer, host.ID{}), w.startLabelled(customer, host.ID{})
		w = w.restarted()
		w.ok(os.Remove(w.glob(known.ID(), "wal/*")[0]))
		w.ok(os.Rename(w.glob(unknown.ID(), "")[0], w.dir+"/sessions/"+host.NewID().String()))
		erased, err := w.EraseLabelled(w.Context(), customer)
		if _ = refused[*host.CorruptError](w, err); len(erased) != 1 || erased[0] != known.ID() {
			t.Errorf("erased %v", erased)
		}
	})
}

// refusingFS refuses to move one session's folder.
type refusingFS struct {
	disk.OS
	session atomic.Value
}

func (f *refusingFS) Rename(from, to string) error {
	if id, ok := f.session.Load().(host.ID); ok && strings.HasSuffix(from, id.String()) {
		return errors.New("refused")
	}
	return f.OS.Rename(from, to)
}

func TestAnyHostFinishesADeletionThatStoppedHalfWay(t *testing.T) {
	files := &refusingFS{}
	inWorld(t, func(w *world) {
		parent := w.start()
		w.submit(parent, say("look into it"))
		call := event.Call{Tool: "research", Child: "researcher", Args: `{"prompt":"why"}`, Gate: event.Exempt}
		offer(w, w.puppet.replies, host.Reply{Calls: []event.Call{call}})
		child := w.find(host.Query{Parent: parent.ID()}).Sessions[0].Session

		w = w.killed(unpooled)
		_ = refused[*host.ChildNeededError](w, w.Delete(w.Context(), child))
		files.session.Store(child)
		if err := w.Delete(w.Context(), parent.ID()); err == nil {
			t.Fatal("the child's folder was moved")
		}
		_ = refused[*host.NotFoundError](w, errorOf(w.Resume(w.Context(), parent.ID(), host.OpenOptions{})))

		files.session.Store(host.ID{})
		next := w.beside(inPool("other"))
		next.wantFound(host.Query{})
		if left := must(filepath.Glob(filepath.Join(w.dir, "*", "*-*-*-*-*"))); len(left) > 0 || len(next.puppet.steps) > 0 {
			t.Errorf("%v are left, and %d model calls were made", left, len(next.puppet.steps))
		}
	}, func(s *setup) { s.disk.FS = files })
}

// hookedStore tells a test of each session that is made, and lets it fail a read.
type hookedStore struct {
	eventlog.Store
	created    func(host.ID)
	beforeRead func(host.ID) error
}

func (s hookedStore) Create(ctx context.Context, id host.ID, commits eventlog.Commits) (eventlog.Log, error) {
	log, err := s.Store.Create(ctx, id, commits)
	s.created(id)
	return log, err
}

func (s hookedStore) Read(ctx context.Context, id host.ID) (eventlog.Reader, error) {
	if err := s.beforeRead(id); err != nil {
		return nil, err
	}
	return s.Store.Read(ctx, id)
}

func hooked(created func(host.ID), beforeRead func(host.ID) error) option {
	return func(s *setup) {
		s.wrap = func(store eventlog.Store) eventlog.Store { return hookedStore{store, created, beforeRead} }
	}
}

func TestAChildBornAfterItsParentsErasureGoesThoughItsHostDies(t *testing.T) {
	inWorld(t, func(w *world) {
		building, dead := make(chan struct{}), make(chan struct{})
		defer close(dead)
		slow := func(ctx context.Context, b host.Binding) (host.Runner, error) {
			if len(b.Roles) > 0 {
				<-building
			}
			return w.puppet.New(ctx, b)
		}
		parent, plain := w.create(), w
		diesAtBirth := func(host.ID) { <-dead }
		w = w.restarted(hooked(diesAtBirth, func(host.ID) error { return nil }), func(s *setup) { s.NewRunner = slow })
		w.puppet = plain.puppet
		w.delegate(w.resume(parent))

		// An eraser that cannot reach the parent's host does no more than this.
		store := must(disk.New(w.dir, disk.Options{}))
		w.ok(errors.Join(store.Fence(w.Context(), parent), store.Purge(w.Context(), parent)))
		close(building)
		if left := plain.killed(noRunner).list().Sessions; len(left) != 1 {
			w.Fatalf("the dead host has left %d sessions", len(left))
		}
		plain.killed().wantFound(host.Query{})
	})
}

func TestEraseLabelledTakesAChildWhoseParentWasUnreadableForAMoment(t *testing.T) {
	inWorld(t, func(w *world) {
		customer := host.Labels{"customer": "1042"}
		parent := w.startLabelled(customer, host.ID{})
		w.delegate(parent)
		w.reply("", "write")
		var hasFailed atomic.Bool
		w = w.restarted(noRunner, hooked(nil, func(id host.ID) error {
			if id == parent.ID() && !hasFailed.Swap(true) {
				return &eventlog.StorageError{Op: "read", Err: syscall.EIO}
			}
			return nil
		}))
		if erased, err := w.EraseLabelled(w.Context(), customer); err != nil || len(erased) != 2 {
			t.Errorf("erased %v: %v", erased, err)
		}
	})
}

func TestAnErasureDoesNotMissAChildThatHasNoRowAndIsUnreadableForAMoment(t *testing.T) {
	inWorld(t, func(w *world) {
		parent := w.startLabelled(nil, host.ID{})
		child := w.startLabelled(nil, parent.ID())
		var unreadable atomic.Bool
		w = w.restarted(noRunner, hooked(nil, func(id host.ID) error {
			if id == child.ID() && unreadable.Load() {
				return &eventlog.StorageError{Op: "read", Err: syscall.EIO}
			}
			return nil
		}))
		w.ok(os.RemoveAll(must(filepath.Glob(filepath.Join(w.dir, "*", "rows")))[0]))
		unreadable.Store(true)
		_ = refused[*host.StorageError](w, w.Erase(w.Context(), parent.ID()))
		unreadable.Store(false)
		w.ok(w.Erase(w.Context(), parent.ID()))
		w.wantFound(host.Query{})
	})
}
