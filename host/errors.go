package host

import (
	"errors"
	"fmt"
)

// ErrClosed reports a call on a host that is closing or closed.
var ErrClosed = errors.New("the host is closed: build a new one")

// ErrNoRunner is the cause of a [*RunnerError] on a host that was built with none.
var ErrNoRunner = errors.New("the host has no NewRunner, so it can run no session: set one in its Config")

// EphemeralError reports an operation that an ephemeral host does not have.
type EphemeralError struct{ Op string }

func (e *EphemeralError) Error() string {
	return fmt.Sprintf("an ephemeral host cannot %s a session: use a host with a session log", e.Op)
}

// RunnerError reports that a session was not opened because its runner could not be built.
type RunnerError struct{ Err error }

func (e *RunnerError) Error() string { return "cannot set up the session's runner: " + e.Err.Error() }
func (e *RunnerError) Unwrap() error { return e.Err }

// is reports whether err is an E of the host's own. What a runner's factory has wrapped is the embedder's, and says nothing of the session.
func is[E error](err error) bool {
	if _, fromFactory := errors.AsType[*RunnerError](err); fromFactory {
		err = &RunnerError{} // with nothing to unwrap
	}
	_, ok := errors.AsType[E](err)
	return ok
}
