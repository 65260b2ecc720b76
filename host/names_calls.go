package host

import (
	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
)

// The commands and facts of calls that wait, or whose outcome is unknown.
type (
	// CompleteCall gives a deferred Call its Result, on any replica: CompleteCall{Call: key, Result: "passed"}. Failed makes that an error.
	CompleteCall = fold.CompleteCall
	// ResolveCall says whether a Call whose outcome is unknown Happened, with its Result if it did, and By whom that was found out.
	ResolveCall = fold.ResolveCall
	// RetryTurn starts a turn that carries on the last one, which must have failed. It adds no prompt.
	RetryTurn = fold.RetryTurn

	// CallError reports a [CompleteCall] or a [ResolveCall] that does not fit its Call. Its Problem says why.
	CallError = fold.CallError

	// WaitBegan says what a Turn, or one call Item of it, waits For, and when that is Due.
	WaitBegan = event.WaitBegan
	// WaitEnded ends the wait of a Turn or an Item.
	WaitEnded = event.WaitEnded
	// CallResolved says what became of a Call whose outcome was unknown.
	CallResolved = event.CallResolved
)

// The problems of a [CallError].
const (
	CallNotFound        = fold.CallNotFound        // no call with that key awaits a result
	CallAlreadyEnded    = fold.CallAlreadyEnded    // it has its result
	CallExpired         = fold.CallExpired         // it is too late for this result
	CallNotUnknown      = fold.CallNotUnknown      // there is nothing to resolve
	CallAlreadyResolved = fold.CallAlreadyResolved // in the other way
)

// What a turn can wait for.
const (
	ForApproval = event.ForApproval
	ForQuestion = event.ForQuestion
	ForCall     = event.ForCall  // the result of a deferred call
	ForTimer    = event.ForTimer // the end of a tool's sleep
	ForRetry    = event.ForRetry // the time to try a step or a call again
)
