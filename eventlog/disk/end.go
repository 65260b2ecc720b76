package disk

import (
	"errors"
	"fmt"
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
	errGap       = errors.New("entries are missing between this segment and the next")
)

// end is where a log's intact entries stop. Copies share their slices, so no element is changed in place.
type end struct {
	segments  []uint64
	waypoints []waypoint // the latest, in order
	head      event.Seq
	last      place // the last intact entry
	size      int64 // of its segment, through that entry
	sealed    seal  // if that entry is an end record
	torn      bool  // unreadable bytes follow it
}

// advance makes an entry the last one. size is its segment's, through that entry.
func (e *end) advance(at place, commit eventlog.Commit, size int64) {
	e.noteWaypoint(at, commit.First)
	e.head, e.last, e.size, e.sealed = commit.Last(), at, size, ""
	if commit.Count == 0 {
		e.sealed = seal(commit.Payload)
	}
}

func (e *end) newestSegment() uint64 { return e.segments[len(e.segments)-1] }

// startsSegment reports whether the next entry will be the first of its segment.
func (e *end) startsSegment() bool { return e.newestSegment() != e.last.segment }

func (e end) withoutOldestSegment() end {
	e.segments = e.segments[1:]
	for len(e.waypoints) > 0 && e.waypoints[0].segment < e.segments[0] {
		e.waypoints = e.waypoints[1:]
	}
	return e
}

// scanDepth is how much of the last segment findEnd checks.
type scanDepth int

const (
	wholeSegment scanDepth = iota
	sinceCache
)

// findEnd reads the tail of the log and tells a torn write from corruption.
func (f folder) findEnd(depth scanDepth) (end, error) {
	// The cache is read first: beside a live writer, the log is then never behind it.
	cached := f.newestCache()
	segments, err := f.segments()
	if err != nil {
		return end{}, err
	}
	var from waypoint
	if depth == sinceCache {
		from = cached.scanStart()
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
	case e.last.index < cached.Index:
		return end{}, f.corrupt(e.last.segment, e.size, f.cachesAreNewer())
	}
	e.segments = slices.Clip(segments)
	return e, nil
}

func (f folder) cachesAreNewer() error {
	return fmt.Errorf("its caches are newer than its log. If the session was copied while in use, delete the caches (%s), "+
		"and it opens with all that the copy has. Otherwise commits are missing", f.cachePath("*"))
}

// scanBeforeEmpty finds the end when the newest segment has no intact entry.
func (f folder) scanBeforeEmpty(previous, newest uint64, newestTorn bool, from waypoint) (end, error) {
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
func (f folder) scanTail(segment uint64, from waypoint) (end, error) {
	if from.segment != segment {
		from = startOf(segment)
	}
	data, err := readFile(nil, f.segmentPath(segment), from.offset, toEnd)
	if err != nil {
		return end{}, f.failure("read the log", err)
	}
	s := f.scan(from, data)
	e, damage := s.scanToEnd()
	if e.last.index == 0 && from.offset > 0 {
		return f.scanTail(segment, waypoint{}) // The cache is not of this log, or the log is damaged there.
	}
	if damage != nil && !s.torn(damage) {
		return end{}, f.corrupt(segment, s.offset, damage)
	}
	return e, nil
}

// scanToEnd reads all the intact entries that are left, and returns what stopped it if that was not the end of the data.
func (s *scanner) scanToEnd() (end, error) {
	var e end
	for len(s.data) > 0 {
		frame, err := s.next()
		if err != nil {
			e.torn = true
			return e, err
		}
		e.advance(placeOf(s.segment, frame), frame.Commit, s.offset)
	}
	return e, nil
}
