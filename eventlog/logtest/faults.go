package logtest

import (
	"time"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/event"
)

// LeaseBreaker is a store under test whose leases can end without a Close.
type LeaseBreaker interface {
	// BreakLease frees a session's lease without its writer's knowledge, as a long pause
	// would. It returns another host's store of the same sessions.
	BreakLease(session event.ID) eventlog.Store
}

// AnswerLoser is a store under test whose medium can store a commit and fail to say so.
type AnswerLoser interface {
	// LoseAnswer makes that happen to the next append of a commit with this payload.
	LoseAnswer(payload []byte)
}

// lossTimeout only keeps a broken store from hanging the test.
const lossTimeout = time.Minute

func (s *suite) closingIsNoLoss() {
	log := s.createLog(0)
	expiring := log.Abilities().Expiring
	if expiring == nil {
		s.Skip("the store's leases do not expire")
	}
	expiring.OnLeaseLost(func(err error) { s.Errorf("the writer was told: %v", err) })
	s.must(expiring.CheckLease(s.Context()))
	s.must(log.Close())
	if expiring.CheckLease(s.Context()) == nil {
		s.Fatal("a closed log says that it holds its lease")
	}
}

func (s *suite) lostLease() {
	breaker, ok := s.store.(LeaseBreaker)
	if !ok {
		s.Skip("the store is no LeaseBreaker")
	}
	old := s.createLog(2)
	losses := make(chan error, 2)
	expiring := old.Abilities().Expiring
	expires := expiring != nil
	if expires {
		expiring.OnLeaseLost(func(err error) { losses <- err })
	}
	other := breaker.BreakLease(session)
	successor, err := other.Open(s.Context(), session)
	s.must(err)
	defer func() { s.must(successor.Close()) }()

	// The position is right, so only the lease can stop this commit.
	stale := commit(3)
	stale.Payload = []byte("from the old writer")
	_ = wantError[*eventlog.LeaseLostError](s, old.Append(s.Context(), stale))
	_ = wantError[*eventlog.LeaseLostError](s, old.Append(s.Context(), stale))
	_ = wantError[*eventlog.LeaseLostError](s, old.Prune(s.Context(), commit(2).First))
	_ = old.PutCache(s.Context(), eventlog.StateCache, eventlog.Cache{At: commit(2).Last(), Data: []byte("stale")})
	if expires {
		_ = wantError[*eventlog.LeaseLostError](s, expiring.CheckLease(s.Context()))
		expiring.OnLeaseLost(func(err error) { losses <- err })
		s.awaitLoss(losses)
		s.awaitLoss(losses)
	}

	_ = old.Close()
	if leased, err := other.Leased(s.Context(), session); !leased {
		s.Fatalf("closing the old writer freed its successor's lease (%v)", err)
	}
	if cache, ok := successor.Cache(s.Context(), eventlog.StateCache); ok {
		s.Fatalf("the old writer stored the cache %q", cache.Data)
	}
	s.must(successor.Append(s.Context(), commit(3)))
	s.wantCommits(successor.Forward(s.Context(), 1), span(0, 3))
}

func (s *suite) awaitLoss(losses <-chan error) {
	s.Helper()
	select {
	case err := <-losses:
		_ = wantError[*eventlog.LeaseLostError](s, err)
	case <-time.After(lossTimeout):
		s.Fatal("the writer was not told that it lost its lease")
	}
}

// unknownOutcome accepts a store that finds the commit and succeeds, and one that fails until it is opened again.
func (s *suite) unknownOutcome() {
	loser, ok := s.store.(AnswerLoser)
	if !ok {
		s.Skip("the store is no AnswerLoser")
	}
	log := s.createLog(1)
	loser.LoseAnswer(commit(2).Payload)
	appendErr := log.Append(s.Context(), commit(2))
	if appendErr != nil {
		for _, next := range []eventlog.Commit{commit(2), commit(3)} {
			err := log.Append(s.Context(), next)
			if err == nil {
				s.Fatal("a log took a commit after one whose outcome is unknown")
			}
		}
		_ = log.Close()
		reopened, err := s.store.Open(s.Context(), session)
		s.must(err)
		defer func() { s.must(reopened.Close()) }()
		log = reopened
		if log.Head() == commit(1).Last() {
			s.must(log.Append(s.Context(), commit(2)))
		}
	}
	s.must(log.Append(s.Context(), commit(3)))
	reader, err := s.store.Read(s.Context(), session)
	s.must(err)
	s.wantCommits(reader.Forward(s.Context(), 1), span(0, 3))
}
