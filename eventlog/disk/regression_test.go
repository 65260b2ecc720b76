package disk_test

import (
	"encoding/binary"
	"errors"
	"fmt"
	"iter"
	"math"
	"os"
	"path/filepath"
	"testing"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/disk"
	"github.com/refold/refold/eventlog/event"
)

// regressStore returns a store with one session, which has a segment for each commit.
func regressStore(t *testing.T, session event.ID, commits []eventlog.Commit, opts disk.Options) *disk.Store {
	t.Helper()
	dir := t.TempDir()
	wal := filepath.Join(dir, "sessions", session.String(), "wal")
	store, err := disk.New(dir, opts)
	err = errors.Join(err, os.MkdirAll(wal, 0o700))
	for i, commit := range commits {
		frame := eventlog.NewFramer(session).Append(nil, uint64(i+1), commit)
		entry := append(binary.AppendUvarint(nil, uint64(len(frame))), frame...)
		err = errors.Join(err, os.WriteFile(filepath.Join(wal, fmt.Sprintf("%020d", i+1)), entry, 0o600))
	}
	if err != nil {
		t.Fatal(err)
	}
	return store
}

// Segments from two histories of a session, as a partial restore leaves them, each pass their checksums.
func TestAWholeReadFindsPositionsThatDoNotJoinAcrossSegments(t *testing.T) {
	for name, commits := range map[string][]eventlog.Commit{
		"the head is below the floor": {{First: 9, Count: 2}, {First: 3, Count: 2}},
		"a segment starts over":       {{First: 1, Count: 2}, {First: 1, Count: 2}},
		"a segment goes back":         {{First: 5, Count: 2}, {First: 1, Count: 2}, {First: 7, Count: 2}},
		"the end record is ahead":     {{First: 1, Count: 2}, {First: 9, Payload: []byte("closed")}},
		"the end record is behind":    {{First: 1, Count: 2}, {First: 1, Payload: []byte("closed")}},
		"positions overflow":          {{First: math.MaxUint64, Count: 2}},
	} {
		t.Run(name, func(t *testing.T) {
			session := event.ID{1}
			log, err := regressStore(t, session, commits, disk.Options{}).Read(t.Context(), session)
			var floor event.Seq
			if err == nil {
				floor, err = log.Floor(t.Context())
			}
			if err == nil {
				for _, failure := range log.Forward(t.Context(), floor) {
					err = failure
				}
			}
			if _, corrupt := errors.AsType[*eventlog.CorruptError](err); !corrupt {
				t.Fatalf("got %v, want a CorruptError", err)
			}
		})
	}
}

// regressInterloper lets something happen just before its first sync.
type regressInterloper struct {
	disk.OS
	before func()
}

func (fs *regressInterloper) Sync(path string) error {
	if before := fs.before; before != nil {
		fs.before = nil
		before()
	}
	return fs.OS.Sync(path)
}

func TestReadOutlastsAPruneOfTheSegmentThatItMeantToSync(t *testing.T) {
	ctx, session, fs := t.Context(), event.ID{1}, &regressInterloper{}
	store := regressStore(t, session, []eventlog.Commit{{First: 1, Count: 1}}, disk.Options{FS: fs, SegmentSize: 1})
	writer, err := store.Open(ctx, session)
	if err != nil {
		t.Fatal(err)
	}
	defer writer.Close()
	fs.before = func() {
		if err := errors.Join(writer.Append(ctx, eventlog.Commit{First: 2, Count: 1}), writer.Prune(ctx, 2)); err != nil {
			t.Fatal(err)
		}
	}
	if log, err := store.Read(ctx, session); err != nil || log.Head() != 2 {
		t.Fatalf("got %v, want the log as the prune left it", err)
	}
}

// A prune that is cut short can leave an end record first, which names the same position as the commit after it.
func TestBothDirectionsReadPastAnEndRecordAtTheFloor(t *testing.T) {
	ctx, session := t.Context(), event.ID{1}
	store := regressStore(t, session, []eventlog.Commit{{First: 9, Payload: []byte("closed")}, {First: 9, Count: 1}}, disk.Options{})
	log, err := store.Read(ctx, session)
	if err != nil {
		t.Fatal(err)
	}
	for direction, commits := range map[string]eventlog.Commits{"forward": log.Forward(ctx, 9), "backward": log.Backward(ctx, 9)} {
		next, stop := iter.Pull2(commits)
		if commit, err, _ := next(); err != nil || commit.First != 9 {
			t.Errorf("%s: got position %d, %v; want 9", direction, commit.First, err)
		}
		stop()
	}
}
