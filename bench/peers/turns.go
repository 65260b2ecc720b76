package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/refold/refold/eventlog/postgres/pgtest"
	"github.com/refold/refold/host"
)

var (
	refoldRuntime  = &runtimeContender{"Refold", openRefoldAgent}
	dbosRuntime    = &runtimeContender{"DBOS", noDelay.openSyncedDBOS}
	restateRuntime = &runtimeContender{"Restate", noDelay.openRestate}
	adkRuntime     = &runtimeContender{"adk-go", openADK}

	slowRuntimes = []*runtimeContender{
		{refoldRuntime.name, cloudSync.openDelayedAgent}, {dbosRuntime.name, cloudSync.openSyncedDBOS}, {restateRuntime.name, cloudSync.openRestate},
	}
)

// turnLoad is a number of sessions that run at once, each for a number of turns.
type turnLoad struct{ sessions, turns int }

// firstTurn is a new session with one turn, from one client.
var firstTurn = turnLoad{sessions: 1, turns: 1}

func (l turnLoad) String() string {
	switch {
	case l == firstTurn:
		return "a new session for each turn"
	case l.sessions == 1:
		return fmt.Sprintf("%d turns of 1 session", l.turns)
	}
	return fmt.Sprintf("%d sessions of %d turns", l.sessions, l.turns)
}

// turnFigures are one runtime's figures under one load.
type turnFigures struct {
	runtime            string
	rate, bytesPerTurn samples
}

// measureTurns compares whole turns on the local disk, where DBOS and adk-go use SQLite.
func (s *suite) measureTurns() error {
	byLoad, err := s.compareRuntimes("on disk", s.turnLoads, refoldRuntime, dbosRuntime, restateRuntime, adkRuntime)
	c := chart{title: "Whole turns a second, on disk"}
	for i, figures := range byLoad {
		p := panel{title: s.turnLoads[i].String()}
		for _, f := range figures {
			s.addRow(turnDiskTable, p.title, f.runtime, byteSize(f.bytesPerTurn.median()))
			p.bars = append(p.bars, bar{f.runtime, f.rate.median()})
		}
		c.panels = append(c.panels, p)
	}
	s.charts["turns"] = c
	return err
}

func (s *suite) measureSlowTurns() error {
	_, err := s.compareRuntimes(withSlowSyncs, s.slowTurnLoads, slowRuntimes...)
	return err
}

// measurePostgresTurns compares whole turns on one server. Restate cannot use one, so it has its own log on the same disk.
func (s *suite) measurePostgresTurns() (err error) {
	cluster, err := s.launchPostgres()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, cluster.Close()) }()
	ours, theirs := runtimesOn(cluster)
	_, err = s.compareRuntimes("on PostgreSQL", s.turnLoads, ours, theirs, restateRuntime)
	return err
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

// compareRuntimes compares Refold, which is the first runtime, with the fastest of the others under each load.
func (s *suite) compareRuntimes(where string, loads []turnLoad, runtimes ...*runtimeContender) (byLoad [][]turnFigures, err error) {
	for _, load := range loads {
		figures, err := s.measureRuntimes(runtimes, load)
		if err != nil {
			return nil, err
		}
		byLoad = append(byLoad, figures)
		for _, f := range figures {
			s.addRow(turnsTable, where, load.String(), f.runtime, perSecond(f.rate.median()))
		}
		if len(figures) > 1 {
			ours := figures[0]
			fastest := slices.MaxFunc(figures[1:], func(a, b turnFigures) int { return cmp.Compare(a.rate.median(), b.rate.median()) })
			s.compare(fmt.Sprintf("Turns a second %s, %s: %s against %s", where, load, ours.runtime, fastest.runtime), perSecond, ours.rate, fastest.rate)
		}
	}
	return byLoad, nil
}

// measureRuntimes gives each selected runtime a run in each round, and returns their figures in the same order.
func (s *suite) measureRuntimes(runtimes []*runtimeContender, load turnLoad) ([]turnFigures, error) {
	selected := slices.DeleteFunc(slices.Clone(runtimes), func(c *runtimeContender) bool { return !s.selects(load.String(), c.name) })
	figures := make([]turnFigures, len(selected))
	for c := range interleaved(selected, s.rounds) {
		rate, bytesPerTurn, err := s.driveTurns(c, load, s.longLoad*3/2)
		if err := errors.Join(err, s.stopped()); err != nil {
			return nil, fmt.Errorf("%s, %s: %w", c.name, load, err)
		}
		f := &figures[slices.Index(selected, c)]
		f.runtime, f.rate, f.bytesPerTurn = c.name, append(f.rate, rate), append(f.bytesPerTurn, bytesPerTurn)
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
