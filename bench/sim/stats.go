package sim

import (
	"fmt"
	"strings"
)

// Counter is a kind of thing that a schedule can reach.
type Counter int

// The counters. If one stays at zero over many schedules, its situation is untested.
const (
	Answers Counter = iota
	Replays
	Kills
	PowerCuts
	CutsInRecovery
	DroppedEntries
	TornTails
	ShortWrites
	FailedSyncs
	LeaseConflicts
	Interleavings
	Forks
	Prunes
	Deletes
	Snapshots
	LedgerMerges
	SpoiledCaches
	Audits
	JournalBatches

	CrashesOutlived
	TurnsCarriedOn
	TurnsEndedByCrash
	FourthCrashes
	Drains
	CallsDrained
	HandOvers
	Adoptions
	ParkedUnloads
	ParkedReloads
	CompactionsInTurn
	EphemeralTurns

	CreatesByID
	Erasures
	AbandonedRequests
	TurnsAwaited
	SubscriptionsResumed
	EventsFromAfar
	RelayedRequests
	LostRequests
	LostAnswers
	EndsHeard

	UndeclaredCalls
	IdempotentCalls
	ReadOnlyCalls
	ParallelCalls
	Reruns
	RerunsRefused
	UnknownOutcomes
	RepeatsRefused
	RepeatsAsked
	UnseenRepeatsAsked
	AnswersLost
	Reconciliations
	ResolvedByPeople
	LateSuccesses
	EditedApprovals

	DeferredCalls
	CallsCompleted
	Sleeps
	Expiries
	StepsPostponed
	TurnsRetried
	ClockJumps
	FullDisks

	Children
	ParallelChildren
	Grandchildren
	ChildrenFoundAgain
	ChildRequests
	ChildrenAcrossHosts
	CancelsPassedDown
	counterCount
)

var counterNames = [counterCount]string{
	Answers: "commands answered", Replays: "replays compared", Kills: "kills", PowerCuts: "power cuts",
	CutsInRecovery: "cuts during a load", DroppedEntries: "directory entries dropped", TornTails: "torn tails set aside",
	ShortWrites: "short writes", FailedSyncs: "failed fsyncs", LeaseConflicts: "lease conflicts",
	Interleavings: "choices between waiting store calls", Forks: "forks", Prunes: "prunes", Deletes: "deletes",
	Snapshots: "snapshots", LedgerMerges: "ledger merges", SpoiledCaches: "caches spoiled", Audits: "audits",
	JournalBatches: "batches of a journal",

	CrashesOutlived: "crashes that a turn outlived", TurnsCarriedOn: "turns completed after losing a host",
	TurnsEndedByCrash: "turns that were to end with their host, ended by a crash", FourthCrashes: "turns ended by a fourth crash",
	Drains: "drains", CallsDrained: "calls that ended during a drain", HandOvers: "turns handed over", Adoptions: "adoptions",
	ParkedUnloads: "parked sessions unloaded", ParkedReloads: "parked turns loaded again",
	CompactionsInTurn: "compactions inside a turn", EphemeralTurns: "turns of an ephemeral host",

	CreatesByID: "creates by id", Erasures: "erasures", AbandonedRequests: "requests abandoned", TurnsAwaited: "turns awaited by id",
	SubscriptionsResumed: "subscriptions resumed at a cursor", EventsFromAfar: "events of a session that its subscriber's host did not have",
	RelayedRequests: "requests relayed", LostRequests: "relayed requests lost", LostAnswers: "relayed answers lost",
	EndsHeard: "ends of turns that a sink heard of",

	UndeclaredCalls: "undeclared calls run", IdempotentCalls: "idempotent calls run", ReadOnlyCalls: "read-only calls run",
	ParallelCalls: "calls started beside another", Reruns: "calls run again under their key", RerunsRefused: "reruns refused at the gate",
	UnknownOutcomes: "unknown outcomes", RepeatsRefused: "equal calls refused after that", EditedApprovals: "edited approvals",
	RepeatsAsked: "possible repeats that asked a person", UnseenRepeatsAsked: "of those, repeats of a failed child's effect",
	AnswersLost: "calls that waited after a lost answer", Reconciliations: "tools asked what had happened",
	ResolvedByPeople: "outcomes resolved by a person", LateSuccesses: "outcomes resolved by a late success",

	DeferredCalls: "calls deferred", CallsCompleted: "calls ended by a command", Sleeps: "sleeps", Expiries: "approvals expired",
	StepsPostponed: "steps that waited for the model or their runner", TurnsRetried: "failed turns retried",
	ClockJumps: "jumps of a clock", FullDisks: "full disks",

	Children: "children", ParallelChildren: "children started beside another", Grandchildren: "children of children", ChildrenFoundAgain: "children found again after a fault in their making",
	ChildRequests:       "requests of a child asked in its parent",
	ChildrenAcrossHosts: "child calls completed after losing a host", CancelsPassedDown: "children cancelled by their parent",
}

func (c Counter) String() string { return counterNames[c] }

// Stats counts what schedules reached.
type Stats [counterCount]int

// Add adds other's counts.
func (s *Stats) Add(other Stats) {
	for i, n := range other {
		s[i] += n
	}
}

func (s *Stats) addIf(counter Counter, reached bool) {
	if reached {
		s[counter]++
	}
}

func (s *Stats) String() string {
	var lines strings.Builder
	for i, n := range s {
		fmt.Fprintf(&lines, "%10d %s\n", n, Counter(i))
	}
	return lines.String()
}
