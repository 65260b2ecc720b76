package catalog

import (
	"bufio"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"math"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/event"
)

// A row is big-endian, and its checksum covers all that follows it:
//
//	0    1        5        6      7       8         24       40     56        64        72      80     88
//	+----+--------+--------+------+-------+---------+--------+------+---------+---------+-------+------+----------+
//	| C2 | CRC32C | labels | kind | flags | session | parent | pool | updated | waiting | until | tail | labels … |
//	+----+--------+--------+------+-------+---------+--------+------+---------+---------+-------+------+----------+
//
// A closed row has the number of its tail segment in place of until.
const (
	rowMagic     = 0xC2
	rowFixedSize = 88
	digestSize   = len(eventlog.Digest{})
	maxRowLabels = math.MaxUint8
	maxRowSize   = rowFixedSize + maxRowLabels*digestSize

	unfinishedFlag = 1 << 0
	runnableFlag   = 1 << 1
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// rowKind says how far a row can be trusted.
type rowKind uint8

const (
	// erasedRow has been overwritten, and only keeps its place in the file.
	erasedRow rowKind = iota
	// unknownRow promises nothing: the log must be read. Its listing is the last one known.
	unknownRow
	// openRow is of a log that has a writer, or whose writer died. The session was last
	// updated between the row's Updated and until, and has no flag that the row lacks.
	openRow
	// closedRow is exact for as long as the log's tail is the same.
	closedRow
)

// row is what the catalog says of one session. A later row of that session replaces it.
type row struct {
	eventlog.Listing
	kind  rowKind
	until event.Time // of an open row
	tail  tail       // of a closed row
}

func (r *row) size() int { return rowFixedSize + len(r.Labels)*digestSize }

// appendTo appends the row's encoding to dst.
func (r row) appendTo(dst []byte) []byte {
	if len(r.Labels) > maxRowLabels {
		r.kind = unknownRow
		r.Labels = nil
	}
	var flags byte
	if r.Unfinished {
		flags |= unfinishedFlag
	}
	if r.Runnable {
		flags |= runnableFlag
	}
	untilOrSegment := uint64(r.until)
	if r.kind == closedRow {
		untilOrSegment = r.tail.segment
	}
	start := len(dst)
	dst = append(dst, rowMagic, 0, 0, 0, 0, byte(len(r.Labels)), byte(r.kind), flags)
	dst = append(dst, r.Session[:]...)
	dst = append(dst, r.Parent[:]...)
	dst = append(dst, r.Pool[:]...)
	for _, number := range [...]uint64{uint64(r.Updated), uint64(r.Waiting), untilOrSegment, uint64(r.tail.stamp)} {
		dst = binary.BigEndian.AppendUint64(dst, number)
	}
	for _, label := range r.Labels {
		dst = append(dst, label[:]...)
	}
	binary.BigEndian.PutUint32(dst[start+1:], crc32.Checksum(dst[start+5:], castagnoli))
	return dst
}

// erasedRowOfSize returns a row that says nothing, to overwrite another of that size.
func erasedRowOfSize(size int) []byte {
	labels := make([]eventlog.Digest, (size-rowFixedSize)/digestSize)
	return row{Listing: eventlog.Listing{Labels: labels}}.appendTo(nil)
}

// decodeRow reads a row whose checksum is right. The result shares no memory with data.
func decodeRow(data []byte) row {
	r := row{kind: rowKind(data[6]), Listing: eventlog.Listing{
		Unfinished: data[7]&unfinishedFlag != 0,
		Runnable:   data[7]&runnableFlag != 0,
		Session:    event.ID(data[8:]),
		Parent:     event.ID(data[24:]),
		Pool:       eventlog.Digest(data[40:]),
		Updated:    event.Time(binary.BigEndian.Uint64(data[56:])),
		Waiting:    event.Time(binary.BigEndian.Uint64(data[64:])),
	}}
	switch r.kind {
	case erasedRow, unknownRow:
	case openRow:
		r.until = event.Time(binary.BigEndian.Uint64(data[72:]))
	case closedRow:
		r.tail = tail{segment: binary.BigEndian.Uint64(data[72:]), stamp: stamp(binary.BigEndian.Uint64(data[80:]))}
	default:
		r.kind = unknownRow
	}
	for labels := data[rowFixedSize:]; len(labels) > 0; labels = labels[digestSize:] {
		r.Labels = append(r.Labels, eventlog.Digest(labels))
	}
	return r
}

// scanRows calls visit with each intact row between two offsets of a file, and with its offset.
// It returns where the next scan must begin, and whether it passed over damage. Unreadable
// bytes at the very end are left for the next scan, since they may be a row that is being written.
func scanRows(source io.ReaderAt, from, to int64, visit func(r row, offset int64)) (next int64, damaged bool, err error) {
	if from >= to {
		return from, false, nil
	}
	reader := bufio.NewReaderSize(io.NewSectionReader(source, from, to-from), 32<<10)
	next = from
	for offset := from; ; {
		data, err := reader.Peek(rowFixedSize)
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return next, damaged, err
		}
		size := rowFixedSize + int(data[5])*digestSize
		if data[0] == rowMagic {
			data, err = reader.Peek(size)
		}
		if err != nil && !errors.Is(err, io.EOF) {
			return next, damaged, err
		}
		if len(data) == size && data[0] == rowMagic && binary.BigEndian.Uint32(data[1:]) == crc32.Checksum(data[5:], castagnoli) {
			visit(decodeRow(data), offset)
			damaged = damaged || offset > next
			next = offset + int64(size)
		} else {
			size = 1
		}
		_, _ = reader.Discard(size)
		offset += int64(size)
	}
	if to-next > int64(maxRowSize) {
		return to - int64(maxRowSize), true, nil
	}
	return next, damaged, nil
}
