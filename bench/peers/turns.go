package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/refold/refold/eventlog/postgres/pgtest"
	"github.com/refold/refold/host"
)

var (
	refoldRuntime  = &runtimeContender{"Refold", openRefoldAgent}
	dbosRuntime    = &runtimeContender{"DBOS", noDelay.openSyncedDBOS}
	restateRuntime = &runtimeContender{"Restate", openRestate}
	adkRuntime     = &runtimeContender{"adk-go", openADK}
)

// turnLoad is a number of sessions that run at once, each for a number of turns.
type turnLoad struct{ sessions, turns int }

func (l turnLoad) String() string {
	if l.sessions == 1 {
		return fmt.Sprintf("%d turns of 1 session", l.turns)
	}
	return fmt.Sprintf("%d sessions of %d turns", l.sessions, l.turns)
}

// turnFigures are one runtime's figures under one load.
type turnFigures struct{ rate, bytesPerTurn samples }

// measureTurns compares whole turns on the local disk, where DBOS and adk-go use SQLite.
func (s *suite) measureTurns() error {
	runtimes := []*runtimeContender{refoldRuntime, dbosRuntime, restateRuntime, adkRuntime}
	for _, load := range s.turnLoads {
		figures, err := s.measureRuntimes(runtimes, load, s.longLoad)
		if err != nil {
			return err
		}
		s.compareTurns("on disk", load, figures, refoldRuntime, dbosRuntime, atLeast(2.5))
		s.compareTurns("on disk", load, figures, refoldRuntime, restateRuntime, goal{})
		s.compareTurns("on disk", load, figures, refoldRuntime, adkRuntime, atLeast(15))
		for _, c := range runtimes {
			if f := figures[c]; f != nil {
				s.addRow(turnsTable, load.String(), c.name, perSecond(f.rate.median()), byteSize(f.bytesPerTurn.median()))
			}
		}
	}
	return nil
}

// measureSlowTurns compares whole turns with 2 ms added to each sync.
func (s *suite) measureSlowTurns() error {
	ours := &runtimeContender{refoldRuntime.name, cloudSync.openDelayedAgent}
	theirs := &runtimeContender{dbosRuntime.name, cloudSync.openSyncedDBOS}
	shorter := *s
	shorter.rounds = min(s.rounds, 3)
	for _, load := range s.slowTurnLoads {
		figures, err := shorter.measureRuntimes([]*runtimeContender{ours, theirs}, load, s.longLoad)
		if err != nil {
			return err
		}
		s.compareTurns("with 2 ms added to each sync", load, figures, ours, theirs, goal{})
	}
	return nil
}

// measurePostgresTurns compares whole turns on one server.
func (s *suite) measurePostgresTurns() (err error) {
	cluster, err := s.launchPostgres()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, cluster.Close()) }()
	ours, theirs := runtimesOn(cluster)
	for _, load := range s.turnLoads {
		figures, err := s.measureRuntimes([]*runtimeContender{ours, theirs}, load, s.load)
		if err != nil {
			return err
		}
		s.compareTurns("on PostgreSQL", load, figures, ours, theirs, atLeast(2))
	}
	return nil
}

// runtimesOn returns Refold and DBOS on a server. Each open gets an empty database.
func runtimesOn(cluster *pgtest.Cluster) (ours, theirs *runtimeContender) {
	inNewDatabase := func(name string, open func(url string, s *script) (agentRuntime, error)) *runtimeContender {
		return &runtimeContender{name, func(_ string, s *script) (agentRuntime, error) {
			url, err := cluster.NewDatabase(context.Background())
			if err != nil {
				return nil, err
			}
			return open(url, s)
		}}
	}
	return inNewDatabase("Refold", openPostgresAgent), inNewDatabase("DBOS", openPostgresDBOS)
}

func (s *suite) compareTurns(where string, load turnLoad, figures map[*runtimeContender]*turnFigures, a, b *runtimeContender, goal goal) {
	if figures[a] != nil && figures[b] != nil {
		measure := fmt.Sprintf("Turns a second %s, %s: %s against %s", where, load, a.name, b.name)
		s.compare(measure, perSecond, figures[a].rate, figures[b].rate, goal)
	}
}

// measureRuntimes gives each selected runtime a run in each round.
func (s *suite) measureRuntimes(runtimes []*runtimeContender, load turnLoad, atLeast time.Duration) (map[*runtimeContender]*turnFigures, error) {
	figures := map[*runtimeContender]*turnFigures{}
	for c := range interleaved(runtimes, s.rounds) {
		if !s.selects(load.String(), c.name) {
			continue
		}
		rate, bytesPerTurn, err := s.driveTurns(c, load, atLeast)
		if err := errors.Join(err, s.stopped()); err != nil {
			return nil, fmt.Errorf("%s, %s: %w", c.name, load, err)
		}
		if figures[c] == nil {
			figures[c] = new(turnFigures)
		}
		figures[c].rate = append(figures[c].rate, rate)
		figures[c].bytesPerTurn = append(figures[c].bytesPerTurn, bytesPerTurn)
	}
	return figures, nil
}

// driveTurns repeats a load on a new runtime, with new sessions each time, until that much time has passed.
func (s *suite) driveTurns(c *runtimeContender, load turnLoad, atLeast time.Duration) (rate, bytesPerTurn float64, err error) {
	var turns int64
	bytes, err := s.inNewDir(func(dir string) (err error) {
		script := new(script)
		runtime, err := c.open(dir, script)
		if err != nil {
			return err
		}
		defer func() { err = errors.Join(err, runtime.Close()) }()
		began := time.Now()
		for turns == 0 || time.Since(began) < atLeast {
			if err := runLoad(runtime, load); err != nil {
				return err
			}
			turns += int64(load.sessions * load.turns)
		}
		rate = float64(turns) / time.Since(began).Seconds()
		if effects := script.effects.Load(); effects != turns {
			return fmt.Errorf("the tool ran %d times in %d turns", effects, turns)
		}
		return nil
	})
	return rate, float64(bytes) / float64(turns), err
}

func runLoad(runtime agentRuntime, load turnLoad) error {
	var sessions errgroup.Group
	for range load.sessions {
		sessions.Go(func() error {
			_, err := growSession(runtime, load.turns)
			return err
		})
	}
	return sessions.Wait()
}

// growSession returns a new session that has had that many turns.
func growSession(runtime agentRuntime, turns int) (host.ID, error) {
	session := host.NewID()
	if err := runtime.newSession(session); err != nil {
		return session, err
	}
	return session, runTurns(runtime, session, turns)
}

func runTurns(runtime agentRuntime, session host.ID, turns int) error {
	for range turns {
		answer, err := runtime.runTurn(session, host.NewID())
		if err != nil {
			return err
		}
		if answer != answerText {
			return fmt.Errorf("a turn's answer was %.80q, which is not the model's", answer)
		}
	}
	return nil
}
