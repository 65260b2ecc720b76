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
	joinedSeal  seal = "joined"  // the start of a marker: what follows may be durable in a journal only
	leftSeal    seal = "left"    // all before it is synced, and the log is in no journal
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

	marker         *marker // the open one, if any
	filled         []byte  // all of the last segment, if the file has holes that its journal fills
	journalMissing bool    // the open marker's journal could not fill them
}

// advance makes an entry the last one. size is its segment's, through that entry.
func (e *end) advance(at place, commit eventlog.Commit, size int64) {
	e.noteWaypoint(at, commit.First)
	e.head, e.last, e.size, e.sealed = commit.Last(), at, size, ""
	if commit.Count == 0 {
		e.sealed, e.marker = seal(commit.Payload), parseMarker(at, commit.Payload)
	}
}

func (e *end) newestSegment() uint64 { return e.segments[len(e.segments)-1] }

// startsSegment reports whether the next entry will be the first of its segment.
func (e *end) startsSegment() bool { return e.newestSegment() != e.last.segment }

// endsWithMarker reports whether the log has joined a journal, and has had no commit since.
func (e *end) endsWithMarker() bool { return e.marker != nil && e.marker.index == e.last.index }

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
	var from cacheHeader
	if depth == sinceCache {
		from = cached
	}
	newest := segments[len(segments)-1]
	e, err := f.scanTail(newest, from)
	if e.marker != nil && (err != nil || depth == wholeSegment || !f.hasLiveWriter(e.marker)) {
		e, err = f.scanFilled(newest)
	}
	if err == nil && e.last.index == 0 && len(segments) > 1 {
		e, err = f.scanBeforeEmpty(segments[len(segments)-2], newest, e.torn, from)
	}
	switch {
	case err != nil:
		return end{}, err
	case e.last.index == 0:
		return end{}, f.corrupt(segments[max(0, len(segments)-2)], 0, errNoEntries)
	case e.last.index < cached.Index && !e.journalMissing:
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
func (f folder) scanBeforeEmpty(previous, newest uint64, newestTorn bool, from cacheHeader) (end, error) {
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
	// A segment is synced before the next is made, which closes any marker in it.
	e.torn, e.marker = e.torn || newestTorn, nil
	return e, nil
}

// scanTail reads a segment to its end, starting where a cache says if the cache is of this segment.
// If the segment is corrupt, it also returns the end of what comes before the damage.
func (f folder) scanTail(segment uint64, cached cacheHeader) (end, error) {
	var e end
	from := startOf(segment)
	if cached.Segment == segment {
		from = cached.scanStart()
		if cached.MarkerIndex > 0 && cached.MarkerIndex < from.index {
			e.marker = f.readMarker(waypoint{segment: segment, offset: cached.MarkerOffset, index: cached.MarkerIndex})
		}
	}
	data, err := readFile(nil, f.segmentPath(segment), from.offset, toEnd)
	if err != nil {
		return end{}, f.failure("read the log", err)
	}
	s := f.scan(from, data)
	damage := e.extend(&s, toEnd)
	if e.last.index == 0 && from.offset > 0 {
		return f.scanTail(segment, cacheHeader{}) // The cache is not of this log, or the log is damaged there.
	}
	if damage != nil && !s.isTorn(damage) {
		return e, f.corrupt(segment, s.offset, damage)
	}
	return e, nil
}

// extend moves the end over at most limit entries of a scanner. It returns the damage that stopped it, if any did.
func (e *end) extend(s *scanner, limit int64) error {
	for n := int64(0); n < limit && len(s.data) > 0; n++ {
		frame, err := s.next()
		if err != nil {
			e.torn = true
			return err
		}
		e.advance(placeOf(s.segment, frame), frame.Commit, s.offset)
	}
	return nil
}
