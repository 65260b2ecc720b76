package adapter

import (
	"context"
	"errors"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/host"
	"github.com/refold/refold/projections"
)

// Class is what an error of the host means to a client. An adapter maps each to a code of its protocol.
type Class uint8

// The classes, with the type of [Failure.Cause] where that has more to tell.
const (
	Internal         Class = iota // a fault of the host or its store
	Invalid                       // no session would take the input: *fold.InvalidError
	Rejected                      // the command's lasting answer is no: *host.Rejection
	RequestMismatch               // a decision or answer does not fit its request: *fold.RequestError
	Backpressured                 // the session's queue is full
	Overloaded                    // the host has no room: memory, descriptors or unanswered requests
	SessionNotFound               // it does not exist
	SessionInUse                  // another host has it, or another pool has unfinished work in it
	SessionNotLoaded              // it is not loaded here, or its lease was lost
	TurnNotFound                  // *host.TurnNotFoundError
	UnknownCursor                 // *projections.CursorError
	Truncated                     // the events are no longer kept: *host.TruncatedError
	Unsupported                   // an ephemeral host does not have the operation
	ShuttingDown                  // the host is draining, or the request was called off
)

// Failure is an error of the host, classified.
type Failure struct {
	Class Class
	// Cause is the error in the chain that decided the class.
	Cause error
	// Session is the session that the error names, if it names one.
	Session host.ID
	// Retryable says that the same request may succeed later, with no other step before it.
	Retryable bool
}

// Classify returns what err means. The outermost error that has a class decides,
// since a cause may mean something else where it was met.
func Classify(err error) Failure {
	for cause := err; cause != nil; cause = unwrap(cause) {
		if failure, known := classifyOne(cause); known {
			failure.Cause = cause
			return failure
		}
	}
	if errors.Is(err, host.ErrClosed) || errors.Is(err, context.Canceled) {
		return Failure{Class: ShuttingDown, Cause: err, Retryable: true}
	}
	return Failure{Class: Internal, Cause: err}
}

// unwrap returns the next error in a chain. Of joined errors it takes the first, since the others come from cleaning up.
func unwrap(err error) error {
	if joined, ok := err.(interface{ Unwrap() []error }); ok {
		return joined.Unwrap()[0]
	}
	return errors.Unwrap(err)
}

func classifyOne(err error) (failure Failure, known bool) {
	switch e := err.(type) { //nolint:errorlint // Classify walks the chain.
	case *fold.InvalidError:
		return Failure{Class: Invalid}, true
	case *host.Rejection:
		return Failure{Class: Rejected}, true
	case *fold.RequestError:
		return Failure{Class: RequestMismatch}, true
	case *fold.BackpressuredError:
		return Failure{Class: Backpressured, Retryable: true}, true
	case *fold.OverloadedError:
		return Failure{Class: Overloaded, Retryable: e.Retryable}, true
	case *eventlog.LimitError, *tooManyRequestsError:
		return Failure{Class: Overloaded, Retryable: true}, true
	case *host.NotFoundError:
		return Failure{Class: SessionNotFound, Session: e.Session}, true
	case *host.InUseError:
		return Failure{Class: SessionInUse, Session: e.Session, Retryable: true}, true
	case *host.PoolError:
		return Failure{Class: SessionInUse, Session: e.Session, Retryable: true}, true
	case *host.NotLoadedError:
		return Failure{Class: SessionNotLoaded, Session: e.Session}, true
	case *eventlog.LeaseLostError:
		return Failure{Class: SessionNotLoaded, Session: e.Session}, true
	case *host.TurnNotFoundError:
		return Failure{Class: TurnNotFound, Session: e.Session}, true
	case *projections.CursorError:
		return Failure{Class: UnknownCursor}, true
	case *host.TruncatedError:
		return Failure{Class: Truncated}, true
	case *host.EphemeralError:
		return Failure{Class: Unsupported}, true
	case *host.AppendError:
		// A lost lease and a limit say nothing against the store, so they keep their own classes.
		_, leaseLost := errors.AsType[*eventlog.LeaseLostError](e)
		_, limited := errors.AsType[*eventlog.LimitError](e)
		return Failure{Class: Internal, Session: e.Session}, !leaseLost && !limited
	case *host.CorruptError, *host.RunnerError:
		return Failure{Class: Internal}, true
	}
	return Failure{}, false
}
