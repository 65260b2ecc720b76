package client

import (
	"errors"
	"fmt"
)

// ErrClosed reports a call after the connection has ended in good order.
var ErrClosed = errors.New("the connection to the host is closed")

// Error is a host's refusal. Branch on Data, never on Message.
type Error struct {
	Code    int    `json:"code"`
	Message string `json:"message"`
	Data    struct {
		Kind           string `json:"kind"`
		Reason         string `json:"reason"`
		EarliestCursor string `json:"earliestCursor"`
	} `json:"data"`
}

func (e *Error) Error() string { return e.Data.Kind + ": " + e.Message }

func (e *Error) asTypedError() error {
	if e.Data.Kind == "viewTruncated" {
		return &TruncatedError{e.Data.EarliestCursor}
	}
	return e
}

// TruncatedError reports that the start of a transcript is gone. Tell the user
// so, rather than show what follows Earliest as if it were all.
type TruncatedError struct{ Earliest string }

func (e *TruncatedError) Error() string {
	return fmt.Sprintf("the host no longer has the start of this transcript: what is left follows cursor %q", e.Earliest)
}

// UnloadedError reports a session that a living host has let go of, as when it lost the lease or a client left the session.
type UnloadedError struct{ Reason string }

func (e *UnloadedError) Error() string {
	return fmt.Sprintf("the host unloaded the session (%s): resume it to go on", e.Reason)
}

// HostDiedError reports a host that went away without draining.
type HostDiedError struct {
	// Replayable is true only if the host was durable. Then resume its sessions on
	// a new host and send unanswered commands again under their ids. Otherwise its
	// sessions are discarded, and a command sent again would run again.
	Replayable bool
	Cause      error
}

func (e *HostDiedError) Error() string {
	advice := "its sessions are gone, so start new ones and resend nothing"
	if e.Replayable {
		advice = "resume on a new host, and retry under the same command ids"
	}
	if e.Cause == nil {
		return "the host hung up: " + advice
	}
	return fmt.Sprintf("the host died (%v): %s", e.Cause, advice)
}

func (e *HostDiedError) Unwrap() error { return e.Cause }
