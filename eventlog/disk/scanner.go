package disk

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/event"
)

const maxEntryHeaderSize = binary.MaxVarintLen64 + eventlog.FrameHeaderSize

// place identifies one entry of one history of a log.
type place struct {
	segment  uint64
	offset   int64 // of its length prefix
	index    uint64
	checksum uint32
}

// sequenceError is an intact entry in the wrong place, which no crash produces.
type sequenceError struct {
	what      string
	got, want uint64
}

func (e *sequenceError) Error() string {
	return fmt.Sprintf("found %s %d where %d belongs", e.what, e.got, e.want)
}

// scanner reads the entries of one segment: each a uvarint length and a frame.
type scanner struct {
	framer  eventlog.Framer
	segment uint64
	name    string
	data    []byte    // what is left
	offset  int64     // of data in the segment
	index   uint64    // that the next entry must have
	seq     event.Seq // that the next entry must start at, or 0 if unknown
}

// scan returns a scanner of data, which begins at from.
func (f folder) scan(from waypoint, data []byte) scanner {
	return scanner{framer: f.framer, segment: from.segment, name: segmentName(from.segment), data: data, offset: from.offset, index: from.index}
}

// next returns the next entry. After an error the scanner stays where the damage begins.
func (s *scanner) next() (eventlog.Frame, error) {
	size, n := binary.Uvarint(s.data)
	if n <= 0 || size > uint64(len(s.data)-n) {
		return eventlog.Frame{}, eventlog.ErrFrameShape
	}
	length := n + int(size)
	frame, err := s.framer.Parse(s.data[n:length])
	switch {
	case err != nil:
		return frame, err
	case frame.Index != s.index:
		return frame, &sequenceError{"entry", frame.Index, s.index}
	case frame.First == 0 || frame.First > event.MaxSeq || s.seq != 0 && frame.First != s.seq:
		return frame, &sequenceError{"event", uint64(frame.First), uint64(s.seq)}
	}
	frame.Origin = eventlog.Origin{Segment: s.name, Offset: s.offset}
	s.data, s.offset = s.data[length:], s.offset+int64(length)
	s.index, s.seq = s.index+1, frame.Last()+1
	return frame, nil
}

func placeOf(segment uint64, frame eventlog.Frame) place {
	return place{segment, frame.Origin.Offset, frame.Index, frame.Checksum}
}

// isTorn reports whether err, which next returned, could be an interrupted write:
// the entry is unreadable, and no later one follows it.
func (s *scanner) isTorn(err error) bool {
	if !isUnreadable(err) {
		return false
	}
	_, found := findFrame(s.framer, s.data, s.index+1)
	return !found
}

// isUnreadable reports whether an error from next is about the bytes of an entry, and not about an intact one.
func isUnreadable(err error) bool {
	return errors.Is(err, eventlog.ErrFrameShape) || errors.Is(err, eventlog.ErrFrameChecksum)
}

// findFrame searches data for an intact frame whose index is at least from, and
// returns its offset. It does not follow lengths, since one may be the damage.
// Data so full of decoys that the search would not stay linear counts as a find.
func findFrame(framer eventlog.Framer, data []byte, from uint64) (int, bool) {
	budget := 8 * len(data)
	for at := 0; ; at++ {
		skip := bytes.IndexByte(data[at:], eventlog.FrameMagic)
		if skip < 0 {
			return 0, false
		}
		at += skip
		size, _ := eventlog.FrameSize(data[at:])
		header, ok := eventlog.PeekFrame(data[at:])
		if !ok || size > len(data)-at || header.Index < from || header.Index-from > uint64(len(data)) {
			continue
		}
		_, err := framer.Parse(data[at : at+size])
		_, newer := errors.AsType[*eventlog.FormatError](err)
		budget -= size
		if err == nil || newer || budget < 0 {
			return at, true
		}
	}
}

// peek returns the unchecked header of the entry at offset.
func (r *reader) peek(segment uint64, offset int64) (eventlog.Frame, bool) {
	data, err := r.readSegment(nil, segment, offset, maxEntryHeaderSize)
	if _, n := binary.Uvarint(data); err == nil && n > 0 {
		return eventlog.PeekFrame(data[n:])
	}
	return eventlog.Frame{}, false
}

// readFirstEntry returns the bytes of a segment's first entry, by the length that it declares.
func (f folder) readFirstEntry(segment uint64) ([]byte, error) {
	prefix, err := readFile(nil, f.segmentPath(segment), 0, binary.MaxVarintLen64)
	if err != nil {
		return nil, err
	}
	size, n := binary.Uvarint(prefix)
	return readFile(nil, f.segmentPath(segment), 0, int64(max(n, 0))+int64(min(size, math.MaxInt32)))
}
