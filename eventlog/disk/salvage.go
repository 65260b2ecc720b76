package disk

import (
	"context"
	"errors"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/event"
)

// Salvage implements [eventlog.Salvager]. If a prune removes a segment before it is
// read, the error is an [*eventlog.TruncatedError], and the caller can start over.
func (s *Store) Salvage(ctx context.Context, session event.ID, damaged func(eventlog.Origin)) eventlog.Commits {
	return func(yield func(eventlog.Commit, error) bool) {
		if err := s.folder(session).salvage(ctx, damaged, yield); err != nil {
			yield(eventlog.Commit{}, err)
		}
	}
}

func (f folder) salvage(ctx context.Context, damaged func(eventlog.Origin), yield func(eventlog.Commit, error) bool) error {
	cached := f.newestCache()
	segments, err := f.segments()
	if err != nil {
		return err
	}
	var data []byte
	var s scanner
	for i, segment := range segments {
		if err := ctx.Err(); err != nil {
			return err
		}
		isNewest := i == len(segments)-1
		if isNewest {
			var filled filledSegment
			filled, err = f.readFilled(segment)
			data = filled.data
		} else {
			data, err = readFile(data, f.segmentPath(segment), 0, toEnd)
		}
		if err != nil {
			return (&reader{folder: f, end: end{segments: segments}}).unreadable(ctx, segment, err)
		}
		s = f.scan(startOf(segment), data)
		for len(s.data) > 0 {
			frame, err := s.next()
			if _, newer := errors.AsType[*eventlog.FormatError](err); newer {
				return f.corrupt(segment, s.offset, err)
			}
			if err != nil && isNewest && f.isBeingWritten(&s, err) {
				break
			}
			if err != nil {
				damaged(eventlog.Origin{Segment: s.name, Offset: s.offset})
				frame = s.resync()
			}
			if frame.Count > 0 && !yield(frame.Commit, nil) {
				return nil
			}
		}
	}
	if s.index <= cached.Index {
		damaged(eventlog.Origin{Segment: s.name, Offset: s.offset})
	}
	return nil
}

// isBeingWritten reports whether what stopped a scan of the newest segment is an entry that a live writer had only begun.
func (f folder) isBeingWritten(s *scanner, err error) bool {
	if !errors.Is(err, eventlog.ErrFrameShape) || !s.isTorn(err) {
		return false
	}
	leased, _ := f.isLeased()
	return leased
}

// resync moves past damage and past the next intact frame, which it returns if there is one.
func (s *scanner) resync() eventlog.Frame {
	at, found := findFrame(s.framer, s.data, s.index)
	size, _ := eventlog.FrameSize(s.data[at:])
	var frame eventlog.Frame
	if found {
		frame, _ = s.framer.Parse(s.data[at : at+size])
	}
	if frame.Index == 0 {
		s.data = nil
		return frame
	}
	// The entry began with its length, just before the frame.
	frame.Origin = eventlog.Origin{Segment: s.name, Offset: s.offset + int64(at+size) - entrySize(size)}
	s.data, s.offset, s.index, s.seq = s.data[at+size:], s.offset+int64(at+size), frame.Index+1, 0
	return frame
}
