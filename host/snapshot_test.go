package host_test

import (
	"strings"
	"testing"
	"time"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/disk"
	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
)

func TestABusySessionSpacesOutItsSnapshotsOnlyDuringABurst(t *testing.T) {
	inWorld(t, func(w *world) {
		s := w.start()
		w.submit(s, say("keep working"))
		note := host.EventType[string]{Name: "note"}.With(strings.Repeat("x", 128<<10))
		// growBy adds to the log, and returns the position of its snapshot.
		growBy := func(mebibytes int) event.Seq {
			for range 8 * mebibytes {
				w.submit(s, note)
			}
			log := must(must(disk.New(w.dir, disk.Options{})).Read(w.Context(), s.ID()))
			cache, _ := log.Cache(w.Context(), eventlog.StateCache)
			return cache.At
		}

		first := growBy(1)
		if first == 0 {
			w.Fatal("the first mebibyte got no snapshot")
		}
		if at := growBy(4); at != first {
			w.Errorf("a snapshot at %d followed that at %d in the same second", at, first)
		}
		second := growBy(4)
		if second == first {
			w.Error("a burst of 8 MiB got no snapshot")
		}
		time.Sleep(time.Second)
		if at := growBy(1); at == second {
			w.Error("a mebibyte after a pause got no snapshot")
		}
	})
}
