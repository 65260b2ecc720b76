package journal

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"slices"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/event"
)

// Index says where the records of each stay are in a journal.
type Index struct{ stays map[Stay][]location }

// location is where a sealed frame is in the journal, and where it belongs in its segment.
type location struct {
	inJournal, inSegment int64
	size                 int
}

// Record is a frame, and the offset in its segment of the entry that holds it.
type Record struct {
	Offset int64
	Frame  []byte
}

// ReadIndex finds every intact batch in a file of the given size. It passes over all else, since a journal always has
// zeros and half-overwritten batches. A batch of a later format is an [*eventlog.FormatError].
func ReadIndex(file io.ReaderAt, size int64) (*Index, error) {
	index := &Index{stays: map[Stay][]location{}}
	// Batches are looked for in the first half of the window, so each is inside it whole.
	window := make([]byte, min(size, 2*maxBatchSize))
	for base := int64(0); ; {
		n, err := file.ReadAt(window, base)
		if err != nil && !errors.Is(err, io.EOF) {
			return nil, err
		}
		if n == 0 {
			return index, nil
		}
		at := 0
		for at < min(n, maxBatchSize) {
			batch := intactBatch(window[at:n])
			if err := index.add(batch, base+int64(at)); err != nil {
				return nil, err
			}
			at += int(max(BlockSize, paddedSize(len(batch))))
		}
		base += int64(at)
	}
}

// intactBatch returns the batch at the start of data, or nil.
func intactBatch(data []byte) []byte {
	if len(data) < batchHeaderSize || string(data[:4]) != batchMagic {
		return nil
	}
	size := int64(binary.BigEndian.Uint32(data[8:]))
	if size < batchHeaderSize || size > int64(min(len(data), maxBatchSize)) {
		return nil
	}
	if binary.BigEndian.Uint32(data[4:]) != crc32.Checksum(data[8:size], castagnoli) {
		return nil
	}
	return data[:size]
}

func (x *Index) add(batch []byte, start int64) error {
	if batch == nil {
		return nil
	}
	if version := batch[batchHeaderSize-1]; version != formatVersion {
		return &eventlog.FormatError{Version: int(version)}
	}
	for at := batchHeaderSize; at+recordHeaderSize <= len(batch); {
		header := batch[at : at+recordHeaderSize]
		at += recordHeaderSize
		size := int64(binary.BigEndian.Uint32(header[32:]))
		if size > int64(len(batch)-at) {
			break
		}
		stay := Stay{event.ID(header), binary.BigEndian.Uint64(header[16:])}
		x.stays[stay] = append(x.stays[stay], location{start + int64(at), int64(binary.BigEndian.Uint64(header[24:])), int(size)})
		at += int(size)
	}
	return nil
}

// Sessions returns, in order, every session that may not have left the journal, and some that have.
func (x *Index) Sessions() []event.ID {
	var sessions []event.ID
	for stay := range x.stays {
		sessions = append(sessions, stay.Session)
	}
	slices.SortFunc(sessions, func(a, b event.ID) int { return bytes.Compare(a[:], b[:]) })
	return slices.Compact(sessions)
}

// Records returns the frames that were sealed under a ticket, in the order of their segment.
// Those of an earlier session with the same id, and those overwritten since the index was read, fail to open and are left out.
func (x *Index) Records(file io.ReaderAt, ticket Ticket) ([]Record, error) {
	sealer := newSealer(ticket.Key)
	var records []Record
	for _, at := range x.stays[ticket.Stay] {
		sealed := make([]byte, at.size)
		if _, err := file.ReadAt(sealed, at.inJournal); err != nil && !errors.Is(err, io.EOF) {
			return nil, err
		}
		if frame, err := sealer.aead.Open(sealed[:0], sealer.nonceFor(at.inSegment), sealed, nil); err == nil {
			records = append(records, Record{at.inSegment, frame})
		}
	}
	slices.SortFunc(records, func(a, b Record) int { return cmp.Compare(a.Offset, b.Offset) })
	return records, nil
}
