package main

import (
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/refold/refold/host"
)

// sleepingRuntime is a runtime whose tool can sleep durably, until [script.wakeAt].
type sleepingRuntime interface {
	agentRuntime
	// submit starts a turn, and does not wait for it.
	submit(session, turn host.ID) error
	// awaitIdle returns once the end of each submitted turn is stored.
	awaitIdle() error
}

// measureTimers compares how fast turns end whose timers all fall due at the same moment.
func (s *suite) measureTimers() (err error) {
	if err := s.compareTimers("on disk", refoldRuntime, dbosRuntime); err != nil {
		return err
	}
	cluster, err := s.launchPostgres()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, cluster.Close()) }()
	ours, theirs := runtimesOn(cluster)
	return s.compareTimers("on PostgreSQL", ours, theirs)
}

func (s *suite) compareTimers(where string, ours, theirs *runtimeContender) error {
	rates := map[*runtimeContender]samples{}
	for c := range interleaved([]*runtimeContender{ours, theirs}, min(s.rounds, 3)) {
		if !s.selects(where, c.name) {
			continue
		}
		rate, err := s.timerRate(c)
		if err := errors.Join(err, s.stopped()); err != nil {
			return fmt.Errorf("%s %s: %w", c.name, where, err)
		}
		rates[c] = append(rates[c], rate)
	}
	if rates[ours] != nil && rates[theirs] != nil {
		measure := fmt.Sprintf("Turns ended a second %s, after %s timers fall due together: %s against %s", where, count(s.timers), ours.name, theirs.name)
		s.compare(measure, perSecond, rates[ours], rates[theirs])
	}
	return nil
}

// errTooSoon reports timers that fell due before the last of them was set.
var errTooSoon = errors.New("the timers fell due too soon")

// timerRate must choose the moment before it knows how long setting the timers takes, so it may have to try again.
func (s *suite) timerRate(c *runtimeContender) (rate float64, err error) {
	for lead := s.timerLead; ; {
		began := time.Now()
		_, err = s.inNewDir(func(dir string) (err error) {
			rate, err = s.wakeTogether(c, dir, lead)
			return err
		})
		if !errors.Is(err, errTooSoon) {
			return rate, err
		}
		lead = 2 * max(lead, time.Since(began))
	}
}

func (s *suite) wakeTogether(c *runtimeContender, dir string, lead time.Duration) (rate float64, err error) {
	var answers atomic.Int64
	allAnswered := make(chan struct{})
	script := &script{wakeAt: time.Now().Add(lead), onAnswer: func() {
		if answers.Add(1) == int64(s.timers) {
			close(allAnswered)
		}
	}}
	opened, err := c.open(dir, script)
	if err != nil {
		return 0, err
	}
	runtime := opened.(sleepingRuntime)
	defer func() { err = errors.Join(err, runtime.Close()) }()
	if err := submitTurns(runtime, s.timers); err != nil {
		return 0, err
	}
	// The last fifth of the lead is for the runtime to store its timers and come to rest.
	time.Sleep(time.Until(script.wakeAt.Add(-lead / 5)))
	if script.sleeps.Load() < int64(s.timers) || time.Until(script.wakeAt) < lead/10 {
		return 0, errTooSoon
	}
	select {
	case <-allAnswered:
	case <-time.After(lead + 10*time.Minute):
		return 0, fmt.Errorf("only %d of %d turns woke", answers.Load(), s.timers)
	}
	err = runtime.awaitIdle()
	return float64(s.timers) / time.Since(script.wakeAt).Seconds(), err
}

// submitTurns gives each turn a session of its own.
func submitTurns(runtime sleepingRuntime, turns int) error {
	const clients = 64
	var group errgroup.Group
	group.SetLimit(clients)
	for range turns {
		group.Go(func() error {
			session := host.NewID()
			if err := runtime.newSession(session); err != nil {
				return err
			}
			return runtime.submit(session, host.NewID())
		})
	}
	return group.Wait()
}
