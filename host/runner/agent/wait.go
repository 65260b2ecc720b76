package agent

import (
	"errors"
	"time"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
)

// Defer is returned, as its error, by a tool that has handed its call to a job. The turn
// waits, and its session unloads, until the job submits a [host.CompleteCall] with the
// [Call.Key] to the [Call.Session]. If none comes within the deadline, the outcome is unknown.
//
// The key is no credential, so a route that takes a job's result must authenticate its caller.
func Defer(deadline time.Duration) error { return fold.Deferred{For: deadline} }

// Sleep is returned, as its error, by a tool whose call should end after d, or sooner if
// the user steers the turn. The model is then told the time. No host need run meanwhile.
func Sleep(d time.Duration) error { return fold.Sleeping{For: d} }

// WaitUntil is returned by middleware that has not made its call, and wants to be asked
// again at t. The turn waits, for as long and as often as it is told to.
func WaitUntil(t time.Time) error {
	return fold.Postponed{Patience: fold.Scheduled, Until: event.At(t), Reason: "it was postponed"}
}

// isWait reports whether err comes from [Defer], [Sleep] or [WaitUntil].
func isWait(err error) bool {
	_, ok := errors.AsType[fold.WaitReport](err)
	return ok
}

func isPostponed(err error) bool {
	_, ok := errors.AsType[fold.Postponed](err)
	return ok
}
