package disk

import (
	"context"
	"errors"
	"hash/maphash"
	"io/fs"
	"math/rand/v2"
	"os"
	"time"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/event"
)

// maxDirectSurvey is the most sessions for which looking at each costs less than reading the catalog.
const maxDirectSurvey = 16

// Survey implements [eventlog.Surveyor]. A survey of many sessions may show a new lease only from its first commit.
func (s *Store) Survey(ctx context.Context, sessions []event.ID) ([]eventlog.Standing, error) {
	if len(sessions) > maxDirectSurvey {
		return s.catalog.Survey(ctx, sessions, s.standing)
	}
	standings := make([]eventlog.Standing, len(sessions))
	for i, session := range sessions {
		var err error
		if standings[i], err = s.standing(session); err != nil {
			return nil, err
		}
	}
	return standings, ctx.Err()
}

// logShape is all that shows, without reading a log, that it has grown or been replaced.
type logShape struct {
	segmentsChanged int64
	segment         uint64
	tailChanged     int64
	tailSize        int64
}

var versionSeed = maphash.MakeSeed()

// standing looks at a session's files. It probes the lease first, so a log that has no writer is seen as its last one left it.
func (s *Store) standing(session event.ID) (eventlog.Standing, error) {
	f := s.folder(session)
	writer, err := f.writer()
	if isMissing(err) {
		return eventlog.Standing{}, nil
	}
	shape, shapeErr := f.shape()
	if err := errors.Join(err, shapeErr); isOutOfDescriptors(err) {
		return eventlog.Standing{}, descriptorLimitError()
	}
	// Any other failure is this session's alone, and a read of it says what is wrong.
	return eventlog.Standing{Version: max(1, maphash.Comparable(versionSeed, shape)), Writer: writer.String()}, nil
}

// shape returns as much as it could see.
func (f folder) shape() (shape logShape, err error) {
	dir, err := os.Stat(f.walPath())
	if err != nil {
		return shape, err
	}
	shape.segmentsChanged = dir.ModTime().UnixNano()
	segments, err := f.listSegments()
	if len(segments) == 0 {
		return shape, errors.Join(err, fs.ErrNotExist)
	}
	shape.segment = segments[len(segments)-1]
	tail, err := os.Stat(f.segmentPath(shape.segment))
	if err != nil {
		return shape, err
	}
	shape.tailChanged, shape.tailSize = tail.ModTime().UnixNano(), tail.Size()
	return shape, nil
}

// dateUniquely tells a new log from an earlier one under the same id, even within one tick of the file system's clock.
func (f folder) dateUniquely() {
	_ = os.Chtimes(f.walPath(), time.Time{}, time.Now().Add(-rand.N(time.Millisecond)))
}
