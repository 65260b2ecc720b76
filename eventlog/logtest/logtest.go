// Package logtest is the suite that every [eventlog.Store] must pass.
package logtest

import (
	"bytes"
	"errors"
	"slices"
	"sync"
	"testing"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/event"
)

// Run tests the stores that newStore returns. Each must be empty, with room for a few megabytes.
// The tests of faults run if the store is wrapped to be a [LeaseBreaker] or an [AnswerLoser].
func Run(t *testing.T, newStore func(*testing.T) eventlog.Store) {
	for name, test := range map[string]func(*suite){
		"ReadsBackWhatWasAppended":       (*suite).readsBack,
		"AppendNamesItsPosition":         (*suite).appendNamesPosition,
		"CreateIsWholeOrNothing":         (*suite).createIsWhole,
		"CreateNeverReplaces":            (*suite).createNeverReplaces,
		"CreateMayStartAtAnyPosition":    (*suite).createAnywhere,
		"UnknownSessionIsNotFound":       (*suite).notFound,
		"OneWriterAtATime":               (*suite).oneWriter,
		"ReadersWorkBesideTheWriter":     (*suite).readersBesideWriter,
		"PruneKeepsAllFromTheFloor":      (*suite).prune,
		"ACacheIsRightOrMissing":         (*suite).caches,
		"CloseKeepsTheLogOnlyIfDurable":  (*suite).closing,
		"TheCallerKeepsItsPayloadBuffer": (*suite).payloadIsCopied,
		"ClosingIsNoLossOfTheLease":      (*suite).closingIsNoLoss,
		"ALostLeaseStoresNothing":        (*suite).lostLease,
		"ALostAnswerNeverStoresTwice":    (*suite).unknownOutcome,
		"ARequestReachesTheWriter":       (*suite).relayReachesTheWriter,
		"ARequestEndsWithEitherSide":     (*suite).relayEndsWithEitherSide,
		"ASurveyShowsEveryChange":        (*suite).surveyShowsEveryChange,
		"ASurveyNamesTheWriter":          (*suite).surveyNamesTheWriter,
		"AFenceStopsTheWriter":           (*suite).fenceStopsTheWriter,
		"APurgeSparesALaterSession":      (*suite).purgeSparesALaterSession,
		"AProbeLeavesNothing":            (*suite).probeLeavesNothing,
		"SpareLogsAreFinite":             (*suite).spareLogsAreFinite,
	} {
		t.Run(name, func(t *testing.T) { test(&suite{t, newStore(t)}) })
	}
}

type suite struct {
	*testing.T
	store eventlog.Store
}

var session = event.ID{1}

// eventsPerCommit is the size of every commit here, so that commit n starts at a known position.
const eventsPerCommit = 3

// commit returns commit n, from 0. A store does not look into payloads.
func commit(n int) eventlog.Commit {
	return eventlog.Commit{First: event.Seq(n*eventsPerCommit + 1), Count: eventsPerCommit, Time: event.Time(1000 - n), Payload: bytes.Repeat([]byte{byte(n)}, 50+n)}
}

func commits(numbers ...int) eventlog.Commits {
	return func(yield func(eventlog.Commit, error) bool) {
		for _, n := range numbers {
			if !yield(commit(n), nil) {
				return
			}
		}
	}
}

func span(first, last int) (numbers []int) {
	for n := first; n <= last; n++ {
		numbers = append(numbers, n)
	}
	return numbers
}

func reversed(numbers []int) []int {
	slices.Reverse(numbers)
	return numbers
}

func (s *suite) must(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func wantError[E error](s *suite, err error) E {
	s.Helper()
	typed, ok := errors.AsType[E](err)
	if !ok {
		s.Fatalf("got %v, want a %T", err, typed)
	}
	return typed
}

// createLog returns a log of commits 0 to last.
func (s *suite) createLog(last int) eventlog.Log {
	s.Helper()
	log, err := s.store.Create(s.Context(), session, commits(0))
	s.must(err)
	s.Cleanup(func() { _ = log.Close() })
	for n := 1; n <= last; n++ {
		s.must(log.Append(s.Context(), commit(n)))
	}
	return log
}

// readNumbers checks each commit against what was appended, and returns which they were.
func (s *suite) readNumbers(run eventlog.Commits) (numbers []int, err error) {
	s.Helper()
	for got, err := range run {
		if err != nil {
			return numbers, err
		}
		n := int(got.First) / eventsPerCommit
		if want := commit(n); got.First != want.First || got.Count != want.Count || got.Time != want.Time || !bytes.Equal(got.Payload, want.Payload) {
			s.Errorf("read %+v, want %+v", got, want)
		}
		numbers = append(numbers, n)
	}
	return numbers, nil
}

func (s *suite) wantCommits(run eventlog.Commits, want []int) {
	s.Helper()
	if got, err := s.readNumbers(run); err != nil || !slices.Equal(got, want) {
		s.Fatalf("read commits %v and %v, want %v", got, err, want)
	}
}

func (s *suite) readsBack() {
	log := s.createLog(20)
	s.rest(log)
	s.must(log.Append(s.Context(), commit(21)))
	reader, err := s.store.Read(s.Context(), session)
	s.must(err)
	for _, r := range []eventlog.Reader{log, reader} {
		if floor, err := r.Floor(s.Context()); floor != 1 || err != nil || r.Head() != commit(21).Last() {
			s.Fatalf("the log spans %d to %d (%v)", floor, r.Head(), err)
		}
		for seq := event.Seq(1); seq <= r.Head(); seq++ {
			n := int(seq-1) / eventsPerCommit
			s.wantCommits(r.Forward(s.Context(), seq), span(n, 21))
			s.wantCommits(r.Backward(s.Context(), seq), reversed(span(0, n)))
		}
		s.wantCommits(r.Forward(s.Context(), r.Head()+1), nil)
		s.wantCommits(r.Backward(s.Context(), 0), nil)
	}
}

func (s *suite) appendNamesPosition() {
	log := s.createLog(1)
	for _, wrong := range []eventlog.Commit{commit(1), commit(3), {First: commit(2).First}} {
		_ = wantError[*eventlog.PositionError](s, log.Append(s.Context(), wrong))
	}
	s.must(log.Append(s.Context(), commit(2)))
	s.wantCommits(log.Forward(s.Context(), 1), span(0, 2))
}

func (s *suite) createIsWhole() {
	broken := errors.New("the source broke")
	_, err := s.store.Create(s.Context(), session, func(yield func(eventlog.Commit, error) bool) {
		_ = yield(commit(0), nil) && yield(eventlog.Commit{}, broken)
	})
	if !errors.Is(err, broken) {
		s.Fatalf("got %v, want the source's error", err)
	}
	for _, wrong := range []eventlog.Commits{commits(), commits(0, 2)} {
		_, err = s.store.Create(s.Context(), session, wrong)
		_ = wantError[*eventlog.PositionError](s, err)
	}
	if ids, err := s.store.List(s.Context()); len(ids) > 0 || err != nil {
		s.Fatalf("a failed Create left %v (%v)", ids, err)
	}
	s.wantCommits(s.createLog(0).Forward(s.Context(), 1), span(0, 0))
}

func (s *suite) createNeverReplaces() {
	errs := make([]error, 8)
	var wg sync.WaitGroup
	for i := range errs {
		wg.Go(func() {
			log, err := s.store.Create(s.Context(), session, commits(0, 1))
			errs[i] = err
			if err == nil {
				s.Cleanup(func() { _ = log.Close() })
			}
		})
	}
	wg.Wait()
	losers := slices.DeleteFunc(errs, func(err error) bool { return err == nil })
	if len(losers) != 7 {
		s.Fatalf("%d of 8 racing creators lost", len(losers))
	}
	for _, err := range losers {
		_ = wantError[*eventlog.ExistsError](s, err)
	}
	if ids, err := s.store.List(s.Context()); !slices.Equal(ids, []event.ID{session}) {
		s.Fatalf("listed %v (%v)", ids, err)
	}
}

func (s *suite) createAnywhere() {
	log, err := s.store.Create(s.Context(), session, commits(5, 6))
	s.must(err)
	defer func() { s.must(log.Close()) }()
	s.wantTruncated(log, 5, 6)
}

// wantTruncated checks a log that holds commits first to last, and has lost those before.
func (s *suite) wantTruncated(log eventlog.Reader, first, last int) {
	s.Helper()
	floor := commit(first).First
	s.wantCommits(log.Forward(s.Context(), floor), span(first, last))
	_, forward := s.readNumbers(log.Forward(s.Context(), floor-1))
	kept, backward := s.readNumbers(log.Backward(s.Context(), log.Head()))
	if wantError[*eventlog.TruncatedError](s, forward).Floor != floor || wantError[*eventlog.TruncatedError](s, backward).Floor != floor ||
		!slices.Equal(kept, reversed(span(first, last))) {
		s.Fatalf("with a floor of %d: forward gave %v, and backward %v and %v", floor, forward, kept, backward)
	}
}

func (s *suite) notFound() {
	_, opening := s.store.Open(s.Context(), session)
	_, reading := s.store.Read(s.Context(), session)
	_, probing := s.store.Leased(s.Context(), session)
	for _, err := range []error{opening, reading, probing, s.store.Delete(s.Context(), session)} {
		_ = wantError[*eventlog.NotFoundError](s, err)
	}
}

func (s *suite) oneWriter() {
	s.rest(s.createLog(0))
	_, err := s.store.Open(s.Context(), session)
	_ = wantError[*eventlog.InUseError](s, err)
	_ = wantError[*eventlog.InUseError](s, s.store.Delete(s.Context(), session))
	if leased, err := s.store.Leased(s.Context(), session); !leased {
		s.Fatalf("a held log is not leased (%v)", err)
	}
}

func (s *suite) readersBesideWriter() {
	const last = 100
	log, stop := s.createLog(0), make(chan struct{})
	var wg sync.WaitGroup
	defer wg.Wait()
	defer close(stop)
	for range 2 {
		wg.Go(func() {
			for seen, stopped := 0, false; !stopped; {
				select {
				case <-stop:
					stopped = true
				default:
				}
				reader, err := s.store.Read(s.Context(), session)
				var got []int
				if err == nil {
					got, err = s.readNumbers(reader.Forward(s.Context(), 1))
				}
				if err != nil || len(got) < seen || !slices.Equal(got, span(0, len(got)-1)) {
					s.Errorf("after seeing %d commits, a reader got %v and %v", seen, got, err)
					return
				}
				seen = len(got)
			}
		})
	}
	for n := 1; n <= last; n++ {
		s.must(log.Append(s.Context(), commit(n)))
	}
}

func (s *suite) prune() {
	log := s.createLog(30)
	wanted := commit(20).First + 1
	s.must(log.Prune(s.Context(), wanted))
	s.must(log.Append(s.Context(), commit(31)))
	floor, err := log.Floor(s.Context())
	if err != nil || floor > wanted {
		s.Fatalf("pruning before %d left a floor of %d (%v)", wanted, floor, err)
	}
	if floor == 1 {
		s.wantCommits(log.Forward(s.Context(), 1), span(0, 31))
	} else {
		s.wantTruncated(log, int(floor)/eventsPerCommit, 31)
	}
}

func (s *suite) caches() {
	log := s.createLog(10)
	want := eventlog.Cache{At: commit(4).Last(), Data: []byte("derived")}
	s.must(log.PutCache(s.Context(), eventlog.StateCache, want))
	if got, ok := log.Cache(s.Context(), eventlog.StateCache); ok && (got.At != want.At || !bytes.Equal(got.Data, want.Data)) {
		s.Fatalf("got the cache %+v, want %+v", got, want)
	}
	if got, ok := log.Cache(s.Context(), eventlog.LedgerCache); ok {
		s.Fatalf("got %+v from a cache that was never put", got)
	}
}

func (s *suite) closing() {
	log := s.createLog(3)
	if (log.Location() != "") != s.store.Durable() {
		s.Fatalf("a store whose Durable is %v has the location %q", s.store.Durable(), log.Location())
	}
	s.must(log.Close())
	err := log.Append(s.Context(), commit(4))
	if err == nil {
		s.Fatal("a closed log took a commit")
	}
	if s.store.Durable() {
		again, err := s.store.Open(s.Context(), session)
		s.must(err)
		s.must(again.Append(s.Context(), commit(4)))
		s.wantCommits(again.Forward(s.Context(), 1), span(0, 4))
		s.must(again.Close())
		s.must(s.store.Delete(s.Context(), session))
	}
	s.notFound()
}

func (s *suite) payloadIsCopied() {
	log, c := s.createLog(0), commit(1)
	s.must(log.Append(s.Context(), c))
	clear(c.Payload)
	s.wantCommits(log.Forward(s.Context(), 1), span(0, 1))
}

func (s *suite) rest(log eventlog.Log) {
	if rester := log.Abilities().Rester; rester != nil {
		s.must(rester.Rest())
	}
}
