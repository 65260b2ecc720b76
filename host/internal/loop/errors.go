package loop

import (
	"fmt"

	"github.com/refold/refold/eventlog/event"
)

// NotLoadedError reports a session that is not open in this host, or no longer.
type NotLoadedError struct{ Session event.ID }

func (e *NotLoadedError) Error() string {
	return fmt.Sprintf("session %s is not loaded in this host: resume it first", e.Session)
}

// AppendError reports a commit that may or may not have been stored. It closes
// its session. Resume the session and submit the command again under the same id.
type AppendError struct {
	Session event.ID
	Err     error
}

func (e *AppendError) Error() string {
	return fmt.Sprintf("session %s was closed, and its last commands can safely be retried after a resume: %v", e.Session, e.Err)
}

func (e *AppendError) Unwrap() error { return e.Err }

// PanicError reports a fault in the engine, or in a follower or an observer that it called. It concerns one session.
type PanicError struct{ Cause string }

func (e *PanicError) Error() string {
	return "the session's loop panicked, and the host's log has the stack: " + e.Cause
}
