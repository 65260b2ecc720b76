// Package eventlog defines where sessions are kept: a [Store] of append-only
// logs, each a gapless run of atomic commits. Packages disk and postgres are
// the durable stores, ring is the ephemeral one, and logtest checks any other.
package eventlog

import (
	"context"
	"iter"

	"github.com/refold/refold/eventlog/event"
)

// Commit is one or more events that are stored together or not at all.
type Commit struct {
	First   event.Seq
	Count   int
	Time    event.Time
	Payload []byte // as [event.Encoder] writes it
	Origin  Origin // set by the store that read it

	// Listing is the session's catalog row once this commit is stored, or nil if the row
	// does not change. A writer sets it, and does not change it afterwards; readers get nil.
	Listing *Listing
}

// Last returns the position of the commit's last event.
func (c Commit) Last() event.Seq { return c.First + event.Seq(c.Count) - 1 }

// Origin is where a store keeps a commit, for error reports.
type Origin struct {
	Segment string
	Offset  int64
}

// Commits is a run of commits that ends at its first error. A payload is valid
// only until the next one is yielded.
type Commits = iter.Seq2[Commit, error]

// Store holds the logs of many sessions. It is safe for concurrent use.
type Store interface {
	// Durable reports whether logs outlive the process. It never changes.
	Durable() bool

	// Abilities returns what else the store can do. It never changes.
	Abilities() Abilities

	// Create stores a new log, whole or not at all, and returns it leased. There
	// must be a commit; the first may start at any position. If the session
	// exists, the error is an [*ExistsError].
	Create(ctx context.Context, session event.ID, commits Commits) (Log, error)

	// Open leases a log for writing, or returns an [*InUseError]. It changes
	// nothing: whatever a crash left is mended by the first Append.
	Open(ctx context.Context, session event.ID) (Log, error)

	// Read returns the log as it is now, as far as it is safely stored. It takes
	// no lease, changes nothing and works beside a writer.
	Read(ctx context.Context, session event.ID) (Reader, error)

	// Leased reports whether a writer holds the log, without getting in its way.
	Leased(ctx context.Context, session event.ID) (bool, error)

	// List returns every session, in no order, damaged ones too.
	List(ctx context.Context) ([]event.ID, error)

	// Delete removes a log, whole or not at all, unless it is leased.
	Delete(ctx context.Context, session event.ID) error
}

// Reader reads one log. It holds no resource and is safe for concurrent use.
type Reader interface {
	// Location names the log for people and tools. It is "" if nothing is stored.
	Location() string

	// Head returns the position of the last event.
	Head() event.Seq

	// Floor returns the position of the oldest event that is still stored.
	Floor(ctx context.Context) (event.Seq, error)

	// Forward yields commits from the one that holds from, up to the head as it
	// was when iteration began. Below the floor it yields a [*TruncatedError].
	Forward(ctx context.Context, from event.Seq) Commits

	// Backward yields commits from the one that holds from, down to position 1,
	// or down to the floor and then a [*TruncatedError].
	Backward(ctx context.Context, from event.Seq) Commits

	// Cache returns what PutCache stored, if it is intact and belongs to this log.
	Cache(ctx context.Context, kind CacheKind) (Cache, bool)
}

// Log is a leased log. Only the Reader methods and PutCache may run beside others.
type Log interface {
	Reader

	// Abilities returns what else the log can do. It never changes.
	Abilities() LogAbilities

	// Append stores a commit, whose First must be Head+1. When it returns nil,
	// the commit is as safe as the store can make it; the caller keeps the
	// payload. After any error but a [*PositionError] the commit may or may not
	// be stored, and every later Append fails until the log is opened again.
	Append(ctx context.Context, commit Commit) error

	// Prune lets the store discard events before floor. It may keep some of them.
	Prune(ctx context.Context, floor event.Seq) error

	// PutCache offers data derived from the log. A store may lose it at any time.
	PutCache(ctx context.Context, kind CacheKind, cache Cache) error

	// Close frees the lease. A store that is not durable discards the log.
	Close() error
}

// CacheKind names one of a log's caches.
type CacheKind string

// The caches of a log.
const (
	SummaryCache CacheKind = "summary"
	StateCache   CacheKind = "state"
	LedgerCache  CacheKind = "ledger"
)

// Cache is data derived from a log up to position At, which ends a commit.
type Cache struct {
	At   event.Seq
	Data []byte
}
