package disk_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/refold/refold/bench/sim/budget"
	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/disk"
	"github.com/refold/refold/eventlog/event"
)

var fuzzSession = event.ID{0xf0}

// fuzzSegment returns entries from index on, each a commit of two events.
func fuzzSegment(index uint64, payloads ...string) (segment []byte) {
	for _, payload := range payloads {
		commit := eventlog.Commit{First: event.Seq(2*index - 1), Count: 2, Payload: []byte(payload)}
		frame := eventlog.NewFramer(fuzzSession).Append(nil, index, commit)
		segment = append(binary.AppendUvarint(segment, uint64(len(frame))), frame...)
		index++
	}
	return segment
}

// fuzzMarkedSegment returns entries from index 3 on: the marker of a journal that is missing, and two commits.
func fuzzMarkedSegment() (segment []byte) {
	for i, commit := range []eventlog.Commit{
		{First: 5, Payload: append([]byte("joined"), make([]byte, 48)...)}, {First: 5, Count: 2}, {First: 7, Count: 2},
	} {
		frame := eventlog.NewFramer(fuzzSession).Append(nil, uint64(3+i), commit)
		segment = append(binary.AppendUvarint(segment, uint64(len(frame))), frame...)
	}
	return segment
}

// fuzzReseal gives each entry a valid checksum, which lets mutations reach the checks behind it.
func fuzzReseal(segment []byte) []byte {
	segment = bytes.Clone(segment)
	for rest := segment; ; {
		size, n := binary.Uvarint(rest)
		if n <= 0 || size < 6 || size > uint64(len(rest)-n) {
			return segment
		}
		frame := rest[n:][:size]
		binary.BigEndian.PutUint32(frame[2:], eventlog.NewFramer(fuzzSession).Sum(frame[1:2], frame[6:]))
		rest = rest[n+int(size):]
	}
}

// fuzzRead describes commits up to their first error.
func fuzzRead(commits eventlog.Commits) (read []string, _ error) {
	for c, err := range commits {
		if err != nil {
			return read, err
		}
		read = append(read, fmt.Sprintf("%d+%d %q", c.First, c.Count, c.Payload))
	}
	return read, nil
}

// fuzzReadAll reads a log from its floor.
func fuzzReadAll(t *testing.T, log eventlog.Reader) ([]string, error) {
	t.Helper()
	floor, err := log.Floor(t.Context())
	if err != nil {
		return nil, err
	}
	return fuzzRead(log.Forward(t.Context(), floor))
}

// fuzzRefused reports whether there is an error, which must be one that names the damage.
func fuzzRefused(t *testing.T, err error) bool {
	t.Helper()
	_, corrupt := errors.AsType[*eventlog.CorruptError](err)
	_, newer := errors.AsType[*eventlog.FormatError](err)
	if err != nil && !corrupt && !newer {
		t.Fatalf("got %v, want a CorruptError or a FormatError", err)
	}
	return err != nil
}

// FuzzSegments makes any bytes the segments of a log. The store either refuses
// them as damaged, or reads them the same way in both directions and appends to them with no loss.
func FuzzSegments(f *testing.F) {
	older, newer := fuzzSegment(1, "a", "b"), fuzzSegment(3, "c", "d")
	f.Add(older, newer, uint8(3), false)
	f.Add(older, newer, uint8(3), true)
	f.Add(older, newer[:len(newer)-1], uint8(3), false)
	f.Add(older, make([]byte, 64), uint8(3), false)
	f.Add(older[:len(older)-1], []byte{}, uint8(3), true)
	f.Add([]byte{}, fuzzSegment(1, "a", "b", "c"), uint8(1), true)
	f.Add(older, fuzzMarkedSegment(), uint8(3), true)

	f.Fuzz(func(t *testing.T, older, newer []byte, newerIndex uint8, reseal bool) {
		if reseal {
			older, newer = fuzzReseal(older), fuzzReseal(newer)
		}
		dir := t.TempDir()
		wal := filepath.Join(dir, "sessions", fuzzSession.String(), "wal")
		store, err := disk.New(dir, disk.Options{SegmentSize: 160})
		if err = errors.Join(err, os.MkdirAll(wal, 0o700),
			os.WriteFile(filepath.Join(wal, fmt.Sprintf("%020d", 1)), older, 0o600),
			os.WriteFile(filepath.Join(wal, fmt.Sprintf("%020d", newerIndex)), newer, 0o600),
		); err != nil {
			t.Fatal(err)
		}
		budget.Check(t, len(older)+len(newer), func() {
			_, err := fuzzRead(store.Salvage(t.Context(), fuzzSession, func(eventlog.Origin) {}))
			fuzzRefused(t, err)
			fuzzReadAndAppend(t, store)
		})
	})
}

func fuzzReadAndAppend(t *testing.T, store *disk.Store) {
	t.Helper()
	log, err := store.Open(t.Context(), fuzzSession)
	if fuzzRefused(t, err) {
		return
	}
	defer log.Close()
	backward, backwardErr := fuzzRead(log.Backward(t.Context(), log.Head()))
	want, err := fuzzReadAll(t, log)
	if fuzzRefused(t, err) {
		return
	}
	if slices.Reverse(backward); !slices.Equal(backward, want) {
		t.Fatalf("read %q forward, but %q, %v backward", want, backward, backwardErr)
	}

	next := eventlog.Commit{First: log.Head() + 1, Count: 1, Payload: []byte("next")}
	if err := log.Append(t.Context(), next); err != nil {
		t.Fatalf("a log that reads cleanly takes no append: %v", err)
	}
	reader, err := store.Read(t.Context(), fuzzSession)
	if err != nil {
		t.Fatalf("an append made the log unreadable: %v", err)
	}
	want = append(want, fmt.Sprintf(`%d+1 "next"`, next.First))
	if got, err := fuzzReadAll(t, reader); err != nil || !slices.Equal(got, want) {
		t.Fatalf("after an append the log is %q, %v; want %q", got, err, want)
	}
}
