package host

import (
	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/host/internal/loop"
	"github.com/refold/refold/host/stored"
	"github.com/refold/refold/projections"
)

// The errors of the layers below. Each is used as a pointer, with [errors.As].
type (
	// Rejection is a command's lasting answer when that is no. Its Reason says why.
	Rejection = fold.Rejection
	// CeilingError is the cause of a Rejection of a mode.
	CeilingError = fold.CeilingError
	// FactConflict is the cause of a Rejection by a label or another pinned fact.
	FactConflict = fold.FactConflict
	// RlmSessionConfigConflict is the cause of a Rejection by a pinned RLM fact.
	RlmSessionConfigConflict = fold.RlmSessionConfigConflict
	// InvalidError reports a value that no session would take.
	InvalidError = fold.InvalidError
	// RequestError reports a decision or an answer that does not fit the pending request, or comes second.
	RequestError = fold.RequestError
	// CallError reports a [CompleteCall] or a [ResolveCall] that does not fit its Call. Its Problem says why.
	CallError = fold.CallError
	// BackpressuredError reports a session that is too far behind. Retry later.
	BackpressuredError = fold.BackpressuredError
	// OverloadedError reports an ephemeral host whose memory limit is reached.
	OverloadedError = fold.OverloadedError
	// TurnError says why a turn failed.
	TurnError = event.TurnError
	// CursorError reports a cursor that the session never gave out.
	CursorError = projections.CursorError

	// PoolError reports a Session whose unfinished work is another Pool's.
	PoolError = fold.PoolError
	// TruncatedError reports a read of events that were evicted or pruned. Reading forward from Earliest gives all that is kept.
	TruncatedError = stored.TruncatedError
	// RequestNotFoundError reports a Step of a Turn whose request to the model the log does not have.
	RequestNotFoundError = stored.RequestNotFoundError
	// TurnNotFoundError reports a Turn that has not ended in the part of the session that is kept.
	TurnNotFoundError = stored.TurnNotFoundError
	// NotLoadedError reports a Session that is not open in this host, or no longer.
	NotLoadedError = loop.NotLoadedError
	// AppendError reports a commit that may or may not have been stored, and that has closed its Session. Submit again under the same id.
	AppendError = loop.AppendError

	// NotFoundError reports a session that does not exist.
	NotFoundError = eventlog.NotFoundError
	// InUseError reports a session that another host has loaded.
	InUseError = eventlog.InUseError
	// LeaseLostError reports a session that this host no longer holds.
	LeaseLostError = eventlog.LeaseLostError
	// LimitError reports a store that can open no more sessions just now.
	LimitError = eventlog.LimitError
	// StorageError reports a failure of the disk or the database.
	StorageError = eventlog.StorageError
	// CorruptError reports a damaged log.
	CorruptError = eventlog.CorruptError
)

// The reasons of a [Rejection].
const (
	MissingRun        = event.MissingRun        // no turn is running
	InvalidTarget     = event.InvalidTarget     // another turn is
	RunActive         = event.RunActive         // the turn to unqueue has started
	AlreadyTerminal   = event.AlreadyTerminal   // the turn has ended
	AboveCeiling      = event.AboveCeiling      // see [CeilingError]
	CommandIDConflict = event.CommandIDConflict // the id was used with another payload
	SessionIDConflict = event.SessionIDConflict // another start made that session
)

// The problems of a [CallError].
const (
	CallNotFound        = fold.CallNotFound        // no call with that key awaits a result
	CallAlreadyEnded    = fold.CallAlreadyEnded    // it has its result
	CallExpired         = fold.CallExpired         // it is too late for this result
	CallNotUnknown      = fold.CallNotUnknown      // there is nothing to resolve
	CallAlreadyResolved = fold.CallAlreadyResolved // in the other way
)
