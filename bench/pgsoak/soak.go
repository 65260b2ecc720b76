//go:build unix

package pgsoak

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/refold/refold/bench/internal/shop"
)

const (
	replicaCount      = 3
	turnClients       = 12
	contendedSessions = 3
	leaseTimeout      = time.Second

	// settleTimeout is how long the turns that are under way get to end, once the faults have stopped.
	settleTimeout = 2 * time.Minute
)

// Config sets up a soak.
type Config struct {
	Dir    string // for the hosts' logs and the record of effects
	Faults int
	// OnDisk has the hosts share a data directory in Dir, and no database.
	OnDisk bool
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
	FullDisks   Counter = "full disks"
	ClockJumps  Counter = "jumps of a clock"
)

// What the faults met.
const (
	Acks            Counter = "commands acknowledged"
	Replays         Counter = "of those by a replay"
	Turns           Counter = "turns ended"
	CrashedTurns    Counter = "of those by too many crashes"
	Children        Counter = "children"
	Effects         Counter = "runs that had their effect"
	UnknownOutcomes Counter = "calls with an unknown outcome"
	Repeats         Counter = "orders that the model asked for again"
	Warnings        Counter = "approvals that warned of a repeat"
	Resolutions     Counter = "outcomes resolved by a person or a tool"
	LateResults     Counter = "outcomes resolved by a late success"
	Waits           Counter = "waits for a job, a timer or another try"
	Expiries        Counter = "approvals that expired"
	ModelRefusals   Counter = "requests that found the model down"
)

// FaultKinds lists the kinds of fault that a soak injects.
func (c Config) FaultKinds() []Counter {
	if c.OnDisk {
		return []Counter{Kills, Pauses, ClockJumps, FullDisks}
	}
	return []Counter{Kills, Pauses, ClockJumps, FullDisks, Cuts, Stalls, EarlyExpiry, Restarts, Failovers}
}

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
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, counter := range slices.Sorted(maps.Keys(s.counts)) {
		fmt.Fprintf(&text, "\n%7d %s", s.counts[counter], counter)
	}
	return text.String()
}

// soak is one run.
type soak struct {
	Config
	stats    *Stats
	till     shop.Till
	model    shop.Model
	endpoint *httptest.Server // of the model
	database *database        // nil on disk
	replicas []*replica
}

// Run soaks until cfg.Faults faults have happened and every turn has ended, and returns each broken promise.
// The hosts are copies of this program, whose main must begin with [ServeIfChild].
func Run(ctx context.Context, cfg Config) (stats *Stats, err error) {
	s := &soak{Config: cfg, stats: &Stats{counts: map[Counter]int{}}, till: shop.Till(filepath.Join(cfg.Dir, "till"))}
	s.endpoint = httptest.NewServer(&s.model)
	defer func() { err = errors.Join(err, s.close()) }()
	if err := s.start(ctx); err != nil {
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
	s.model.FailNowAndThen(faultsEnded)
	deadline := time.AfterFunc(settleTimeout, func() { giveUp(errors.New("work did not end after the faults had")) })
	defer deadline.Stop()
	if err := group.Wait(); err != nil {
		return s.stats, err
	}
	deadline.Stop()
	return s.stats, s.audit(ctx, clients)
}

func (s *soak) dataDir() string { return filepath.Join(s.Dir, "data") }

func (s *soak) start(ctx context.Context) (err error) {
	if err := os.Mkdir(string(s.till), 0o700); err != nil {
		return err
	}
	if !s.OnDisk {
		s.database, err = launchDatabase(ctx)
	}
	if err != nil {
		return err
	}
	for i := range replicaCount {
		r, err := s.newReplica(fmt.Sprint("replica", i))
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
	s.endpoint.Close()
	s.stats.add(Repeats, int(s.model.Repeats.Load()))
	s.stats.add(ModelRefusals, int(s.model.Refused.Load()))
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
