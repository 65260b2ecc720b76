package journal

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/refold/refold/bench/sim/budget"
	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/event"
)

// memoryFile is a journal in memory, whose writes can be held back or made to fail.
type memoryFile struct {
	data     []byte
	gate     chan error // if set, each write waits here for its result
	releases []bool
}

func (f *memoryFile) WriteSynced(offset int64, data []byte) error {
	if offset%BlockSize != 0 || len(data)%BlockSize != 0 {
		return fmt.Errorf("a write of %d bytes at %d is not of whole blocks", len(data), offset)
	}
	if f.gate != nil {
		if err := <-f.gate; err != nil {
			return err
		}
	}
	n := copy(f.data[offset:], data)
	f.data = append(f.data, data[n:]...)
	return nil
}

func (f *memoryFile) Release(needed bool) { f.releases = append(f.releases, needed) }

func (f *memoryFile) records(tb testing.TB, ticket Ticket) []Record {
	tb.Helper()
	index, err := ReadIndex(bytes.NewReader(f.data), int64(len(f.data)))
	ok(tb, err)
	records, err := index.Records(bytes.NewReader(f.data), ticket)
	ok(tb, err)
	return records
}

func ok(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func newJournal(tb testing.TB, size int64) (*Writer, *memoryFile) {
	tb.Helper()
	file := &memoryFile{}
	w, err := NewWriter(file, size)
	ok(tb, err)
	return w, file
}

func ticketOf(session byte) Ticket {
	return Ticket{Stay{event.ID{session}, 3}, [32]byte{session}}
}

func join(tb testing.TB, w *Writer, session byte) *Member {
	tb.Helper()
	m, err := w.Join(ticketOf(session), func() {})
	ok(tb, err)
	return m
}

// commitBehindOne starts a commit of each member while the first one's write is held back.
func commitBehindOne(file *memoryFile, members []*Member) (wait func() []error) {
	file.gate = make(chan error)
	errs := make([]error, len(members))
	var wg sync.WaitGroup
	for i, m := range members {
		wg.Go(func() { errs[i] = m.Commit(100, []byte{byte(i)}, false) })
		synctest.Wait()
	}
	return func() []error {
		wg.Wait()
		return errs
	}
}

func TestWaitingCommitsShareOneWriteAndItsFailure(t *testing.T) {
	for _, result := range []error{nil, errors.New("the disk broke")} {
		synctest.Test(t, func(t *testing.T) {
			w, file := newJournal(t, MinSize)
			members := []*Member{join(t, w, 0), join(t, w, 1), join(t, w, 2), join(t, w, 3)}
			wait := commitBehindOne(file, members)
			file.gate <- nil
			file.gate <- result
			if got := wait(); !slices.Equal(got, []error{nil, result, result, result}) {
				t.Fatalf("the commits gave %v", got)
			}
			if result != nil && !errors.Is(members[0].Commit(200, nil, false), ErrRetired) {
				t.Error("a journal took a record after a failed write")
			}
			if got := file.records(t, ticketOf(2)); result == nil && (len(got) != 1 || got[0].Offset != 100 || got[0].Frame[0] != 2) {
				t.Errorf("read back %v", got)
			}
		})
	}
}

func TestARecordThatIsNeededIsNeverOverwritten(t *testing.T) {
	w, file := newJournal(t, MinSize)
	idle, busy := join(t, w, 1), join(t, w, 2)
	ok(t, idle.Commit(100, []byte("needed"), false))
	var err error
	for offset := int64(1); err == nil && offset < 100; offset++ {
		err = busy.Commit(offset, []byte("filler"), true)
	}
	if !errors.Is(err, ErrNoRoom) || len(file.records(t, ticketOf(1))) != 1 {
		t.Fatalf("filling the journal gave %v, and left %v", err, file.records(t, ticketOf(1)))
	}
	idle.Leave()
	for offset := range int64(100) {
		ok(t, busy.Commit(100+offset, []byte("filler"), busy.ShouldSync()))
	}
	if len(file.data) != MinSize {
		t.Errorf("the file grew to %d bytes", len(file.data))
	}
}

func TestTheFileIsReleasedOnceAndKeptOnlyIfALogNeedsIt(t *testing.T) {
	for needed, leave := range map[bool]func(*Member){false: (*Member).Leave, true: (*Member).Abandon} {
		w, file := newJournal(t, MinSize)
		first, second := join(t, w, 1), join(t, w, 2)
		leave(first)
		w.Retire()
		if len(file.releases) > 0 {
			t.Fatal("a journal with a member was released")
		}
		second.Leave()
		w.Retire()
		if !slices.Equal(file.releases, []bool{needed}) {
			t.Errorf("the releases were %v, want one with %t", file.releases, needed)
		}
	}
}

func TestRecordsOpenOnlyWithTheirOwnKey(t *testing.T) {
	w, file := newJournal(t, MinSize)
	ok(t, join(t, w, 1).Commit(100, []byte("a secret"), false))
	reused := ticketOf(1)
	reused.Key[0]++
	if bytes.Contains(file.data, []byte("a secret")) || len(file.records(t, reused)) > 0 {
		t.Error("a record can be read without its key")
	}
}

func TestLargeBatchesAreFoundAllThroughALargeJournal(t *testing.T) {
	w, file := newJournal(t, 16<<20)
	m := join(t, w, 1)
	const count = 40
	for n := range int64(count) {
		ok(t, m.Commit(1+n, bytes.Repeat([]byte{byte(n)}, maxFrameSize-int(n)*1000), false))
	}
	if got := file.records(t, ticketOf(1)); len(got) != count {
		t.Errorf("found %d of %d records", len(got), count)
	}
}

// reseal gives each block that starts a batch a valid checksum.
func reseal(data []byte) {
	for at := 0; at+batchHeaderSize <= len(data); at += BlockSize {
		if size := int(binary.BigEndian.Uint32(data[at+8:])); size >= batchHeaderSize && size <= len(data)-at {
			binary.BigEndian.PutUint32(data[at+4:], crc32.Checksum(data[at+8:at+size], castagnoli))
		}
	}
}

func TestABatchOfALaterFormatIsRefusedByName(t *testing.T) {
	w, file := newJournal(t, MinSize)
	join(t, w, 1)
	file.data[batchHeaderSize-1]++
	reseal(file.data)
	_, err := ReadIndex(bytes.NewReader(file.data), MinSize)
	if _, newer := errors.AsType[*eventlog.FormatError](err); !newer {
		t.Errorf("got %v, want a FormatError", err)
	}
}

// FuzzReader makes any bytes the first blocks of a journal that has one good batch after
// them. The reader must yield no frame that was not committed, and must find that batch.
func FuzzReader(f *testing.F) {
	w, file := newJournal(f, MinSize)
	m := join(f, w, 1)
	committed := map[int64]string{100: "first", 200: "second"}
	for _, offset := range []int64{100, 200} {
		ok(f, m.Commit(offset, []byte(committed[offset]), false))
	}
	presence, first, second := file.data[:BlockSize], file.data[BlockSize:2*BlockSize], file.data[2*BlockSize:3*BlockSize]
	f.Add(presence[:64], first[:96], false)
	f.Add(first[:96], first[:96], true)
	f.Add(first[:40], []byte{}, true)

	f.Fuzz(func(t *testing.T, one, two []byte, fixChecksums bool) {
		data := make([]byte, 2*BlockSize, 3*BlockSize)
		copy(data, one)
		copy(data[BlockSize:], two)
		if fixChecksums {
			reseal(data)
		}
		data = append(data, second...)
		budget.Check(t, len(data), func() {
			index, err := ReadIndex(bytes.NewReader(data), int64(len(data)))
			if _, newer := errors.AsType[*eventlog.FormatError](err); newer {
				return
			}
			ok(t, err)
			records, err := index.Records(bytes.NewReader(data), ticketOf(1))
			ok(t, err)
			for _, record := range records {
				if committed[record.Offset] != string(record.Frame) {
					t.Fatalf("read %q at %d, which was never committed", record.Frame, record.Offset)
				}
			}
			if len(records) == 0 || records[len(records)-1].Offset != 200 || !slices.Contains(index.Sessions(), event.ID{1}) {
				t.Fatalf("the intact batch was not found among %v", records)
			}
		})
	})
}
