package fold

import (
	"cmp"
	"fmt"

	"github.com/refold/refold/eventlog/event"
)

// Rejection is a command's answer when that answer is no. For a ceiling or a
// pin it wraps a [*CeilingError], [*RlmSessionConfigConflict] or [*FactConflict].
type Rejection struct {
	Command event.ID
	Reason  event.Outcome
	Cause   error
}

var rejectionAdvice = map[event.Outcome]string{
	event.MissingRun:         "there is no such turn to act on: start one first",
	event.InvalidTarget:      "that turn is not the running one: name the running turn, or start a new one",
	event.RunActive:          "that turn has already started: cancel it instead",
	event.AlreadyTerminal:    "that turn has already ended: there is nothing to stop",
	event.NotPairedInterrupt: "a cancel cannot take the prompt back: interrupt the turn instead",
	event.CommandIDConflict:  "this command id was already used with another payload: use a fresh id",
	event.NotFailed:          "only the session's last turn can be retried, once it has failed and while no other is unfinished: send a prompt instead",
	event.SessionIDConflict:  "another command has made a session with that id: resume it, or repeat that command under its own id",
}

func (e *Rejection) Error() string {
	if e.Cause != nil {
		return e.Cause.Error()
	}
	return cmp.Or(rejectionAdvice[e.Reason], string(e.Reason))
}

func (e *Rejection) Unwrap() error { return e.Cause }

// rejection builds the error from what the log keeps, so the first answer and its replays are equal.
func rejection(command event.ID, reason event.Outcome, detail *event.Detail) *Rejection {
	r := &Rejection{Command: command, Reason: reason}
	switch reason {
	case event.AboveCeiling:
		r.Cause = &CeilingError{Requested: detail.Mode.Mode, Ceiling: detail.Ceiling}
	case event.RlmConfigConflict:
		r.Cause = newRlmConflict(detail.Recorded, detail.Requested)
	case event.FactConflict:
		r.Cause = &FactConflict{detail.Recorded.Plugin, detail.Recorded.Fact, detail.Recorded.Value, detail.Requested}
	}
	return r
}

// InvalidError reports a value that no session would take. Nothing was recorded.
type InvalidError struct{ Field, Problem string }

func (e *InvalidError) Error() string { return e.Field + " " + e.Problem }

// BackpressuredError reports a session that is too far behind to take the command. Nothing was recorded.
type BackpressuredError struct {
	// Unstored says that earlier commands are still waiting for the store. Otherwise it is turns that wait to run.
	Unstored bool
}

func (e *BackpressuredError) Error() string {
	if e.Unstored {
		return "too many commands are waiting for the store, which is slow or stalled: retry when some have been answered"
	}
	return fmt.Sprintf("the session is at its limit of %d queued turns and unread steers, or %d MiB of them: retry when some have run",
		MaxBacklog, MaxBacklogBytes>>20)
}

// OverloadedError reports a store with no room for the command. Nothing was recorded.
type OverloadedError struct {
	// Retryable says that running turns hold the room, which comes back when they end.
	Retryable bool
}

func (e *OverloadedError) Error() string {
	if e.Retryable {
		return "running turns leave no room for this command under the memory limit: retry when some have ended"
	}
	return "the memory limit leaves no room for this command: close some sessions, or start a host with a higher limit"
}

// RequestError reports a decision or an answer that does not fit its approval
// or prompt. Nothing was recorded.
type RequestError struct {
	Problem    RequestProblem
	Request    event.ID
	Resolution Resolution // if it is already settled
	Choice     Choice     // if that is what is invalid
	Detail     string
}

// RequestProblem is what is wrong with a decision or an answer, spelled as the protocol's error kind.
type RequestProblem string

// The problems of decisions and answers.
const (
	ApprovalNotFound         RequestProblem = "approvalNotFound"
	ApprovalAlreadyResolved  RequestProblem = "approvalAlreadyResolved"
	ApprovalChoiceInvalid    RequestProblem = "approvalChoiceInvalid"
	ApprovalRequirementStale RequestProblem = "approvalRequirementStale"
	PromptNotFound           RequestProblem = "userInputNotFound"
	PromptAlreadySettled     RequestProblem = "userInputAlreadySettled"
	AnswerInvalid            RequestProblem = "userInputAnswerInvalid"
)

func (e *RequestError) Error() string { return fmt.Sprintf("request %s: %s", e.Request, e.Detail) }
