package disk

import (
	"context"
	"errors"
	"io/fs"
	"slices"
	"sort"
	"sync"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/event"
)

var errSegmentMissing = errors.New("the segment is missing")

// reader reads a log up to a known end, so anything unreadable on the way is corruption.
type reader struct {
	folder

	mu  sync.Mutex // a log's writer moves end while others read
	end end
}

// extent returns the end, with only the segments that hold entries.
func (r *reader) extent() end {
	r.mu.Lock()
	defer r.mu.Unlock()
	e := r.end
	n, _ := slices.BinarySearch(e.segments, e.last.segment)
	e.segments = e.segments[:n+1]
	return e
}

// readSegment is readFile for a segment, with any holes in it filled.
func (r *reader) readSegment(buf []byte, segment uint64, offset, limit int64) ([]byte, error) {
	r.mu.Lock()
	filled, filledSegment := r.end.filled, r.end.last.segment
	r.mu.Unlock()
	if filled == nil || segment != filledSegment {
		return readFile(buf, r.segmentPath(segment), offset, limit)
	}
	rest := filled[min(offset, int64(len(filled))):]
	return append(buf[:0], rest[:min(limit, int64(len(rest)))]...), nil
}

func (r *reader) Location() string { return r.path }

func (r *reader) Head() event.Seq { return r.extent().head }

func (r *reader) Floor(context.Context) (event.Seq, error) {
	// Pruning removes the first segment first, so a log that has it is whole.
	if header, ok := r.peek(1, 0); ok && header.Index == 1 && header.First == 1 && r.Head() > 0 {
		return 1, nil
	}
	for {
		// The segments are listed anew, since another process may have pruned.
		segments, err := r.segments()
		if err != nil {
			return 0, err
		}
		e := r.extent()
		data, err := r.readFirstEntry(segments[0])
		if errors.Is(err, fs.ErrNotExist) && r.prunedPast(segments[0]) {
			continue
		}
		if err != nil {
			return 0, r.failure("read the log", err)
		}
		s := r.scan(startOf(segments[0]), data)
		frame, err := s.next()
		if err != nil {
			return 0, r.corrupt(segments[0], 0, err)
		}
		if frame.Last() > e.head && segments[0] <= e.last.segment {
			return 0, r.misplaced(segments[0], frame, e.head)
		}
		return frame.First, nil
	}
}

func (r *reader) prunedPast(segment uint64) bool {
	segments, err := r.segments()
	return err == nil && segments[0] > segment
}

// locate returns the start of the span that should hold seq. Among older segments it trusts
// headers that it does not check, and damage can only make its answer too early or one too late.
func (r *reader) locate(e *end, seq event.Seq) waypoint {
	if start, ok := e.waypointFor(seq); ok {
		return start
	}
	i := sort.Search(len(e.segments)-1, func(i int) bool {
		header, ok := r.peek(e.segments[i+1], 0)
		return ok && header.Index == e.segments[i+1] && header.First > seq
	})
	return startOf(e.segments[i])
}

// locateForward is locate for a forward read. One from the floor passes over no segment, whatever the later ones claim.
func (r *reader) locateForward(e *end, seq event.Seq) waypoint {
	if len(e.segments) > 1 {
		if header, ok := r.peek(e.segments[0], 0); ok && header.First == seq {
			return startOf(e.segments[0])
		}
	}
	return r.locate(e, seq)
}

// spanFrames is the checked entries of one span. Loading another reuses its memory.
type spanFrames struct {
	data   []byte
	frames []eventlog.Frame
	damage error // what stopped the scan after frames
}

// load reads the span at start, as far as it is intact.
func (r *reader) load(ctx context.Context, e *end, start waypoint, into *spanFrames) {
	into.frames, into.damage = into.frames[:0], ctx.Err()
	if into.damage != nil {
		return
	}
	limit, nextIndex := e.size-start.offset, e.last.index+1
	if next, ok := e.spanAfter(start); ok {
		limit, nextIndex = toEnd, next.index
		if next.segment == start.segment {
			limit = next.offset - start.offset
		}
	}
	data, err := r.readSegment(into.data, start.segment, start.offset, limit)
	if err != nil {
		into.damage = r.unreadable(ctx, start.segment, err)
		return
	}
	into.data = data
	s := r.scan(start, data)
	for len(s.data) > 0 {
		frame, err := s.next()
		if err != nil {
			into.damage = r.corrupt(start.segment, s.offset, err)
			return
		}
		into.frames = append(into.frames, frame)
	}
	if s.index != nextIndex {
		into.damage = r.corrupt(start.segment, s.offset, errGap)
	}
}

func (r *reader) unreadable(ctx context.Context, segment uint64, err error) error {
	switch {
	case !errors.Is(err, fs.ErrNotExist) || r.isDeleted():
		return r.failure("read the log", err)
	case r.prunedPast(segment):
		return r.truncated(ctx)
	}
	return r.corrupt(segment, 0, errSegmentMissing)
}

func (r *reader) truncated(ctx context.Context) error {
	floor, err := r.Floor(ctx)
	if err != nil {
		return err
	}
	return &eventlog.TruncatedError{Floor: floor}
}

func (r *reader) misplaced(segment uint64, frame eventlog.Frame, want event.Seq) error {
	return r.corrupt(segment, frame.Origin.Offset, &sequenceError{"event", uint64(frame.First), uint64(want)})
}

func (r *reader) Forward(ctx context.Context, from event.Seq) eventlog.Commits {
	return func(yield func(eventlog.Commit, error) bool) {
		err := r.walk(ctx, from, func(_ uint64, frame eventlog.Frame) bool { return yield(frame.Commit, nil) })
		if err != nil {
			yield(eventlog.Commit{}, err)
		}
	}
}

// walk visits the commits from the one that holds from, until visit returns false.
func (r *reader) walk(ctx context.Context, from event.Seq, visit func(segment uint64, frame eventlog.Frame) bool) error {
	e := r.extent()
	if from > e.head {
		return nil
	}
	var loaded spanFrames
	want := from
	for start, more := r.locateForward(&e, from), true; more; start, more = e.spanAfter(start) {
		r.load(ctx, &e, start, &loaded)
		for _, frame := range loaded.frames {
			searching := want == from
			switch {
			case searching && frame.Last() < from:
				continue
			case searching && frame.First > want && start.segment == e.segments[0]:
				return &eventlog.TruncatedError{Floor: frame.First}
			case frame.First > want || frame.First < want && !searching:
				return r.misplaced(start.segment, frame, want)
			}
			if frame.Count > 0 && !visit(start.segment, frame) {
				return nil
			}
			want = frame.Last() + 1
		}
		if loaded.damage != nil {
			return loaded.damage
		}
	}
	return nil
}

// placeOf returns the place of the commit that holds seq, or zero if seq is past the head.
func (r *reader) placeOf(ctx context.Context, seq event.Seq) (place, error) {
	var at place
	err := r.walk(ctx, seq, func(segment uint64, frame eventlog.Frame) bool {
		at = placeOf(segment, frame)
		return false
	})
	return at, err
}

func (r *reader) Backward(ctx context.Context, from event.Seq) eventlog.Commits {
	return func(yield func(eventlog.Commit, error) bool) {
		if err := r.walkBack(ctx, from, yield); err != nil {
			yield(eventlog.Commit{}, err)
		}
	}
}

func (r *reader) walkBack(ctx context.Context, from event.Seq, yield func(eventlog.Commit, error) bool) error {
	e := r.extent()
	want := min(from, e.head)
	var loaded spanFrames
	for start, more := r.locate(&e, want), true; more && want > 0; start, more = e.spanBefore(start) {
		r.load(ctx, &e, start, &loaded)
		if n := len(loaded.frames); loaded.damage != nil && (n == 0 || loaded.frames[n-1].Last() < want) {
			return loaded.damage
		}
		for _, frame := range slices.Backward(loaded.frames) {
			switch {
			case frame.Count == 0 || frame.First > want:
				continue
			case frame.Last() < want:
				return r.misplaced(start.segment, frame, want)
			}
			if !yield(frame.Commit, nil) {
				return nil
			}
			want = frame.First - 1
		}
	}
	if want > 0 {
		return r.truncated(ctx)
	}
	return nil
}
