package eventlog

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"iter"
	"slices"
	"strings"

	"github.com/refold/refold/eventlog/event"
)

// Catalog finds sessions without reading their logs. It
// learns each session's row from [Commit.Listing].
type Catalog interface {
	// Find yields the rows that match, the most recently updated first, and ties by
	// descending id. It changes nothing. For a session whose row is missing or may
	// be out of date, it calls describe, which derives the row from the log. If that
	// log cannot be read, the row is the last one known, or has nothing but its Session.
	Find(ctx context.Context, query Query, describe Describer) iter.Seq2[Listing, error]

	// Count returns how many rows Find would yield, from the first on.
	Count(ctx context.Context, query Query, describe Describer) (int, error)
}

// Mender belongs to a store whose [Catalog] can lose rows, or miss sessions that were copied into its store.
type Mender interface {
	// MendCatalog stores rows for such sessions, so that later queries need not read their
	// logs. It takes about a second at most, and the next call goes on where it stopped.
	// It does nothing unless this store has been used to write.
	MendCatalog(ctx context.Context, describe Describer) error
}

// Describer derives a session's row from its log. It is called from several goroutines at once.
type Describer func(ctx context.Context, session event.ID) (Listing, error)

// Listing is a session's row in a catalog. It holds none of a user's text.
type Listing struct {
	Session event.ID
	Parent  event.ID
	Updated event.Time
	Labels  []Digest // of each key and its value
	Name    Digest   // zero for none
	Pool    Digest   // of the pool of its unfinished work, or else of its last turn; zero for none

	// Unfinished says that a turn is running, parked or queued.
	Unfinished bool
	// Due is the time from which a host can make progress by loading the session, or zero
	// if none can. While the session is being worked on, that time has passed and does not change.
	Due event.Time
	// Waiting is when the session began to wait for a person's decision or answer, or zero.
	Waiting event.Time
	Marks   Marks
}

// Marks is a set of things that are true of a session. A catalog stores and compares them, and gives them no meaning.
type Marks uint16

// The marks. Their values are stored.
const (
	MarkRunning     Marks = 1 << iota // a turn is under way, and waits for nothing
	MarkFailed                        // the last turn failed, and none is unfinished
	MarkUnknown                       // a call's outcome is unknown
	MarkApproval                      // it waits for an approval
	MarkQuestion                      // it waits for an answer
	MarkCall                          // it waits for a deferred call
	MarkTimer                         // it sleeps
	MarkRetry                         // it waits to try a step again
	MarkUndelivered                   // a sink has yet to be given an event
	MarkNewborn                       // a call has made it, and it has had no turn
)

// Query selects the rows that match all of its fields that are not zero.
type Query struct {
	Labels []Digest
	Pool   Digest
	Parent event.ID
	Name   Digest
	// ShortID is how the text of a session's id begins or ends, in lower case.
	ShortID string

	Marks Marks // a row must have all of them
	// DueBy selects the rows whose Due is not zero and not later. Its cost does not grow with the other rows.
	DueBy event.Time

	Unfinished bool
	Waiting    bool
	Unleased   bool // no live writer holds the log

	// After is the place of the last row of the page before.
	After Position

	// Exhaustive says that the caller will read every row, and must miss no session. A catalog
	// that is a cache then checks itself more closely. It also yields, last, the sessions
	// that may have the labels, pool or parent, but have no row and cannot be read.
	Exhaustive bool
}

// Matches reports whether a row has all that the query asks of it. It looks at neither Unleased nor After.
func (q *Query) Matches(row *Listing) bool {
	lacksLabel := func(label Digest) bool { return !slices.Contains(row.Labels, label) }
	switch {
	case q.Unfinished && !row.Unfinished, q.Waiting && row.Waiting == 0:
		return false
	case q.Pool != (Digest{}) && q.Pool != row.Pool, q.Parent != (event.ID{}) && q.Parent != row.Parent:
		return false
	case q.Name != (Digest{}) && q.Name != row.Name, row.Marks&q.Marks != q.Marks:
		return false
	case q.DueBy != 0 && (row.Due == 0 || row.Due > q.DueBy):
		return false
	case q.ShortID != "" && !abbreviates(q.ShortID, row.Session.String()):
		return false
	}
	return !slices.ContainsFunc(q.Labels, lacksLabel)
}

func abbreviates(short, id string) bool {
	return strings.HasPrefix(id, short) || strings.HasSuffix(id, short)
}

// Position is a row's place in the order of a catalog.
type Position struct {
	Updated event.Time
	Session event.ID
}

// Position returns the row's place in the order of a catalog.
func (l *Listing) Position() Position { return Position{l.Updated, l.Session} }

// Compare is negative if p comes before other in a catalog, which is when p is the newer.
func (p Position) Compare(other Position) int {
	if p.Updated != other.Updated {
		return cmp.Compare(other.Updated, p.Updated)
	}
	return bytes.Compare(other.Session[:], p.Session[:])
}

// Follows reports whether p comes after other. Every place follows the zero Position.
func (p Position) Follows(other Position) bool { return other == Position{} || p.Compare(other) > 0 }

// Digest stands in for text that a catalog compares and must not hold.
type Digest [16]byte

// LabelDigest returns the digest of a label.
func LabelDigest(key, value string) Digest { return digest("label\x00" + key + "\x00" + value) }

// PoolDigest returns the digest of a pool's name, or zero for no pool.
func PoolDigest(pool string) Digest { return optionalDigest("pool", pool) }

// NameDigest returns the digest of a session's name in any letter case, or zero for no name.
func NameDigest(name string) Digest {
	return optionalDigest("name", strings.ToLower(strings.ToUpper(name)))
}

func optionalDigest(kind, text string) Digest {
	if text == "" {
		return Digest{}
	}
	return digest(kind + "\x00" + text)
}

func digest(text string) Digest {
	sum := sha256.Sum256([]byte(text))
	return Digest(sum[:])
}
