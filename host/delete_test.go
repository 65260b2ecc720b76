package host_test

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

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
