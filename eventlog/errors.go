package eventlog

import (
	"fmt"
	"math"

	"github.com/refold/refold/eventlog/event"
)

// NotFoundError reports a session that the store does not have.
type NotFoundError struct{ Session event.ID }

func (e *NotFoundError) Error() string {
	return fmt.Sprintf("session %s does not exist here: check the id and the data directory", e.Session)
}

// ExistsError reports a session id that is taken.
type ExistsError struct{ Session event.ID }

func (e *ExistsError) Error() string {
	return fmt.Sprintf("session %s already exists: resume it, or delete it first", e.Session)
}

// InUseError reports a log that another writer has leased.
type InUseError struct {
	Session event.ID
	Owner   string // the host that holds the lease, if the store knows it
}

func (e *InUseError) Error() string {
	owner := "a running host"
	if e.Owner != "" {
		owner = "the host " + e.Owner
	}
	return fmt.Sprintf("session %s is in use by %s: close it there, or fork it", e.Session, owner)
}

// LeaseLostError reports a writer that no longer holds its log: the lease ran
// out, or the log was deleted, moved or replaced. It concerns that session only.
type LeaseLostError struct {
	Session event.ID
	Reason  string
}

func (e *LeaseLostError) Error() string {
	return fmt.Sprintf("this host no longer holds session %s, because %s: resume the session, and retry under the same command id", e.Session, e.Reason)
}

// LimitError reports a store that can open no more logs until some are closed. Nothing was changed.
type LimitError struct {
	Resource string // such as "open files"
	Limit    int64
	Remedy   string // how to raise the limit
}

func (e *LimitError) Error() string {
	return fmt.Sprintf("the limit of %d %s leaves no room for another session: retry when one has closed, or %s", e.Limit, e.Resource, e.Remedy)
}

// CorruptError reports damage that no crash explains. Nothing was changed.
type CorruptError struct {
	Session event.ID
	Origin
	Cause error
}

func (e *CorruptError) Error() string {
	return fmt.Sprintf("session %s is corrupt at segment %s, offset %d: %v; restore a backup, or salvage it with `refold repair %[1]s`",
		e.Session, e.Segment, e.Offset, e.Cause)
}

func (e *CorruptError) Unwrap() error { return e.Cause }

// FormatError reports an intact entry in a format that this release does not know.
type FormatError struct{ Version int }

func (e *FormatError) Error() string {
	return fmt.Sprintf("the log is in format %d and this Refold reads formats up to %d: upgrade to open it", e.Version, FormatVersion)
}

// TruncatedError reports a read of events that were evicted or pruned.
type TruncatedError struct{ Floor event.Seq }

func (e *TruncatedError) Error() string {
	return fmt.Sprintf("events before position %d are no longer kept: read from there", e.Floor)
}

// PositionError reports a commit that is empty, too large for a frame, or does not follow the head. Nothing was stored.
type PositionError struct {
	Head   event.Seq
	Commit Commit
}

func (e *PositionError) Error() string {
	return fmt.Sprintf("a commit of %d events at position %d cannot follow position %d", e.Commit.Count, e.Commit.First, e.Head)
}

// CheckPosition returns a [*PositionError] unless c can follow head.
func CheckPosition(head event.Seq, c Commit) error {
	if c.First != head+1 || c.First == 0 || c.Count < 1 || len(c.Payload) > math.MaxInt32-FrameHeaderSize {
		return &PositionError{head, Commit{First: c.First, Count: c.Count}}
	}
	return nil
}

// StorageError reports that the medium failed, as a full or read-only disk does.
type StorageError struct {
	Op  string
	Err error
}

func (e *StorageError) Error() string {
	return fmt.Sprintf("cannot %s: %v; check the data directory's space and permissions, then retry", e.Op, e.Err)
}

func (e *StorageError) Unwrap() error { return e.Err }
