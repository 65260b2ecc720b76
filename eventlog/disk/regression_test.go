package disk_test

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"testing"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/disk"
	"github.com/refold/refold/eventlog/event"
)

// regressStore returns a store with one session, which has a segment for each commit.
func regressStore(t *testing.T, session event.ID, commits []eventlog.Commit) *disk.Store {
	t.Helper()
	dir := t.TempDir()
	wal := filepath.Join(dir, "sessions", session.String(), "wal")
	store, err := disk.New(dir, disk.Options{})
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
			log, err := regressStore(t, session, commits).Read(t.Context(), session)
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
