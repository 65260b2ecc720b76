package ring_test

import (
	"testing"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/eventlog/logtest"
	"github.com/refold/refold/eventlog/ring"
)

func TestSuite(t *testing.T) {
	logtest.Run(t, func(*testing.T) eventlog.Store { return ring.New(8 << 20) })
}

const commitSize = 8 << 10

// room is a budget for n commits.
func room(n int64) int64 { return n*commitSize + commitSize/2 }

func create(t *testing.T, store *ring.Store, id byte) eventlog.Log {
	t.Helper()
	log, err := store.Create(t.Context(), event.ID{id}, func(yield func(eventlog.Commit, error) bool) {
		yield(eventlog.Commit{First: 1, Count: 1, Payload: make([]byte, commitSize)}, nil)
	})
	if err != nil {
		t.Fatal(err)
	}
	return log
}

func grow(t *testing.T, log eventlog.Log, commits int, release bool) {
	t.Helper()
	for range commits {
		if err := log.Append(t.Context(), eventlog.Commit{First: log.Head() + 1, Count: 1, Payload: make([]byte, commitSize)}); err != nil {
			t.Fatal(err)
		}
		if release {
			log.Abilities().Holder.Hold(log.Head()+1, 0)
		}
	}
}

func wantFloor(t *testing.T, log eventlog.Log, want event.Seq) {
	t.Helper()
	if floor, err := log.Floor(t.Context()); floor != want || err != nil {
		t.Errorf("the floor is %d (%v), want %d", floor, err, want)
	}
}

func TestABusySessionCannotEraseAQuietOne(t *testing.T) {
	store := ring.New(room(10))
	quiet, busy := create(t, store, 1), create(t, store, 2)
	grow(t, quiet, 3, true)
	grow(t, busy, 107, true)
	wantFloor(t, quiet, 1)
	wantFloor(t, busy, 103)
	if stats := store.Stats(); stats.Evicted != 102 || stats.Used > stats.Limit {
		t.Errorf("got %+v, want 102 evicted and no excess", stats)
	}
}

func TestANewSessionGetsItsShareFromTheLargest(t *testing.T) {
	store := ring.New(room(12))
	small, large := create(t, store, 1), create(t, store, 2)
	grow(t, small, 1, true)
	grow(t, large, 9, true)
	late := create(t, store, 3)
	grow(t, late, 3, true)
	wantFloor(t, small, 1)
	wantFloor(t, large, 5)
	wantFloor(t, late, 1)
}

func TestRoomWhenIdleCountsOnlyLiveState(t *testing.T) {
	store := ring.New(room(4))
	log := create(t, store, 1)
	log.Abilities().Holder.Hold(1, commitSize)
	grow(t, log, 6, false)
	if got := store.RoomWhenIdle(); store.Room() >= 0 || got != room(3) {
		t.Errorf("the room is %d, and %d when idle; want none, and %d", store.Room(), got, room(3))
	}
	if err := log.Close(); err != nil || store.RoomWhenIdle() != room(4) {
		t.Errorf("closing gave %v and left room for %d", err, store.RoomWhenIdle())
	}
}

func TestWhatIsHeldIsKeptAndUsesUpTheRoom(t *testing.T) {
	store := ring.New(room(4))
	log := create(t, store, 1)
	grow(t, log, 1, true)
	grow(t, log, 6, false)
	wantFloor(t, log, 3)
	if store.Room() >= 0 {
		t.Errorf("a store that holds more than its budget has room for %d bytes", store.Room())
	}
	log.Abilities().Holder.Hold(log.Head()+1, 2*commitSize)
	wantFloor(t, log, 7)
	if got, want := store.Room(), room(2); got != want {
		t.Errorf("the room is %d, want the budget less the live state, %d", got, want)
	}
	if err := log.Close(); err != nil || store.Stats().Used != 0 || store.Room() != room(4) {
		t.Errorf("closing gave %v and left %+v", err, store.Stats())
	}
}
