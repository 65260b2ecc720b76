package main

import (
	"errors"
	"fmt"
	"path/filepath"
	"time"

	"github.com/refold/refold/host"
)

const (
	// nearlyFullSegment is nine tenths of a segment of the default size.
	nearlyFullSegment = 9 << 20 / 10
	// gapBetweenAcks lets the machine fall idle before each ack that is timed.
	gapBetweenAcks = 30 * time.Millisecond
)

// measurePause times the first ack after a pause, in sessions whose segment is nearly full and in fresh ones.
func (s *suite) measurePause() error {
	_, err := s.inNewDir(func(dir string) error {
		runtime, err := diskAgent(dir, &script{lastMessageOnly: true})
		if err != nil {
			return err
		}
		return errors.Join(s.comparePausedSessions(dir, runtime), runtime.Close())
	})
	return err
}

func (s *suite) comparePausedSessions(dir string, runtime *refoldAgent) error {
	pairs := 4*s.rounds - 3
	var full, fresh []host.ID
	for range pairs {
		filled, fillErr := fillSegment(dir, runtime)
		young, growErr := growSession(runtime, 1)
		if err := errors.Join(fillErr, growErr); err != nil {
			return err
		}
		full = append(full, filled)
		fresh = append(fresh, young)
	}
	time.Sleep(s.pause)

	ackOfNext := func(sessions []host.ID) timing {
		return func() (time.Duration, error) {
			session, turn := sessions[0], host.NewID()
			sessions = sessions[1:]
			time.Sleep(gapBetweenAcks)
			took, err := timed(func() error { return runtime.submit(session, turn) })
			if err != nil {
				return 0, err
			}
			_, err = runtime.answerOf(session, turn)
			return took, err
		}
	}
	measure := fmt.Sprintf("An ack after %g idle seconds: a nearly full segment against a fresh session", s.pause.Seconds())
	return s.race(measure, pairs, ackOfNext(full), ackOfNext(fresh))
}

// fillSegment returns a new session whose first segment is nearly full.
func fillSegment(dir string, runtime agentRuntime) (host.ID, error) {
	session, err := growSession(runtime, 1)
	if err != nil {
		return session, err
	}
	for {
		size, err := diskUse(filepath.Join(dir, "sessions", session.String(), "wal"))
		if err != nil || size >= nearlyFullSegment {
			return session, err
		}
		if err := runTurns(runtime, session, 5); err != nil {
			return session, err
		}
	}
}
