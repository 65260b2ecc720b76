package catalog

import (
	"bufio"
	"bytes"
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
//
// The labels are followed by the name, if there is one, and then by the extension. Both
// are counted among the labels, so Refold 0.2.0 can share the file, and keeps them when it compacts.
//
//	0         5       6       8     16
//	+---------+-------+-------+-----+
//	| C3 RFX1 | flags | marks | due |
//	+---------+-------+-------+-----+
const (
	rowMagic     = 0xC2
	rowFixedSize = 88
	digestSize   = len(eventlog.Digest{})
	maxRowLabels = math.MaxUint8 - 2
	maxRowSize   = rowFixedSize + math.MaxUint8*digestSize
	usualRowSize = int64(rowFixedSize + digestSize)

	unfinishedFlag = 1 << 0
	runnableFlag   = 1 << 1 // the session was due when it was last updated; Refold 0.2.0 finds its work by this

	extensionMagic = "\xC3RFX1"
	namedFlag      = 1 << 0
	restingFlag    = 1 << 1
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
	// updated between the row's Updated and until, has no flag or mark that the row lacks, and is due no earlier.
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

	resting  bool // the writer of this open row will append another before any commit
	outdated bool // it has no extension, so only the log can tell the session's name, marks and due time
}

// isExact reports whether the row's listing is the session's.
func (r *row) isExact() bool { return r.kind == closedRow && !r.outdated }

func (r *row) size() int {
	digests := len(r.Labels)
	if r.Name != (eventlog.Digest{}) {
		digests++
	}
	if !r.outdated {
		digests++
	}
	return rowFixedSize + digests*digestSize
}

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
	if r.Due != 0 && r.Due <= r.Updated {
		flags |= runnableFlag
	}
	untilOrSegment := uint64(r.until)
	if r.kind == closedRow {
		untilOrSegment = r.tail.segment
	}
	start := len(dst)
	dst = append(dst, rowMagic, 0, 0, 0, 0, byte((r.size()-rowFixedSize)/digestSize), byte(r.kind), flags)
	dst = append(dst, r.Session[:]...)
	dst = append(dst, r.Parent[:]...)
	dst = append(dst, r.Pool[:]...)
	for _, number := range [...]uint64{uint64(r.Updated), uint64(r.Waiting), untilOrSegment, uint64(r.tail.stamp)} {
		dst = binary.BigEndian.AppendUint64(dst, number)
	}
	for _, label := range r.Labels {
		dst = append(dst, label[:]...)
	}
	if !r.outdated {
		dst = r.appendExtension(dst)
	}
	binary.BigEndian.PutUint32(dst[start+1:], crc32.Checksum(dst[start+5:], castagnoli))
	return dst
}

func (r *row) appendExtension(dst []byte) []byte {
	var flags byte
	if r.resting {
		flags |= restingFlag
	}
	if r.Name != (eventlog.Digest{}) {
		flags |= namedFlag
		dst = append(dst, r.Name[:]...)
	}
	dst = append(append(dst, extensionMagic...), flags)
	dst = binary.BigEndian.AppendUint16(dst, uint16(r.Marks))
	return binary.BigEndian.AppendUint64(dst, uint64(r.Due))
}

// decodeExtension reads the end of a row's digests, and returns those that are labels.
func (r *row) decodeExtension(digests []byte) (labels []byte) {
	at := max(0, len(digests)-digestSize)
	labels, extension := digests[:at], digests[at:]
	if !bytes.HasPrefix(extension, []byte(extensionMagic)) {
		r.outdated = true
		return digests
	}
	flags := extension[5]
	r.resting = flags&restingFlag != 0
	r.Marks, r.Due = eventlog.Marks(binary.BigEndian.Uint16(extension[6:])), event.Time(binary.BigEndian.Uint64(extension[8:]))
	if flags&namedFlag != 0 && len(labels) > 0 {
		labels, r.Name = labels[:at-digestSize], eventlog.Digest(labels[at-digestSize:])
	}
	return labels
}

// erasedRowOfSize returns a row that says nothing, to overwrite another of that size.
func erasedRowOfSize(size int) []byte {
	labels := make([]eventlog.Digest, (size-rowFixedSize)/digestSize)
	return row{Listing: eventlog.Listing{Labels: labels}, outdated: true}.appendTo(nil)
}

// decodeRow reads a row whose checksum is right. The result shares no memory with data.
func decodeRow(data []byte) row {
	r := row{kind: rowKind(data[6]), Listing: eventlog.Listing{
		Unfinished: data[7]&unfinishedFlag != 0,
		Session:    event.ID(data[8:]),
		Parent:     event.ID(data[24:]),
		Pool:       eventlog.Digest(data[40:]),
		Updated:    event.Time(binary.BigEndian.Uint64(data[56:])),
		Waiting:    event.Time(binary.BigEndian.Uint64(data[64:])),
	}}
	if data[7]&runnableFlag != 0 {
		r.Due = r.Updated // unless an extension says more
	}
	switch r.kind {
	case erasedRow, unknownRow:
	case openRow:
		r.until = event.Time(binary.BigEndian.Uint64(data[72:]))
	case closedRow:
		r.tail = tail{segment: binary.BigEndian.Uint64(data[72:]), stamp: stamp(binary.BigEndian.Uint64(data[80:]))}
	default:
		r.kind = unknownRow
	}
	for labels := r.decodeExtension(data[rowFixedSize:]); len(labels) > 0; labels = labels[digestSize:] {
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
