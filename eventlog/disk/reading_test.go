package disk_test

import (
	"bytes"
	"errors"
	"os"
	"strings"
	"testing"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/disk"
	"github.com/refold/refold/eventlog/event"
)

// createLarge makes a log of commits of 3 KiB, each filled with its own number.
func (b *bench) createLarge(commits int) eventlog.Log {
	log, err := b.store.Create(b.Context(), b.id, func(yield func(eventlog.Commit, error) bool) {
		for n := 1; n <= commits; n++ {
			yield(eventlog.Commit{First: event.Seq(n), Count: 1, Payload: bytes.Repeat([]byte{byte(n)}, 3<<10)}, nil)
		}
	})
	b.ok(err)
	b.Cleanup(func() { _ = log.Close() })
	return log
}

// readsFrom checks that commits yields count positions, from first on and step apart.
func (b *bench) readsFrom(commits eventlog.Commits, first, step, count int) {
	b.Helper()
	for commit, err := range commits {
		b.ok(err)
		if commit.First != event.Seq(first) || commit.Payload[0] != byte(first) {
			b.Fatalf("read position %d, want %d", commit.First, first)
		}
		first, count = first+step, count-1
		if count == 0 {
			return
		}
	}
	b.Fatalf("the read ended %d commits early", count)
}

func TestEveryPositionIsFoundAcrossSpansAndSegments(t *testing.T) {
	const commits = 120
	b := newBench(t, disk.Options{SegmentSize: 100 << 10})
	log := b.createLarge(commits)
	b.ok(log.PutCache(t.Context(), eventlog.SummaryCache, eventlog.Cache{At: commits - 2}))
	reader, err := b.store.Read(t.Context(), b.id)
	b.ok(err)
	for _, r := range []eventlog.Reader{log, reader} {
		for n := 1; n <= commits; n++ {
			b.readsFrom(r.Forward(t.Context(), event.Seq(n)), n, 1, commits-n+1)
			b.readsFrom(r.Backward(t.Context(), event.Seq(n)), n, -1, n)
		}
	}
}

// Whatever read the start of the segment would find it damaged.
func TestAReadNearTheHeadLeavesTheRestOfTheSegmentUnread(t *testing.T) {
	const commits = 200
	b := newBench(t, disk.Options{})
	log := b.createLarge(commits)
	b.ok(log.PutCache(t.Context(), eventlog.SummaryCache, eventlog.Cache{At: commits}))
	b.ok(disk.OS{}.WriteAt(b.segment(1), 0, make([]byte, 500<<10)))
	reader, err := b.store.Read(t.Context(), b.id)
	b.ok(err)
	for _, r := range []eventlog.Reader{log, reader} {
		b.readsFrom(r.Backward(t.Context(), commits), commits, -1, 5)
		b.readsFrom(r.Forward(t.Context(), commits-4), commits-4, 1, 5)
	}
}

func TestCachesThatAreNewerThanTheLogAreNamedAndDeletingThemHelps(t *testing.T) {
	b := newBench(t, disk.Options{})
	log := b.create(3)
	copied := b.files()[b.segment(1)]
	b.ok(log.Append(t.Context(), numbered(4)))
	b.ok(errors.Join(log.PutCache(t.Context(), eventlog.SummaryCache, eventlog.Cache{At: 4}), log.Close()))
	b.write(b.segment(1), []byte(copied))
	if message := refuses[*eventlog.CorruptError](b).Error(); !strings.Contains(message, b.path("*.cache")) {
		t.Errorf("the message does not name the caches: %s", message)
	}
	b.ok(os.Remove(b.path("summary.cache")))
	b.holds(3)
}

func TestSalvageBesideAPruneReportsTheNewFloorAndNoDamage(t *testing.T) {
	b := newBench(t, disk.Options{SegmentSize: 1})
	log := b.create(6)
	defer log.Close()
	var failure error
	for _, err := range b.store.Salvage(t.Context(), b.id, func(at eventlog.Origin) { t.Errorf("damage at %v", at) }) {
		b.ok(log.Prune(t.Context(), 5))
		failure = err
	}
	if floor := want[*eventlog.TruncatedError](b, failure).Floor; floor != 5 {
		t.Errorf("the floor is %d, want 5", floor)
	}
}

func TestSalvageTakesALiveWritersUnfinishedEntryForNoDamage(t *testing.T) {
	b := newBench(t, disk.Options{})
	log := b.create(3)
	defer log.Close()
	b.write(b.segment(1), append([]byte(b.files()[b.segment(1)]), 0x70, eventlog.FrameMagic))
	for _, err := range b.store.Salvage(t.Context(), b.id, func(at eventlog.Origin) { t.Errorf("damage at %v", at) }) {
		b.ok(err)
	}
}
