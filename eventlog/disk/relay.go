package disk

import (
	"context"
	"errors"
	"math/rand/v2"
	"path/filepath"
	"strconv"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/disk/internal/relay"
	"github.com/refold/refold/eventlog/event"
)

// writerID names one process's store. It signs that store's leases, and is the name of its socket.
type writerID int64

const (
	noWriter writerID = 0
	// unsignedWriter holds a lease that bears no name, as those of Refold 0.2.0 do.
	unsignedWriter writerID = -1
)

// newWriterID returns an id that is also a valid offset in a file.
func newWriterID() writerID { return writerID(1 + rand.Int64N(1<<62)) }

func (id writerID) String() string {
	if id == noWriter {
		return ""
	}
	return strconv.FormatInt(int64(id), 16)
}

func (s *Store) relayDir() string { return filepath.Join(s.root, "relay") }

// Ask implements [eventlog.Relay].
func (s *Store) Ask(ctx context.Context, session event.ID, request []byte) ([]byte, error) {
	writer, err := s.folder(session).writer()
	if err != nil && !isMissing(err) {
		return nil, storageError("look at the session's lock", err)
	}
	if writer == noWriter || writer == unsignedWriter {
		return nil, eventlog.ErrNotAnswered
	}
	answer, err := relay.Ask(ctx, s.relayDir(), writer.String(), session, request)
	if err == nil || errors.Is(err, eventlog.ErrNotAnswered) || errors.Is(err, ctx.Err()) {
		return answer, err
	}
	return nil, storageError("reach the host that has the session", err)
}

// HandleRequests implements [eventlog.Answerer].
func (l *log) HandleRequests(handler eventlog.Handler) {
	l.cacheMu.Lock()
	defer l.cacheMu.Unlock()
	if l.closed {
		return
	}
	stopEarlier := l.stopAnswering
	l.stopAnswering = l.store.relay.Handle(l.session, func(ctx context.Context, request []byte) []byte {
		// The session may have been fenced while the request was on its way.
		if err := l.checkFolder(); err != nil {
			return nil
		}
		return handler(ctx, request)
	})
	if stopEarlier != nil {
		stopEarlier()
	}
}
