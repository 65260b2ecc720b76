package disk

import (
	"errors"
	"slices"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/event"
)

// seal is the payload of an end record: an entry with no events. Only the last
// entry of a log can be torn, so a seal puts every commit out of that doubt.
type seal string

const (
	createdSeal seal = "created" // the folder was built, and perhaps not yet published
	closedSeal  seal = "closed"  // the writer left cleanly
)

var (
	errNoEntries = errors.New("the log's first entry is missing or unreadable")
	errEndsEarly = errors.New("the log ends before a cache of it does, so commits are missing")
	errGap       = errors.New("entries are missing between this segment and the next")
)

// end is where a log's intact entries stop.
type end struct {
	segments []uint64 // never changed in place
	head     event.Seq
	last     place // the last intact entry
	size     int64 // of its segment, through that entry
	sealed   seal  // if that entry is an end record
	torn     bool  // unreadable bytes follow it
}

// depth is how much of the last segment findEnd checks.
type depth bool

const wholeSegment, sinceCache depth = true, false

// findEnd reads the tail of the log and tells a torn write from corruption.
func (f folder) findEnd(check depth) (end, error) {
	// The cache is read first: beside a live writer, the log is then never behind it.
	mark := f.cacheMark()
	segments, err := f.segments()
	if err != nil {
		return end{}, err
	}
	from := mark
	if check == wholeSegment {
		from = place{}
	}
	newest := segments[len(segments)-1]
	e, err := f.scanTail(newest, from)
	if err == nil && e.last.index == 0 && len(segments) > 1 {
		e, err = f.scanBeforeEmpty(segments[len(segments)-2], newest, e.torn, from)
	}
	switch {
	case err != nil:
		return end{}, err
	case e.last.index == 0:
		return end{}, f.corrupt(segments[max(0, len(segments)-2)], 0, errNoEntries)
	case e.last.index < mark.index:
		return end{}, f.corrupt(e.last.segment, e.size, errEndsEarly)
	}
	e.segments = slices.Clip(segments)
	return e, nil
}

// scanBeforeEmpty finds the end when the newest segment has no intact entry.
func (f folder) scanBeforeEmpty(previous, newest uint64, newestTorn bool, from place) (end, error) {
	e, err := f.scanTail(previous, from)
	if err != nil {
		return e, err
	}
	if e.last.index == 0 && e.torn && !newestTorn && newest == previous+1 {
		// The segment's only entry is unreadable. It was synced before the next segment was made.
		return e, f.corrupt(previous, 0, eventlog.ErrFrameChecksum)
	}
	follows := newest == e.last.index+1 || e.torn && newest == e.last.index+2
	if !follows || e.torn && newestTorn {
		return e, f.corrupt(previous, e.size, errGap)
	}
	e.torn = e.torn || newestTorn
	return e, nil
}

// scanTail reads a segment to its end, starting at from if that is an entry of it.
func (f folder) scanTail(segment uint64, from place) (end, error) {
	if from.segment != segment {
		from = place{offset: 0, index: segment}
	}
	data, err := readFile(nil, f.segmentPath(segment), from.offset, toEnd)
	if err != nil {
		return end{}, f.failure("read the log", err)
	}
	s := f.scan(segment, data)
	s.offset, s.index = from.offset, from.index
	var e end
	for len(s.data) > 0 && err == nil {
		var frame eventlog.Frame
		if frame, err = s.next(); err == nil {
			e = end{head: frame.Last(), last: s.placeOf(frame), size: s.offset}
			if frame.Count == 0 {
				e.sealed = seal(frame.Payload)
			}
		}
	}
	if e.last.index == 0 && from.offset > 0 {
		return f.scanTail(segment, place{}) // The cache is not of this log, or the log is damaged there.
	}
	if e.torn = err != nil; e.torn && !s.torn(err) {
		return end{}, f.corrupt(segment, s.offset, err)
	}
	return e, nil
}
