package main

import (
	"errors"
	"fmt"
	"time"

	"github.com/refold/refold/eventlog/ring"
)

// shortSessionTurns is the length of the session that a long one is compared with, and how many turns are timed at a stretch.
const shortSessionTurns = 10

// measureLongSession compares a model call late in a session with one early in it.
// The ring is the stricter test, since no sync hides the engine's own work there.
func (s *suite) measureLongSession() error {
	script := &script{lastMessageOnly: true}
	_, err := s.inNewDir(func(dir string) error {
		runtime, err := openRefoldAgent(dir, script)
		if err != nil {
			return err
		}
		return errors.Join(s.compareSessionLengths("on disk", runtime), runtime.Close())
	})
	if err != nil {
		return err
	}
	runtime, err := newRefoldAgent(ring.New(2<<30), script)
	if err != nil {
		return err
	}
	return errors.Join(s.compareSessionLengths("on the ring", runtime), runtime.Close())
}

// compareSessionLengths takes the cost of a model call to be half of the mean time of a turn.
func (s *suite) compareSessionLengths(where string, runtime agentRuntime) error {
	const stretches, callsPerTurn = 10, 2
	long, err := growSession(runtime, s.longSession)
	if err != nil {
		return err
	}
	var late, early samples
	for range s.rounds {
		var lateTotal, earlyTotal time.Duration
		for range stretches {
			young, err := growSession(runtime, shortSessionTurns-1)
			if err != nil {
				return err
			}
			earlyTook, earlyErr := timed(func() error { return runTurns(runtime, young, shortSessionTurns) })
			lateTook, lateErr := timed(func() error { return runTurns(runtime, long, shortSessionTurns) })
			if err := errors.Join(earlyErr, lateErr); err != nil {
				return err
			}
			earlyTotal += earlyTook
			lateTotal += lateTook
		}
		const calls = stretches * shortSessionTurns * callsPerTurn
		late = append(late, lateTotal.Seconds()/calls)
		early = append(early, earlyTotal.Seconds()/calls)
	}
	measure := fmt.Sprintf("A model call %s: from turn %s against from turn %d", where, count(s.longSession), shortSessionTurns)
	s.compare(measure, duration, late, early)
	return nil
}
