package eventlog

import (
	"context"
	"crypto/sha256"
	"iter"

	"github.com/refold/refold/eventlog/event"
)

// Catalog is a [Store] that finds sessions without reading their logs. It
// learns each session's row from [Commit.Listing].
type Catalog interface {
	// Find yields the rows that match, the most recently updated first, and ties by
	// descending id. It changes nothing. For a session whose row is missing or may
	// be out of date, it calls describe, which derives the row from the log.
	Find(ctx context.Context, query Query, describe Describer) iter.Seq2[Listing, error]
}

// Describer derives a session's row from its log.
type Describer func(ctx context.Context, session event.ID) (Listing, error)

// Listing is a session's row in a catalog. It holds none of a user's text.
type Listing struct {
	Session event.ID
	Parent  event.ID
	Updated event.Time
	Labels  []Digest // of each key and its value
	Pool    Digest   // of the pool of its unfinished work, or else of its last turn; zero for none

	// Unfinished says that a turn is running, parked or queued.
	Unfinished bool
	// Runnable says that a host of Pool can make progress by loading the session.
	Runnable bool
	// Waiting is since when a person's decision or answer has been awaited, or zero.
	Waiting event.Time
}

// Query selects the rows that match all of its fields that are not zero.
type Query struct {
	Labels []Digest
	Pool   Digest
	Parent event.ID

	Unfinished bool
	Runnable   bool
	Waiting    bool
	Unleased   bool // no live writer holds the log

	// After is the place of the last row of the page before.
	After Position
}

// Position is a row's place in the order of a catalog.
type Position struct {
	Updated event.Time
	Session event.ID
}

// Digest stands in for text that a catalog compares and must not hold.
type Digest [16]byte

// LabelDigest returns the digest of a label.
func LabelDigest(key, value string) Digest { return digest("label\x00" + key + "\x00" + value) }

// PoolDigest returns the digest of a pool's name, or zero for no pool.
func PoolDigest(pool string) Digest {
	if pool == "" {
		return Digest{}
	}
	return digest("pool\x00" + pool)
}

func digest(text string) Digest {
	sum := sha256.Sum256([]byte(text))
	return Digest(sum[:])
}
