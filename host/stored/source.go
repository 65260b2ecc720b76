// Package stored reads and maintains sessions as a store holds them: views, replays, snapshots,
// checks, prunes, repairs, imports and the copy that a fork starts from. It runs nothing.
//
// A service needs only its [View], which package host returns, and the types that a view's methods return.
package stored

import (
	"context"
	"errors"
	"sync"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/projections"
)

// Source is the sessions of one store. It needs a Store and a Monitor, and WakeParent if it is written to.
type Source struct {
	Store   eventlog.Store
	Monitor Monitor
	// WakeParent has a child's parent store a command. The child's commit waits for that, and fails with it.
	WakeParent func(child *fold.Header, command fold.WakeParent) error
	// WithSpans says that the Monitor reads [Commit.Spans], which are otherwise left out.
	WithSpans bool
}

// Monitor is told what happens to a [Source], from many goroutines. Its methods must not block.
type Monitor interface {
	// Committed is called for each commit that is appended, once it is stored and before anybody else knows of it.
	Committed(Commit)
	AppendFailed(session event.ID, err error)
	CacheFailed(session event.ID, err error)
	CorruptionFound()
}

// Commit is what has just been stored. Its parts are valid only during the call that is given it.
type Commit struct {
	State  *fold.State // after the events
	Events []event.Event
	Spans  []projections.Span // that the events end
	Time   event.Time
	Bytes  int
}

// reportCorruption returns err, having told the monitor if it is corruption.
func (s *Source) reportCorruption(err error) error {
	if is[*eventlog.CorruptError](err) {
		s.Monitor.CorruptionFound()
	}
	return err
}

// Workers is how many sessions are read, loaded or closed at once. That work waits on the store, so it is more than the cores.
const Workers = 16

// InParallel calls do for each index below n, on up to [Workers] goroutines.
func InParallel(n int, do func(i int) error) error {
	errs := make([]error, n)
	var wg sync.WaitGroup
	for first := range min(n, Workers) {
		wg.Go(func() {
			for i := first; i < n; i += Workers {
				errs[i] = do(i)
			}
		})
	}
	wg.Wait()
	return errors.Join(errs...)
}

// Survey is [eventlog.Surveyor]'s for any store. One that lacks the ability is asked about each session in turn.
func (s *Source) Survey(ctx context.Context, sessions []event.ID) ([]eventlog.Standing, error) {
	if surveyor := s.Store.Abilities().Surveyor; surveyor != nil {
		return surveyor.Survey(ctx, sessions)
	}
	standings := make([]eventlog.Standing, len(sessions))
	return standings, InParallel(len(sessions), func(i int) (err error) {
		standings[i], err = s.standingOf(ctx, sessions[i])
		if is[*eventlog.NotFoundError](err) {
			return nil
		}
		return err
	})
}

func (s *Source) standingOf(ctx context.Context, id event.ID) (eventlog.Standing, error) {
	leased, err := s.Store.Leased(ctx, id)
	if err != nil {
		return eventlog.Standing{}, err
	}
	log, err := s.Store.Read(ctx, id)
	if err != nil {
		return eventlog.Standing{}, err
	}
	standing := eventlog.Standing{Version: uint64(log.Head())}
	if leased {
		standing.Writer = id.String() // Which logs share a writer is not known.
	}
	return standing, nil
}

// ReadEach is [eventlog.BatchReader]'s for any store. One that lacks the ability gives only nil readers, which are then read one by one.
func (s *Source) ReadEach(ctx context.Context, sessions []event.ID, caches ...eventlog.CacheKind) ([]eventlog.Reader, error) {
	if batch := s.Store.Abilities().BatchReader; batch != nil && len(sessions) > 0 {
		return batch.ReadEach(ctx, sessions, caches...)
	}
	return make([]eventlog.Reader, len(sessions)), nil
}

// Reader returns read if that is not nil, and otherwise reads the session's log.
func (s *Source) Reader(ctx context.Context, id event.ID, read eventlog.Reader) (eventlog.Reader, error) {
	if read != nil {
		return read, nil
	}
	log, err := s.Store.Read(ctx, id)
	return log, s.reportCorruption(err)
}
