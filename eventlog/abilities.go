package eventlog

import (
	"context"

	"github.com/refold/refold/eventlog/event"
)

// Abilities is what a [Store] can do beyond its interface. A nil field is an ability that it lacks.
//
// A wrapper that embeds a Store passes all of them on. One that changes payloads, or must
// see every call, returns a copy in which it has wrapped or cleared the fields concerned.
type Abilities struct {
	Catalog     Catalog
	Mender      Mender
	Surveyor    Surveyor
	BatchReader BatchReader
	Salvager    Salvager
	Relay       Relay
	Fencer      Fencer
	Prober      Prober
	Confirmer   Confirmer
	Bounded     Bounded
	Limited     Limited
}

// LogAbilities is what a [Log] can do beyond its interface. It is passed on as [Abilities] is.
type LogAbilities struct {
	Answerer  Answerer
	Confirmer Confirmer
	Expiring  Expiring
	Holder    Holder
	Rester    Rester
}

// Surveyor tells how far many logs have come, at a cost that suits asking several times a second.
type Surveyor interface {
	// Survey returns the standing of each session, in order. It changes and syncs nothing,
	// and a store on a server makes one query.
	Survey(ctx context.Context, sessions []event.ID) ([]Standing, error)
}

// Standing is how far a log has come, and who is writing it. The zero value is a session that does not exist.
type Standing struct {
	// Version is not zero, and differs from every earlier one once [Store.Read] would return more
	// events, or those of a later session under the same id. It may also change for no reason.
	Version uint64
	// Writer is "" if the log is not leased. Otherwise it is the same for the logs that one process holds.
	Writer string
}

// BatchReader reads many logs together.
type BatchReader interface {
	// ReadEach is [Store.Read] for each session, in order, with nil for one that it could not read. The
	// readers already hold the caches of the given kinds, and what is logged after the oldest of those,
	// unless that is large. So folding them all takes a number of queries that does not grow with them.
	ReadEach(ctx context.Context, sessions []event.ID, caches ...CacheKind) ([]Reader, error)
}

// Salvager reads past damage.
type Salvager interface {
	// Salvage yields every intact commit of a log, in order, and calls onDamage for
	// each place where it skipped something. Like Read, it changes nothing.
	Salvage(ctx context.Context, session event.ID, onDamage func(Origin)) Commits
}

// Fencer deletes in two steps, so that any host can finish the erasure of a session's tree. Neither step needs free space.
type Fencer interface {
	// Fence takes a session out of the store, durably and even if it is leased or damaged. From then on
	// it is not found, listed or relayed to, the requests on their way to it are gone, and its writer's
	// appends fail with a [*LeaseLostError]. Fencing twice is harmless.
	Fence(ctx context.Context, session event.ID) error
	// Fenced returns the sessions that were fenced and have not been purged. It is cheap when there are none.
	Fenced(ctx context.Context) ([]event.ID, error)
	// Purge removes all that is left of a fenced session. Purging twice is harmless.
	Purge(ctx context.Context, session event.ID) error
}

// Prober tests a store's medium.
type Prober interface {
	// Probe returns nil if a small commit could be stored now. It leaves nothing behind.
	Probe(ctx context.Context) error
}

// Confirmer belongs to a store whose Read can return a commit that a failover would still lose. Its Create, Open and Append confirm by themselves.
// It also belongs to a log that Open can return with a commit that its last writer never synced.
type Confirmer interface {
	// Confirm returns nil once all that has been read is as safe as an Append makes a commit.
	Confirm(ctx context.Context) error
}

// Bounded belongs to a store that can hold only so many bytes.
type Bounded interface {
	// Room returns how many more bytes the store can be asked to hold.
	Room() int64
	// RoomWhenIdle returns what Room will be once no log keeps any event from being evicted.
	RoomWhenIdle() int64
}

// Limited belongs to a store that can lease only so many logs at once.
type Limited interface {
	// CheckSpare returns a [*LimitError] unless that many more logs can be leased now. It is cheap.
	CheckSpare(logs int) error
}

// Holder belongs to a log whose store evicts events.
type Holder interface {
	// Hold tells the store to keep events from position from on, and to count
	// liveBytes of the caller's memory against its budget. A new log holds everything.
	Hold(from event.Seq, liveBytes int64)
}

// Rester belongs to a log that can use less memory while it is not written.
type Rester interface {
	// Rest frees what only appending needs, and keeps the lease.
	Rest() error
}

// Expiring belongs to a log whose lease can end without a Close. Its methods may run beside any other.
type Expiring interface {
	// CheckLease returns nil if the lease is certainly still held. A host calls it before
	// it starts any work, so it must be cheap. If the lease is in doubt, it waits until
	// the lease is renewed, or is lost (a [*LeaseLostError]), or ctx ends.
	CheckLease(ctx context.Context) error

	// OnLeaseLost calls notify once, with a [*LeaseLostError], when the lease is lost or at
	// once if it already is. A Close does not count as a loss. notify must not block.
	OnLeaseLost(notify func(error))
}
