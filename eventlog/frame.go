package eventlog

import (
	"encoding/binary"
	"errors"
	"hash/crc32"

	"github.com/refold/refold/eventlog/event"
)

// A frame is one commit as a store writes it, big-endian:
//
//	0     1       2        6      10      18      26      30     38
//	+-----+-------+--------+------+-------+-------+-------+------+---------+
//	| C1  |version| CRC32C | size | index | first | count | time | payload |
//	+-----+-------+--------+------+-------+-------+-------+------+---------+
//
// The checksum covers the session id, the version and everything after itself.
// The first ten bytes keep their meaning in every version, so that a newer
// format can be told from damage.
const (
	// FormatVersion is the format that this release writes. It reads every format up to this one.
	FormatVersion = 3
	// FrameMagic starts every frame. It occurs in no UTF-8 text.
	FrameMagic = 0xC1
	// FrameHeaderSize is the number of bytes before the payload.
	FrameHeaderSize = 38

	stableHeaderSize = 10
)

// The ways in which a frame can be damaged.
var (
	ErrFrameShape    = errors.New("the entry's header or length is wrong")
	ErrFrameChecksum = errors.New("the entry's checksum does not match")
)

// Frame is a commit and its place among a log's entries.
type Frame struct {
	Commit
	Index    uint64
	Checksum uint32
}

// Framer writes and checks the frames of one session.
type Framer struct {
	table *crc32.Table
	seed  uint32
}

// NewFramer returns the framer of a session. No other session's frames pass its checks.
func NewFramer(session event.ID) Framer {
	table := crc32.MakeTable(crc32.Castagnoli)
	return Framer{table, crc32.Checksum(session[:], table)}
}

// Sum returns a CRC32C of the session id and parts.
func (f Framer) Sum(parts ...[]byte) uint32 {
	sum := f.seed
	for _, part := range parts {
		sum = crc32.Update(sum, f.table, part)
	}
	return sum
}

// Append appends the frame of entry number index to dst.
func (f Framer) Append(dst []byte, index uint64, c Commit) []byte {
	start := len(dst)
	dst = append(dst, FrameMagic, FormatVersion, 0, 0, 0, 0)
	dst = binary.BigEndian.AppendUint32(dst, uint32(FrameHeaderSize+len(c.Payload)))
	dst = binary.BigEndian.AppendUint64(dst, index)
	dst = binary.BigEndian.AppendUint64(dst, uint64(c.First))
	dst = binary.BigEndian.AppendUint32(dst, uint32(c.Count))
	dst = binary.BigEndian.AppendUint64(dst, uint64(c.Time))
	dst = append(dst, c.Payload...)
	frame := dst[start:]
	binary.BigEndian.PutUint32(frame[2:], f.Sum(frame[1:2], frame[6:]))
	return dst
}

// Parse checks that data is exactly one intact frame. The payload aliases data.
func (f Framer) Parse(data []byte) (Frame, error) {
	switch size, ok := FrameSize(data); {
	case !ok || size != len(data):
		return Frame{}, ErrFrameShape
	case binary.BigEndian.Uint32(data[2:]) != f.Sum(data[1:2], data[6:]):
		return Frame{}, ErrFrameChecksum
	case data[1] == 0 || data[1] > FormatVersion:
		return Frame{}, &FormatError{int(data[1])}
	}
	frame, ok := PeekFrame(data)
	if !ok {
		return Frame{}, ErrFrameShape
	}
	frame.Payload = data[FrameHeaderSize:]
	return frame, nil
}

// FrameSize returns the size that the frame at the start of data declares, unchecked.
func FrameSize(data []byte) (int, bool) {
	if len(data) < stableHeaderSize || data[0] != FrameMagic {
		return 0, false
	}
	size := int(binary.BigEndian.Uint32(data[6:]))
	return size, size >= stableHeaderSize
}

// PeekFrame returns the header at the start of data, unchecked and without its payload.
func PeekFrame(data []byte) (Frame, bool) {
	if len(data) < FrameHeaderSize || data[0] != FrameMagic {
		return Frame{}, false
	}
	return Frame{
		Checksum: binary.BigEndian.Uint32(data[2:]),
		Index:    binary.BigEndian.Uint64(data[10:]),
		Commit: Commit{
			First: event.Seq(binary.BigEndian.Uint64(data[18:])),
			Count: int(binary.BigEndian.Uint32(data[26:])),
			Time:  event.Time(binary.BigEndian.Uint64(data[30:])),
		},
	}, true
}
