package main

import (
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/refold/refold/bench"
)

// contender is a store under a name.
type contender struct {
	name string
	open func(dir string) (bench.Store, error)
}

var (
	refold    = &contender{"Refold", bench.Durable}
	floor     = &contender{"write + fsync (the floor)", openFloor}
	jsonLines = &contender{"JSON Lines", openJSONLines}
	sqlite    = &contender{"SQLite", openSQLite}
	grouped   = &contender{"SQLite, group commit", openGroupedSQLite}
	bolt      = &contender{"bbolt, group commit", openBolt}
	pebbleDB  = &contender{"Pebble", openPebble}
	stdio     = &contender{"Refold over stdio", bench.Stdio}
	ephemeral = &contender{"Refold, ephemeral", bench.Ephemeral}

	// charted do the same work at the same durability, in the caller's process.
	charted    = []*contender{refold, floor, jsonLines, sqlite, grouped, bolt, pebbleDB}
	contenders = append(charted, stdio, ephemeral)
)

var (
	alone     = bench.Shape{Sessions: 1, InFlight: 1}
	some      = bench.Shape{Sessions: 16, InFlight: 1}
	many      = bench.Shape{Sessions: 256, InFlight: 1}
	pipelined = bench.Shape{Sessions: 1, InFlight: 64}
	shapes    = []bench.Shape{alone, some, many, pipelined}
)

func shapeName(s bench.Shape) string {
	switch {
	case s.InFlight > 1:
		return fmt.Sprintf("%d session, %d in flight", s.Sessions, s.InFlight)
	case s.Sessions > 1:
		return fmt.Sprintf("%d sessions", s.Sessions)
	}
	return "1 session"
}

// acks is one store's figures under one shape. Latencies are in seconds.
type acks struct{ rate, p50, p99 samples }

// ackTable holds every store's figures under every shape.
type ackTable map[bench.Shape]map[*contender]*acks

// measureAcks gives each store a turn in each round, so that a slow spell of the machine falls on all alike.
func (s *suite) measureAcks() error {
	s.acks = ackTable{}
	for _, shape := range shapes {
		s.acks[shape] = map[*contender]*acks{}
		for _, c := range contenders {
			s.acks[shape][c] = new(acks)
		}
		for round := range s.rounds {
			for i := range contenders {
				c := contenders[(i+2*round)%len(contenders)]
				result, err := s.drive(c, shape)
				if err := errors.Join(err, s.stopped()); err != nil {
					return fmt.Errorf("%s, %s: %w", c.name, shapeName(shape), err)
				}
				a := s.acks[shape][c]
				a.rate = append(a.rate, result.Rate())
				a.p50 = append(a.p50, result.Percentile(50).Seconds())
				a.p99 = append(a.p99, result.Percentile(99).Seconds())
			}
		}
	}

	ratio := func(shape bench.Shape, a, b *contender, goal goal) {
		s.compare(fmt.Sprintf("Acks a second, %s: %s against %s", shapeName(shape), a.name, b.name), perSecond, s.acks[shape][a].rate, s.acks[shape][b].rate, goal)
	}
	ratio(alone, refold, floor, atLeast(0.8))
	for _, shape := range []bench.Shape{some, many} {
		ratio(shape, refold, sqlite, atLeast(3))
		ratio(shape, refold, floor, atLeast(0.5))
	}
	ratio(many, refold, pebbleDB, goal{})
	ratio(pipelined, refold, sqlite, atLeast(8))
	ratio(pipelined, stdio, refold, atLeast(0.3))
	ratio(alone, ephemeral, refold, atLeast(5))
	return nil
}

// drive measures a new store, once it is warm.
func (s *suite) drive(c *contender, shape bench.Shape) (result bench.Result, err error) {
	dir, err := os.MkdirTemp(s.dir, "acks")
	if err != nil {
		return result, err
	}
	store, err := c.open(dir)
	if err != nil {
		return result, err
	}
	defer func() { err = errors.Join(err, store.Close(), s.discard(dir)) }()
	sessions, err := bench.NewSessions(store, shape.Sessions)
	if err != nil {
		return result, err
	}
	// SQLite and Pebble sync faster once they have written enough to reuse their log files.
	if _, err := bench.Drive(sessions, max(1, 64/shape.Sessions), limit(s.load/2)); err != nil {
		return result, err
	}
	return bench.Drive(sessions, shape.InFlight, limit(s.load))
}

func limit(d time.Duration) bench.Limit { return bench.Limit{Commands: 500_000, Time: d} }

func (s *suite) measureEviction() error {
	var before, after samples
	for range s.rounds {
		filling, evicting, err := bench.AroundEviction(s.ring)
		if err != nil {
			return err
		}
		before, after = append(before, filling), append(after, evicting)
	}
	s.compare("Ephemeral acks a second: after eviction begins against before", perSecond, after, before, atLeast(1))
	return nil
}
