package logtest

import (
	"bytes"
	"context"
	"errors"
	"math"
	"slices"
	"sync"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/event"
)

// need returns an ability, or skips the test if the store lacks it.
func need[A comparable](s *suite, ability A) A {
	var none A
	if ability == none {
		s.Skip("the store lacks this ability")
	}
	return ability
}

func exclaim(_ context.Context, request []byte) []byte { return append(request, '!') }

func (s *suite) wantNoAnswer(when string) {
	s.Helper()
	if answer, err := s.store.Abilities().Relay.Ask(s.Context(), session, []byte("hello")); !errors.Is(err, eventlog.ErrNotAnswered) {
		s.Fatalf("%s, a request got %q and %v", when, answer, err)
	}
}

func (s *suite) relayReachesTheWriter() {
	relay := need(s, s.store.Abilities().Relay)
	s.wantNoAnswer("with no session")
	log := s.createLog(0)
	s.wantNoAnswer("with no handler")
	log.Abilities().Answerer.HandleRequests(exclaim)
	var senders sync.WaitGroup
	for n, size := range []int{1, 100, 100, 1 << 20} {
		senders.Go(func() {
			request := bytes.Repeat([]byte{byte(n)}, size)
			if answer, err := relay.Ask(s.Context(), session, request); err != nil || !bytes.Equal(answer, append(request, '!')) {
				s.Errorf("a request of %d bytes got %d and %v", size, len(answer), err)
			}
		})
	}
	senders.Wait()
	s.must(log.Close())
	s.wantNoAnswer("after a close")

	log, err := s.store.Open(s.Context(), session)
	s.must(err)
	defer func() { s.must(log.Close()) }()
	log.Abilities().Answerer.HandleRequests(func(context.Context, []byte) []byte { return nil })
	s.wantNoAnswer("with an empty answer")
}

func (s *suite) relayEndsWithEitherSide() {
	relay := need(s, s.store.Abilities().Relay)
	log := s.createLog(0)
	asking, giveUp := context.WithCancel(s.Context())
	defer giveUp()
	handlerEnded := make(chan struct{})
	endHandler := sync.OnceFunc(func() { close(handlerEnded) })
	log.Abilities().Answerer.HandleRequests(func(leased context.Context, _ []byte) []byte {
		giveUp()
		<-leased.Done()
		endHandler()
		return nil
	})
	if _, err := relay.Ask(asking, session, []byte("hello")); !errors.Is(err, context.Canceled) {
		s.Fatalf("a sender that gave up got %v", err)
	}
	s.must(log.Close())
	<-handlerEnded
}

func (s *suite) survey(sessions ...event.ID) []eventlog.Standing {
	s.Helper()
	standings, err := need(s, s.store.Abilities().Surveyor).Survey(s.Context(), sessions)
	if err != nil || len(standings) != len(sessions) {
		s.Fatalf("a survey of %d sessions gave %v and %v", len(sessions), standings, err)
	}
	return standings
}

func (s *suite) surveyShowsEveryChange() {
	seen := map[uint64]bool{0: true}
	wantNew := func(after string) {
		s.Helper()
		version := s.survey(session)[0].Version
		if seen[version] {
			s.Fatalf("after %s, the version is %d again", after, version)
		}
		seen[version] = true
	}
	for range 2 {
		if got := s.survey(session)[0]; got != (eventlog.Standing{}) {
			s.Fatalf("a session that does not exist stands at %+v", got)
		}
		log := s.createLog(0)
		wantNew("a create")
		for n := 1; n <= 5; n++ {
			s.rest(log)
			s.must(log.Append(s.Context(), commit(n)))
			wantNew("an append")
		}
		s.must(log.Close())
		if s.store.Durable() {
			s.must(s.store.Delete(s.Context(), session))
		}
	}
}

func (s *suite) surveyNamesTheWriter() {
	first, unknown, neighbour := s.createLog(0), event.ID{2}, event.ID{3}
	second, err := s.store.Create(s.Context(), neighbour, commits(0))
	s.must(err)
	defer func() { s.must(second.Close()) }()
	got := s.survey(session, unknown, neighbour)
	if got[0].Writer == "" || got[0].Writer != got[2].Writer || got[1] != (eventlog.Standing{}) {
		s.Fatalf("two logs of one process, around an unknown one, stand at %+v", got)
	}
	s.must(first.Close())
	if got := s.survey(session, neighbour); got[0].Writer != "" || got[1].Writer == "" {
		s.Fatalf("a closed log and an open one stand at %+v", got)
	}
}

func (s *suite) wantFenced(want ...event.ID) {
	s.Helper()
	if got, err := s.store.Abilities().Fencer.Fenced(s.Context()); err != nil || !slices.Equal(got, want) {
		s.Fatalf("the fenced sessions are %v (%v), want %v", got, err, want)
	}
}

// wantGone checks that nothing shows the session.
func (s *suite) wantGone() {
	s.Helper()
	s.notFound()
	if ids, err := s.store.List(s.Context()); len(ids) > 0 || err != nil {
		s.Fatalf("listed %v (%v)", ids, err)
	}
	abilities := s.store.Abilities()
	if abilities.Relay != nil {
		s.wantNoAnswer("behind a fence")
	}
	if abilities.Surveyor != nil && s.survey(session)[0] != (eventlog.Standing{}) {
		s.Fatal("a survey shows a fenced session")
	}
	if abilities.Catalog != nil {
		for row, err := range abilities.Catalog.Find(s.Context(), eventlog.Query{}, describeBare) {
			s.Fatalf("the catalog yields %+v and %v", row, err)
		}
	}
}

func describeBare(_ context.Context, session event.ID) (eventlog.Listing, error) {
	return eventlog.Listing{Session: session, Updated: 1}, nil
}

func (s *suite) fenceStopsTheWriter() {
	fencer := need(s, s.store.Abilities().Fencer)
	log := s.createLog(8)
	if answerer := log.Abilities().Answerer; answerer != nil {
		answerer.HandleRequests(exclaim)
	}
	s.wantFenced()
	for range 2 {
		s.must(fencer.Fence(s.Context(), session))
		s.wantGone()
		s.wantFenced(session)
		_ = wantError[*eventlog.LeaseLostError](s, log.Append(s.Context(), commit(9)))
	}
	for range 2 {
		s.must(fencer.Purge(s.Context(), session))
		s.wantGone()
		s.wantFenced()
	}
}

func (s *suite) purgeSparesALaterSession() {
	fencer := need(s, s.store.Abilities().Fencer)
	old := s.createLog(0)
	s.must(fencer.Fence(s.Context(), session))
	s.must(fencer.Purge(s.Context(), session))
	later := s.createLog(0)
	_ = wantError[*eventlog.LeaseLostError](s, old.Append(s.Context(), commit(1)))
	_ = old.Close()
	s.must(fencer.Purge(s.Context(), session))
	s.must(later.Append(s.Context(), commit(1)))
	s.wantCommits(later.Forward(s.Context(), 1), span(0, 1))
}

func (s *suite) probeLeavesNothing() {
	s.must(need(s, s.store.Abilities().Prober).Probe(s.Context()))
	if ids, err := s.store.List(s.Context()); len(ids) > 0 || err != nil {
		s.Fatalf("a probe left %v (%v)", ids, err)
	}
}

func (s *suite) spareLogsAreFinite() {
	limited := need(s, s.store.Abilities().Limited)
	s.must(limited.CheckSpare(1))
	_ = wantError[*eventlog.LimitError](s, limited.CheckSpare(math.MaxInt32))
	s.createLog(0)
}
