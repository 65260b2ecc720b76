package disk

import (
	"bytes"
	"encoding/binary"
	"errors"
	"slices"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/disk/internal/journal"
)

// marker is the end record with which a log joins a journal. It is open until the next end
// record, or until the next segment exists. Only after an open marker can a segment have holes.
type marker struct {
	journal journalID
	key     [32]byte
	offset  int64 // of its entry
	index   uint64
}

// payload returns joinedSeal, the journal's id and the key.
func (m *marker) payload() []byte { return slices.Concat([]byte(joinedSeal), m.journal[:], m.key[:]) }

// parseMarker returns the marker that an end record is, or nil if it is another kind.
func parseMarker(at place, payload []byte) *marker {
	m := &marker{offset: at.offset, index: at.index}
	rest, joined := bytes.CutPrefix(payload, []byte(joinedSeal))
	if !joined || len(rest) != len(m.journal)+len(m.key) {
		return nil
	}
	copy(m.journal[:], rest)
	copy(m.key[:], rest[len(m.journal):])
	return m
}

func (f folder) ticket(m *marker) journal.Ticket {
	return journal.Ticket{Stay: journal.Stay{Session: f.session, Marker: m.index}, Key: m.key}
}

// readMarker returns the marker at the start of a span, or nil if there is no intact one.
func (f folder) readMarker(at waypoint) *marker {
	const enough = 256
	data, _ := readFile(nil, f.segmentPath(at.segment), at.offset, enough)
	s := f.scan(at, data)
	var e end
	_ = e.extend(&s, 1)
	return e.marker
}

// findOpenMarker returns a segment's last end record if that is a marker. It reads past
// damage: an end record after the damage proves that the damage is no hole, but was once synced.
func (f folder) findOpenMarker(segment uint64, data []byte) *marker {
	var open *marker
	for s := f.scan(startOf(segment), data); len(s.data) > 0; {
		frame, err := s.next()
		if err != nil {
			frame = s.resync()
		}
		if frame.Index > 0 && frame.Count == 0 {
			open = parseMarker(placeOf(segment, frame), frame.Payload)
		}
	}
	return open
}

// hasLiveWriter reports whether the host that wrote a marker still runs, and still has the log.
// The power has then not been cut since, so the segment has no holes.
func (f folder) hasLiveWriter(m *marker) bool {
	leased, _ := f.isLeased()
	return leased && f.journals.isLive(m.journal)
}

// filledSegment is the newest segment of a log, with the holes after its open marker filled from the journal.
type filledSegment struct {
	data    []byte
	marker  *marker // nil if none is open
	changed bool    // data differs from the file

	// journalMissing says that the journal is gone, or that it does not
	// fit this segment, as when the two were copied at different times.
	journalMissing bool
}

// readFilled reads the newest segment, and applies what the journal of its open marker holds. It changes no file.
func (f folder) readFilled(segment uint64) (filledSegment, error) {
	var known *marker
	var records []journal.Record
	var missing bool
	for {
		data, err := readFile(nil, f.segmentPath(segment), 0, toEnd)
		if err != nil {
			return filledSegment{}, err
		}
		open := f.findOpenMarker(segment, data)
		if open == nil {
			return filledSegment{data: data}, nil
		}
		if known != nil && *known == *open {
			filled := filledSegment{data: data, marker: open, journalMissing: missing}
			filled.apply(records)
			return filled, nil
		}
		// The segment is read again after the journal. If a writer has settled and
		// removed the journal meanwhile, the marker is then no longer open.
		known = open
		records, err = f.journals.records(open.journal, f.ticket(open))
		missing = errors.Is(err, errJournalMissing)
		if err != nil && !missing {
			return filledSegment{}, err
		}
	}
}

func (s *filledSegment) apply(records []journal.Record) {
	var entry []byte
	for _, record := range records {
		if record.Offset <= s.marker.offset || record.Offset > int64(len(s.data)) {
			s.journalMissing = true
			return
		}
		entry = append(binary.AppendUvarint(entry[:0], uint64(len(record.Frame))), record.Frame...)
		if bytes.HasPrefix(s.data[record.Offset:], entry) {
			continue
		}
		overwritten := copy(s.data[record.Offset:], entry)
		s.data, s.changed = append(s.data, entry[overwritten:]...), true
	}
}

// scanFilled finds the end of a log whose newest segment may have holes.
//
// A writer has one entry in flight at a time, and all before it are in the journal or
// synced. So once the holes are filled, the segment is judged like any other.
func (f folder) scanFilled(segment uint64) (end, error) {
	filled, err := f.readFilled(segment)
	if _, newer := errors.AsType[*eventlog.FormatError](err); newer {
		return end{}, f.corrupt(segment, 0, err)
	}
	if err != nil {
		return end{}, f.failure("read the log", err)
	}
	var e end
	s := f.scan(startOf(segment), filled.data)
	damage := e.extend(&s, toEnd)
	mayBeHole := filled.journalMissing && s.offset > filled.marker.offset && isUnreadable(damage)
	if damage != nil && !mayBeHole && !s.isTorn(damage) {
		return end{}, f.corrupt(segment, s.offset, damage)
	}
	e.journalMissing = filled.journalMissing
	if filled.changed {
		e.filled = filled.data
	}
	return e, nil
}
