package main

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/refold/refold/bench"
	"github.com/refold/refold/eventlog/disk"
)

// contender is a store under a name.
type contender struct {
	name string
	open func(dir string) (bench.Store, error)
}

// cloudSync is about what a volume across a network adds to a sync.
const cloudSync = syncDelay(2 * time.Millisecond)

// noDelay leaves syncs as fast as the disk makes them.
const noDelay = syncDelay(0)

var (
	refold      = &contender{"Refold", noDelay.openRefold}
	sqlite      = &contender{"SQLite", noDelay.openSQLite}
	grouped     = &contender{"SQLite, group commit", noDelay.openGroupedSQLite}
	bolt        = &contender{"bbolt, group commit", noDelay.openBolt}
	pebbleDB    = &contender{"Pebble", noDelay.openPebble}
	largePebble = &contender{"Pebble, 64 MiB memtable", noDelay.openLargePebble}
	floor       = &contender{"write + fsync, a file a session", openFloor}
	jsonLines   = &contender{"JSON Lines", openJSONLines}
	stdio       = &contender{"Refold over stdio", bench.Stdio}
	ephemeral   = &contender{"Refold, ephemeral", bench.Ephemeral}

	peers = []*contender{sqlite, grouped, bolt, pebbleDB, largePebble}
	// bounds show what the disk allows, and what an interface or durability costs.
	bounds = []*contender{floor, jsonLines, stdio, ephemeral}

	slowRefold  = &contender{refold.name, cloudSync.openRefold}
	slowGrouped = &contender{grouped.name, cloudSync.openGroupedSQLite}
	slowPebble  = &contender{pebbleDB.name, cloudSync.openPebble}
	slowPeers   = []*contender{{sqlite.name, cloudSync.openSQLite}, slowGrouped, {bolt.name, cloudSync.openBolt}, slowPebble}

	// longRunContenders get the long runs. The others get short ones, which flatter them, since their stores stay small.
	longRunContenders = []*contender{refold, grouped, pebbleDB, largePebble, slowRefold, slowGrouped, slowPebble}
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

// refoldOnDisk is a host on the disk store, with default settings.
type refoldOnDisk struct {
	bench.Store
	fs *refoldFS
}

func (d syncDelay) openRefold(dir string) (bench.Store, error) {
	fs := &refoldFS{delay: d}
	store, err := disk.New(dir, disk.Options{FS: fs})
	if err != nil {
		return nil, err
	}
	engine, err := bench.On(store)
	return refoldOnDisk{engine, fs}, err
}

// journalLaps returns how many times a store has filled Refold's journal, the first time with zeros.
func journalLaps(store bench.Store) float64 {
	r, isRefold := store.(refoldOnDisk)
	if !isRefold || r.fs.journalSize.Load() == 0 {
		return 0
	}
	return float64(r.fs.journalBytes.Load()) / float64(r.fs.journalSize.Load())
}

// acks is one store's figures under one shape. Latencies are in seconds.
type acks struct{ rate, p50, p99, bytesPerAck, journalLaps samples }

// ackTable holds the figures of the stores that were run, under each shape.
type ackTable map[bench.Shape]map[*contender]*acks

// fastest returns the store with the best median rate under a shape, or nil if none of them was run.
func (t ackTable) fastest(shape bench.Shape, among []*contender) *contender {
	measured := slices.DeleteFunc(slices.Clone(among), func(c *contender) bool { return t[shape][c] == nil })
	if len(measured) == 0 {
		return nil
	}
	return slices.MaxFunc(measured, func(a, b *contender) int { return cmp.Compare(t[shape][a].rate.median(), t[shape][b].rate.median()) })
}

func (s *suite) measureAcks() error {
	stores := append([]*contender{refold}, peers...)
	table, err := s.measureStores(stores, s.rounds)
	if err != nil {
		return err
	}
	for _, shape := range shapes {
		s.compareAcks(table, "Acks a second", shape, refold, table.fastest(shape, peers))
	}
	if peer := table.fastest(many, peers); peer != nil && table[many][refold] != nil {
		s.compare("p99 of an ack, "+shapeName(many)+": Refold against "+peer.name, duration, table[many][refold].p99, table[many][peer].p99)
	}
	s.addAckRows(acksTable, table, stores, rateAndLatency)
	s.addAckRows(diskUseTable, table, stores, func(a *acks) string { return byteSize(a.bytesPerAck.median()) })
	s.addAckRows(journalTable, table, []*contender{refold}, func(a *acks) string { return figure(a.journalLaps.median()) })
	s.charts["acks"] = table.chart(stores)
	return nil
}

// chart has a panel for each shape.
func (t ackTable) chart(stores []*contender) chart {
	c := chart{title: fmt.Sprintf("Durable acks a second, %d-byte commands", bench.CommandBytes)}
	for _, shape := range shapes {
		p := panel{title: shapeName(shape)}
		for _, store := range stores {
			if a := t[shape][store]; a != nil {
				p.bars = append(p.bars, bar{store.name, a.rate.median()})
			}
		}
		c.panels = append(c.panels, p)
	}
	return c
}

func (s *suite) measureAckBounds() error {
	stores := append([]*contender{refold}, bounds...)
	table, err := s.measureStores(stores, s.rounds)
	if err != nil {
		return err
	}
	for _, shape := range shapes {
		s.compareAcks(table, "Acks a second", shape, refold, floor)
	}
	s.compareAcks(table, "Acks a second", pipelined, stdio, refold)
	s.compareAcks(table, "Acks a second", alone, ephemeral, refold)
	s.addAckRows(ackBoundsTable, table, stores, rateAndLatency)
	return nil
}

func (s *suite) measureSlowAcks() error {
	stores := append([]*contender{slowRefold}, slowPeers...)
	table, err := s.measureStores(stores, s.rounds)
	if err != nil {
		return err
	}
	for _, shape := range shapes {
		s.compareAcks(table, "Acks a second "+withSlowSyncs, shape, slowRefold, table.fastest(shape, slowPeers))
	}
	s.addAckRows(slowAcksTable, table, stores, rateAndLatency)
	return nil
}

func (s *suite) compareAcks(t ackTable, what string, shape bench.Shape, a, b *contender) {
	if t[shape][a] != nil && t[shape][b] != nil {
		s.compare(fmt.Sprintf("%s, %s: %s against %s", what, shapeName(shape), a.name, b.name), perSecond, t[shape][a].rate, t[shape][b].rate)
	}
}

func rateAndLatency(a *acks) string {
	return fmt.Sprintf("**%s** (%s, %s)", perSecond(a.rate.median()), duration(a.p50.median()), duration(a.p99.median()))
}

// addAckRows adds a row for each store that was run, with a cell for each shape.
func (s *suite) addAckRows(to *table, t ackTable, stores []*contender, cell func(*acks) string) {
	for _, c := range stores {
		cells := make([]string, len(shapes))
		for i, shape := range shapes {
			if a := t[shape][c]; a != nil {
				cells[i] = cell(a)
			}
		}
		if slices.Max(cells) != "" {
			s.addRow(to, append([]string{c.name}, cells...)...)
		}
	}
}

// measureStores gives each selected store a run in each round, under each shape.
func (s *suite) measureStores(stores []*contender, rounds int) (ackTable, error) {
	table := ackTable{}
	for _, shape := range shapes {
		table[shape] = map[*contender]*acks{}
		for c := range interleaved(stores, rounds) {
			if !s.selects(shapeName(shape), c.name) {
				continue
			}
			run, err := s.drive(c, shape)
			if err := errors.Join(err, s.stopped()); err != nil {
				return nil, fmt.Errorf("%s, %s: %w", c.name, shapeName(shape), err)
			}
			if table[shape][c] == nil {
				table[shape][c] = new(acks)
			}
			table[shape][c].add(run)
		}
	}
	return table, nil
}

// ackRun is what one run of one store measured.
type ackRun struct {
	bench.Result
	bytesPerAck float64 // on disk, once the store is closed
	journalLaps float64 // how many times Refold's journal was filled
}

func (a *acks) add(run ackRun) {
	a.rate = append(a.rate, run.Rate())
	a.p50 = append(a.p50, run.Percentile(50).Seconds())
	a.p99 = append(a.p99, run.Percentile(99).Seconds())
	a.bytesPerAck = append(a.bytesPerAck, run.bytesPerAck)
	a.journalLaps = append(a.journalLaps, run.journalLaps)
}

// drive measures a new store, once it is warm.
func (s *suite) drive(c *contender, shape bench.Shape) (run ackRun, err error) {
	warmFor, runFor := s.load/2, s.load
	if slices.Contains(longRunContenders, c) {
		warmFor, runFor = s.load, s.longLoad
		if shape == many {
			runFor *= 2 // The journal is at its largest.
		}
	}
	var warmUp bench.Result
	bytes, err := s.inNewDir(func(dir string) (err error) {
		store, err := c.open(dir)
		if err != nil {
			return err
		}
		defer func() { err = errors.Join(err, store.Close()) }()
		sessions, err := bench.NewSessions(store, shape.Sessions)
		if err != nil {
			return err
		}
		// SQLite and Pebble sync faster once they reuse their log files, and Refold once it has made its journal.
		warmUp, err = bench.Drive(sessions, max(1, 64/shape.Sessions), limit(warmFor))
		if err != nil {
			return err
		}
		before := journalLaps(store)
		run.Result, err = bench.Drive(sessions, shape.InFlight, limit(runFor))
		run.journalLaps = journalLaps(store) - before
		return err
	})
	run.bytesPerAck = float64(bytes) / float64(len(warmUp.Latencies)+len(run.Latencies))
	return run, err
}

func limit(d time.Duration) bench.Limit { return bench.Limit{Commands: 10_000_000, Time: d} }

func (s *suite) measureEviction() error {
	var before, after samples
	for range s.rounds {
		filling, evicting, err := bench.AroundEviction(s.ring)
		if err != nil {
			return err
		}
		before = append(before, filling)
		after = append(after, evicting)
	}
	s.compare("Ephemeral acks a second: after eviction begins against before", perSecond, after, before)
	return nil
}
