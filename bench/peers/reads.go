package main

import (
	"fmt"
	"path/filepath"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/refold/refold/bench"
)

func on(stored bench.Stored, measure func(bench.Stored) (time.Duration, error)) timing {
	return func() (time.Duration, error) { return measure(stored) }
}

func (s *suite) fill(sessions, events int, ending bench.Ending) (bench.Stored, error) {
	return bench.Fill(filepath.Join(s.dir, fmt.Sprintf("stored-%d-%d-%t", sessions, events, ending)), sessions, events, ending)
}

func count(n int) string { return humanize.Comma(int64(n)) }

func (s *suite) measureLongLog() error {
	short, err := s.fill(1, s.shortLog, bench.Closed)
	if err != nil {
		return err
	}
	long, err := s.fill(1, s.longLog, bench.Closed)
	if err != nil {
		return err
	}
	lines := filepath.Join(s.dir, "events.jsonl")
	if err := long.WriteJSONLines(lines); err != nil {
		return err
	}
	decode := func() (time.Duration, error) { return bench.DecodeJSONLines(lines) }
	// The kills fall at different distances from the last snapshot.
	steers := 0
	resumeKilled := func() (time.Duration, error) {
		steers += 600
		if err := long.Kill(steers); err != nil {
			return 0, err
		}
		return s.binary.Resume(long)
	}
	events := count(s.longLog) + " events"
	sizes := events + " against " + count(s.shortLog)
	for _, r := range []struct {
		measure string
		rounds  int
		a, b    timing
	}{
		{"Reading " + events + ": decoding JSON Lines against a full replay and fold", s.rounds, decode, long.Replay},
		{"A page of 100 from the middle: " + sizes, 4*s.rounds + 1, on(long, s.binary.Page), on(short, s.binary.Page)},
		{"Spawn to resume ack: " + sizes, 4*s.rounds + 1, on(long, s.binary.Resume), on(short, s.binary.Resume)},
		{"Spawn to resume ack after a kill, " + events + ", against a full replay", s.rounds, resumeKilled, long.Replay},
	} {
		if err := s.race(r.measure, r.rounds, r.a, r.b); err != nil {
			return err
		}
	}
	return nil
}

func (s *suite) measureLists() error {
	const events = 20
	for _, ending := range []bench.Ending{bench.Closed, bench.Killed} {
		small, err := s.fill(s.sessions, events, ending)
		if err != nil {
			return err
		}
		large, err := s.fill(10*s.sessions, events, ending)
		if err != nil {
			return err
		}
		measure := fmt.Sprintf("First page of a list: %s sessions against %s", count(10*s.sessions), count(s.sessions))
		if ending == bench.Killed {
			measure += ", all crashed"
		}
		if err := s.race(measure, s.rounds+2, on(large, s.binary.List), on(small, s.binary.List)); err != nil {
			return err
		}
	}
	return nil
}
