package catalog

import (
	"math"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/event"
)

// key is the part of an entry that a query scans: all that may be true of
// the session. The union of many keys lets a query pass over them together.
type key struct {
	earliest, latest event.Time // that the session can have been updated
	due              event.Time // the earliest that it can be due, or latestTime
	bits             bits
	marks            eventlog.Marks
}

const (
	earliestTime event.Time = math.MinInt64
	latestTime   event.Time = math.MaxInt64

	allMarks eventlog.Marks = math.MaxUint16
)

// noKey admits no query, and adds nothing to a union.
var noKey = key{earliest: latestTime, latest: earliestTime, due: latestTime}

// bits rules sessions out: a session can match a query only if it has all of the query's bits.
// A pool sets one of the pool bits, and a label or a parent sets two of the term bits.
type bits uint64

const (
	existsBit bits = 1 << iota
	mayBeStaleBit
	anyNameBit // the session may have another name than its row says
	unfinishedBit
	waitingBit

	firstPoolBit, poolBitCount = 5, 7
	firstTermBit, termBitCount = 12, 52

	allFlagBits = unfinishedBit | waitingBit
	allPoolBits = bits(1<<poolBitCount-1) << firstPoolBit
	allTermBits = bits(1<<termBitCount-1) << firstTermBit
)

// admits reports whether a session with this key may have all that another key asks for. It does not compare updates.
func (k *key) admits(wanted *key) bool {
	return k.bits&wanted.bits == wanted.bits && k.marks&wanted.marks == wanted.marks && k.due <= wanted.due
}

func (k *key) add(other *key) {
	k.earliest, k.latest, k.due = min(k.earliest, other.earliest), max(k.latest, other.latest), min(k.due, other.due)
	k.bits |= other.bits
	k.marks |= other.marks
}

// stateKey is the part of a listing's key that comes and goes with its turns.
func stateKey(listing *eventlog.Listing) key {
	k := key{due: latestTime, marks: listing.Marks}
	if listing.Due != 0 {
		k.due = listing.Due
	}
	if listing.Unfinished {
		k.bits |= unfinishedBit
	}
	if listing.Waiting != 0 {
		k.bits |= waitingBit
	}
	return k
}

func listingKey(listing *eventlog.Listing) key {
	// The last bytes of a digest or an id are as good as random.
	termBits := func(term [digestSize]byte) bits {
		return 1<<(firstTermBit+term[14]%termBitCount) | 1<<(firstTermBit+term[15]%termBitCount)
	}
	k := stateKey(listing)
	k.earliest, k.latest = listing.Updated, listing.Updated
	k.bits |= existsBit
	if listing.Pool != (eventlog.Digest{}) {
		k.bits |= 1 << (firstPoolBit + listing.Pool[15]%poolBitCount)
	}
	if listing.Parent != (event.ID{}) {
		k.bits |= termBits(listing.Parent)
	}
	for _, label := range listing.Labels {
		k.bits |= termBits(label)
	}
	return k
}

// queryKey returns what a query asks of a key.
func queryKey(query *eventlog.Query) key {
	least := eventlog.Listing{
		Labels: query.Labels, Pool: query.Pool, Parent: query.Parent,
		Unfinished: query.Unfinished, Due: query.DueBy, Marks: query.Marks,
	}
	if query.Waiting {
		least.Waiting = 1
	}
	return listingKey(&least)
}

// asksForState reports whether a query selects by what sessions are doing.
func asksForState(query *eventlog.Query) bool {
	return query.Unfinished || query.Waiting || query.DueBy != 0 || query.Marks != 0
}

func (e *entry) key() key {
	if e.hasNoFolder {
		return noKey
	}
	k := listingKey(&e.Listing)
	if e.unreadable {
		if e.Updated == 0 {
			k.bits |= allPoolBits | allTermBits
		}
		k.due, k.marks = latestTime, 0
		k.bits &^= allFlagBits
		return k
	}
	if e.kind == unknownRow {
		return key{earliestTime, latestTime, earliestTime, existsBit | anyNameBit | allFlagBits | allPoolBits | allTermBits, allMarks}
	}
	if e.kind == openRow {
		k.latest = e.until
	}
	switch {
	case e.kind == openRow && e.mayBeStale:
		k.due, k.marks = earliestTime, allMarks
		k.bits |= mayBeStaleBit | anyNameBit | allFlagBits | allPoolBits
	case e.outdated:
		k.marks = allMarks
		k.bits |= anyNameBit
		if e.Unfinished {
			k.due = earliestTime
		}
	}
	return k
}
