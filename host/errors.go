package host

import (
	"errors"
	"fmt"
)

// ErrClosed reports a call on a host that is closing or closed.
var ErrClosed = errors.New("the host is closed: build a new one")

// ErrNoRunner is the cause of a [*RunnerError] on a host that was built only to read.
var ErrNoRunner = errors.New("the host has no NewRunner, so it can only read: set one in its Config")

// NotLoadedError reports a session that is not open in this host, or no longer.
type NotLoadedError struct{ Session ID }

func (e *NotLoadedError) Error() string {
	return fmt.Sprintf("session %s is not loaded in this host: resume it first", e.Session)
}

// AppendError reports a commit that may or may not have been stored. It closes
// its session. Resume the session and submit the command again under the same id.
type AppendError struct {
	Session ID
	Err     error
}

func (e *AppendError) Error() string {
	return fmt.Sprintf("session %s was closed, and its last commands can safely be retried after a resume: %v", e.Session, e.Err)
}

func (e *AppendError) Unwrap() error { return e.Err }

// EphemeralError reports an operation that an ephemeral host does not have.
type EphemeralError struct{ Op string }

func (e *EphemeralError) Error() string {
	return fmt.Sprintf("an ephemeral host cannot %s a session: use a host with a session log", e.Op)
}

// TruncatedError reports a read of events that were evicted or pruned.
// Reading forward from Earliest gives all that is kept.
type TruncatedError struct{ Earliest Cursor }

func (e *TruncatedError) Error() string {
	return fmt.Sprintf("the start of this session is no longer kept: read forward from cursor %s", e.Earliest)
}

// TurnNotFoundError reports a turn that has not ended in the part of the session that is kept.
type TurnNotFoundError struct{ Session, Turn ID }

func (e *TurnNotFoundError) Error() string {
	return fmt.Sprintf("session %s has no finished turn %s: name one from its transcript", e.Session, e.Turn)
}

// RunnerError reports that a session was not opened because its runner could not be built.
type RunnerError struct{ Err error }

func (e *RunnerError) Error() string { return "cannot set up the session's runner: " + e.Err.Error() }
func (e *RunnerError) Unwrap() error { return e.Err }

func is[E error](err error) bool {
	_, ok := errors.AsType[E](err)
	return ok
}
