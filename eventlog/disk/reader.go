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
		data, err := readFile(nil, r.segmentPath(segments[0]), 0, toEnd)
		if errors.Is(err, fs.ErrNotExist) && r.prunedPast(segments[0]) {
			continue
		}
		if err != nil {
			return 0, r.failure("read the log", err)
		}
		s := r.scan(segments[0], data)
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

// locate returns which of e's segments should hold seq. It trusts headers that
// it does not check, and damage can only make its answer too early or one too late.
func (r *reader) locate(e end, seq event.Seq) int {
	return sort.Search(len(e.segments)-1, func(i int) bool {
		header, ok := r.peek(e.segments[i+1], 0)
		return ok && header.Index == e.segments[i+1] && header.First > seq
	})
}

// locateForward is locate for a forward read. One from the floor passes over no segment, whatever the later ones claim.
func (r *reader) locateForward(e end, seq event.Seq) int {
	if len(e.segments) > 1 {
		if header, ok := r.peek(e.segments[0], 0); ok && header.First == seq {
			return 0
		}
	}
	return r.locate(e, seq)
}

// segmentFrames is one segment's checked entries. Loading another reuses its memory.
type segmentFrames struct {
	data   []byte
	frames []eventlog.Frame
	damage error // what stopped the scan after frames
}

// load reads segment i of e, as far as it is intact.
func (r *reader) load(ctx context.Context, e end, i int, into *segmentFrames) {
	into.frames = into.frames[:0]
	if into.damage = ctx.Err(); into.damage != nil {
		return
	}
	segment, limit, next := e.segments[i], e.size, e.last.index+1
	if i+1 < len(e.segments) {
		limit, next = toEnd, e.segments[i+1]
	}
	var err error
	if into.data, err = readFile(into.data, r.segmentPath(segment), 0, limit); err != nil {
		into.damage = r.unreadable(ctx, segment, err)
		return
	}
	s := r.scan(segment, into.data)
	for len(s.data) > 0 {
		frame, err := s.next()
		if err != nil {
			into.damage = r.corrupt(segment, s.offset, err)
			return
		}
		into.frames = append(into.frames, frame)
	}
	if s.index != next {
		into.damage = r.corrupt(segment, s.offset, errGap)
	}
}

func (r *reader) unreadable(ctx context.Context, segment uint64, err error) error {
	switch {
	case !errors.Is(err, fs.ErrNotExist) || r.gone():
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
	var loaded segmentFrames
	for i, want := r.locateForward(e, from), from; i < len(e.segments); i++ {
		r.load(ctx, e, i, &loaded)
		for _, frame := range loaded.frames {
			switch {
			case frame.Last() < from && want == from:
				continue
			case frame.First > want && want == from && i == 0:
				return &eventlog.TruncatedError{Floor: frame.First}
			case frame.First > want || frame.First < want && want != from:
				return r.misplaced(e.segments[i], frame, want)
			case frame.Count > 0 && !visit(e.segments[i], frame):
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
	var loaded segmentFrames
	for i := r.locate(e, want); i >= 0 && want > 0; i-- {
		r.load(ctx, e, i, &loaded)
		if n := len(loaded.frames); loaded.damage != nil && (n == 0 || loaded.frames[n-1].Last() < want) {
			return loaded.damage
		}
		for _, frame := range slices.Backward(loaded.frames) {
			switch {
			case frame.Count == 0 || frame.First > want:
				continue
			case frame.Last() < want:
				return r.misplaced(e.segments[i], frame, want)
			case !yield(frame.Commit, nil):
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
