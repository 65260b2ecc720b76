//go:build unix

package pgsoak

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	replicaCount      = 3
	turnClients       = 12
	contendedSessions = 3
	leaseTimeout      = time.Second

	// settleTimeout is how long the turns that are under way get to end, once the faults have stopped.
	settleTimeout = time.Minute
)

// Config sets up a soak.
type Config struct {
	Dir    string // for the hosts' logs and the record of effects
	Faults int
}

// Stats counts what happened in a soak, by name. It is safe for concurrent use.
type Stats struct {
	mu     sync.Mutex
	counts map[Counter]int
}

// Counter names something that a soak counts.
type Counter string

// The faults.
const (
	Kills       Counter = "kills"
	Pauses      Counter = "pauses past the lease"
	Cuts        Counter = "cut connections"
	Stalls      Counter = "stalled connections"
	EarlyExpiry Counter = "leases that the database ended early"
	Restarts    Counter = "immediate restarts of the database"
	Failovers   Counter = "failovers"
)

// What the faults met.
const (
	Acks            Counter = "commands acknowledged"
	Replays         Counter = "of those by a replay"
	Turns           Counter = "turns ended"
	CrashedTurns    Counter = "of those by too many crashes"
	UndeclaredRuns  Counter = "undeclared calls run"
	UnknownOutcomes Counter = "calls with an unknown outcome"
	RepeatedRuns    Counter = "declared calls run again"
)

// Faults lists every kind of fault.
var Faults = []Counter{Kills, Pauses, Cuts, Stalls, EarlyExpiry, Restarts, Failovers}

func (s *Stats) add(counter Counter, n int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.counts[counter] += n
}

// Count returns how often something happened.
func (s *Stats) Count(counter Counter) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.counts[counter]
}

func (s *Stats) String() string {
	var text strings.Builder
	for _, group := range [][]Counter{Faults, {Acks, Replays, Turns, CrashedTurns, UndeclaredRuns, UnknownOutcomes, RepeatedRuns}} {
		for _, counter := range group {
			fmt.Fprintf(&text, "\n%7d %s", s.Count(counter), counter)
		}
	}
	return text.String()
}

// soak is one run.
type soak struct {
	stats       *Stats
	effectsPath string
	database    *database
	replicas    []*replica
}

// Run soaks until cfg.Faults faults have happened and every turn has ended, and returns each broken promise.
// The hosts are copies of this program, whose main must begin with [ServeIfChild].
func Run(ctx context.Context, cfg Config) (stats *Stats, err error) {
	s := &soak{stats: &Stats{counts: map[Counter]int{}}, effectsPath: filepath.Join(cfg.Dir, "effects")}
	defer func() { err = errors.Join(err, s.close()) }()
	if err := s.start(ctx, cfg.Dir); err != nil {
		return s.stats, err
	}

	faultsEnded := make(chan struct{})
	ctx, giveUp := context.WithCancelCause(ctx)
	defer giveUp(nil)
	group, groupCtx := errgroup.WithContext(ctx)
	clients, err := s.startClients(groupCtx, group, faultsEnded)
	if err != nil {
		return s.stats, err
	}
	group.Go(func() error {
		defer close(faultsEnded)
		return s.injectFaults(groupCtx, cfg.Faults)
	})
	<-faultsEnded
	deadline := time.AfterFunc(settleTimeout, func() { giveUp(errors.New("work did not end after the faults had")) })
	defer deadline.Stop()
	if err := group.Wait(); err != nil {
		return s.stats, err
	}
	deadline.Stop()
	return s.stats, s.audit(ctx, clients)
}

func (s *soak) start(ctx context.Context, dir string) (err error) {
	if err := os.WriteFile(s.effectsPath, nil, 0o600); err != nil {
		return err
	}
	s.database, err = launchDatabase(ctx)
	if err != nil {
		return err
	}
	for i := range replicaCount {
		r, err := newReplica(fmt.Sprint("replica", i), dir, s.effectsPath, s.database.primary.Addr())
		if err != nil {
			return err
		}
		s.replicas = append(s.replicas, r)
		if err := r.start(); err != nil {
			return err
		}
	}
	return nil
}

func (s *soak) startClients(ctx context.Context, group *errgroup.Group, stop <-chan struct{}) (clients []*client, err error) {
	starter := &client{soak: s, replicas: s.replicas}
	startCtx, cancel := context.WithTimeout(ctx, settleTimeout)
	defer cancel()
	for range contendedSessions {
		if err := starter.startSession(startCtx); err != nil {
			return nil, err
		}
	}
	for _, contended := range starter.sessions {
		for _, r := range s.replicas {
			c := &client{soak: s, replicas: []*replica{r}}
			clients = append(clients, c)
			group.Go(func() error { return c.contend(ctx, contended.session, stop) })
		}
	}
	for range turnClients {
		c := &client{soak: s, replicas: s.replicas}
		clients = append(clients, c)
		group.Go(func() error { return c.runTurns(ctx, stop) })
	}
	return clients, nil
}

func (s *soak) close() error {
	var errs []error
	for _, r := range s.replicas {
		errs = append(errs, r.close())
	}
	if s.database != nil {
		errs = append(errs, s.database.close())
	}
	return errors.Join(errs...)
}

// sleepBetween waits for a random time, or returns the cause of ctx if that ends first.
func sleepBetween(ctx context.Context, least, most time.Duration) error {
	select {
	case <-time.After(least + rand.N(most-least)):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
