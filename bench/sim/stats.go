package sim

import (
	"fmt"
	"strings"
)

// Counter is a kind of thing that a schedule can reach.
type Counter int

// The counters. One that stays at zero over many schedules is a blind spot.
const (
	Answers Counter = iota
	Replays
	Actions
	Kills
	PowerCuts
	CutsInRecovery
	DroppedEntries
	TornTails
	ShortWrites
	FailedSyncs
	LeaseConflicts
	Forks
	Prunes
	Snapshots
	LedgerMerges
	SpoiledCaches
	Audits
	JournalBatches
	counters
)

var counterNames = [counters]string{
	"commands answered", "replays compared", "actions run", "kills", "power cuts", "cuts during a load",
	"directory entries dropped", "torn tails set aside", "short writes", "failed fsyncs", "lease conflicts",
	"forks", "prunes", "snapshots", "ledger merges", "caches spoiled", "audits", "batches of a journal",
}

func (c Counter) String() string { return counterNames[c] }

// Stats counts what schedules reached.
type Stats [counters]int

// Add adds other's counts.
func (s *Stats) Add(other Stats) {
	for i, n := range other {
		s[i] += n
	}
}

func (s *Stats) String() string {
	var lines strings.Builder
	for i, n := range s {
		fmt.Fprintf(&lines, "%10d %s\n", n, Counter(i))
	}
	return lines.String()
}
