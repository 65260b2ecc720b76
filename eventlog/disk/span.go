package disk

import (
	"slices"
	"sort"

	"github.com/refold/refold/eventlog/event"
)

// Entries can be read only forward, from a known start. Most reads are near the head of
// a log, so the starts of some recent entries are remembered, and a read takes in one
// span between two of them at a time. An older segment is a single span.

const (
	waypointSpacing = 16 << 10 // least bytes between two
	maxWaypoints    = 128      // which covers at least two segments of the default size
)

// waypoint is the start of an entry.
type waypoint struct {
	segment uint64
	offset  int64
	index   uint64
	first   event.Seq // the entry's first position, or 0 if unknown
}

func startOf(segment uint64) waypoint { return waypoint{segment: segment, index: segment} }

// noteWaypoint remembers the start of a new last entry, if it is far enough from the one before.
func (e *end) noteWaypoint(at place, first event.Seq) {
	if n := len(e.waypoints); n > 0 {
		if latest := e.waypoints[n-1]; latest.segment == at.segment && at.offset-latest.offset < waypointSpacing {
			return
		}
	}
	kept := e.waypoints[max(0, len(e.waypoints)+1-maxWaypoints):]
	e.waypoints = append(slices.Clip(kept), waypoint{at.segment, at.offset, at.index, first})
}

// waypointsBefore returns how many waypoints come before an entry.
func (e *end) waypointsBefore(index uint64) int {
	return sort.Search(len(e.waypoints), func(i int) bool { return e.waypoints[i].index >= index })
}

// waypointFor returns the start of the span that holds seq, if that is a remembered one.
func (e *end) waypointFor(seq event.Seq) (waypoint, bool) {
	n := sort.Search(len(e.waypoints), func(i int) bool { return e.waypoints[i].first > seq })
	if n == 0 {
		return waypoint{}, false
	}
	return e.waypoints[n-1], true
}

// spanAfter returns the start of the span that follows the one at start.
func (e *end) spanAfter(start waypoint) (waypoint, bool) {
	if n := e.waypointsBefore(start.index + 1); n < len(e.waypoints) && e.waypoints[n].segment == start.segment {
		return e.waypoints[n], true
	}
	if i, _ := slices.BinarySearch(e.segments, start.segment); i+1 < len(e.segments) {
		return startOf(e.segments[i+1]), true
	}
	return waypoint{}, false
}

// spanBefore returns the start of the span that precedes the one at start.
func (e *end) spanBefore(start waypoint) (waypoint, bool) {
	segment := start.segment
	if start.offset == 0 {
		i, _ := slices.BinarySearch(e.segments, segment)
		if i == 0 {
			return waypoint{}, false
		}
		segment = e.segments[i-1]
	}
	if n := e.waypointsBefore(start.index); n > 0 && e.waypoints[n-1].segment == segment {
		return e.waypoints[n-1], true
	}
	return startOf(segment), true
}
