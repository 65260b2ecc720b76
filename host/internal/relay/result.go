package relay

import (
	"errors"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
)

// Result is a command's answer on its way back. It keeps the types of package fold's errors.
type Result struct {
	Outcome  event.Outcome   `json:"outcome"` // of an Ack or of a Rejection
	Subject  event.ID        `json:"subject"` // or the command that was rejected
	Mode     event.ModeState `json:"mode"`
	Name     string          `json:"name"`
	Pins     fold.Pins       `json:"pins"`
	Replayed bool            `json:"replayed"`

	// These describe the error. With an Outcome, that is the cause of the Rejection.
	Ceiling       *relayedCeiling      `json:"ceiling"`
	FactConflict  *relayedFactConflict `json:"factConflict"`
	RlmConflict   *relayedRlmConflict  `json:"rlmConflict"`
	Invalid       *relayedInvalid      `json:"invalid"`
	Backpressured *relayedBackpressure `json:"backpressured"`
	Request       *relayedRequestError `json:"request"`
	Pool          *relayedPool         `json:"pool"`
	Call          *fold.CallError      `json:"call"`
	Message       string               `json:"message"` // its text, in case it has none of the types above
}

// Each of these has the fields of an error, with keys for the codec. Converting between
// the two stops compiling if the error gains a field that is not carried here.
type (
	relayedCeiling struct {
		Requested event.Mode `json:"requested"`
		Ceiling   event.Mode `json:"ceiling"`
	}
	relayedFactConflict struct {
		Plugin    event.PluginID `json:"plugin"`
		Fact      string         `json:"fact"`
		Recorded  event.JSON     `json:"recorded"`
		Requested event.JSON     `json:"requested"`
	}
	relayedRlmConflict struct {
		Fact      fold.RlmFact          `json:"fact"`
		Recorded  fold.RlmSessionConfig `json:"recorded"`
		Requested fold.RlmSessionConfig `json:"requested"`
	}
	relayedPool struct {
		Session event.ID `json:"session"`
		Pool    string   `json:"pool"`
	}
	relayedInvalid struct {
		Field   string `json:"field"`
		Problem string `json:"problem"`
	}
	relayedBackpressure struct {
		Unstored bool `json:"unstored"`
	}
	relayedRequestError struct {
		Problem    fold.RequestProblem `json:"problem"`
		Request    event.ID            `json:"request"`
		Resolution fold.Resolution     `json:"resolution"`
		Choice     fold.Choice         `json:"choice"`
		Detail     string              `json:"detail"`
	}
)

// EncodeResult prepares what [fold.Decide] answered for the host that sent the command.
func EncodeResult(ack fold.Ack, err error) Result {
	answer := Result{Outcome: ack.Outcome, Subject: ack.Subject, Mode: ack.Mode, Name: ack.Name, Pins: ack.Pins, Replayed: ack.Replayed}
	if rejection, ok := errors.AsType[*fold.Rejection](err); ok {
		answer.Outcome = rejection.Reason
		answer.Subject = rejection.Command
		err = rejection.Cause
	}
	answer.Ceiling = (*relayedCeiling)(errorOfType[*fold.CeilingError](err))
	answer.FactConflict = (*relayedFactConflict)(errorOfType[*fold.FactConflict](err))
	answer.RlmConflict = (*relayedRlmConflict)(errorOfType[*fold.RlmSessionConfigConflict](err))
	answer.Invalid = (*relayedInvalid)(errorOfType[*fold.InvalidError](err))
	answer.Backpressured = (*relayedBackpressure)(errorOfType[*fold.BackpressuredError](err))
	answer.Request = (*relayedRequestError)(errorOfType[*fold.RequestError](err))
	answer.Pool = (*relayedPool)(errorOfType[*fold.PoolError](err))
	answer.Call = errorOfType[*fold.CallError](err)
	if err != nil {
		answer.Message = err.Error()
	}
	return answer
}

// errorOfType returns the error of type E in err's chain, or the zero E.
func errorOfType[E error](err error) E {
	typed, _ := errors.AsType[E](err)
	return typed
}

// Decode returns what [EncodeResult] was given.
func (a Result) Decode() (fold.Ack, error) {
	if a.Outcome == "" || a.Outcome.Rejected() {
		err := a.cause()
		if a.Outcome != "" {
			err = &fold.Rejection{Command: a.Subject, Reason: a.Outcome, Cause: err}
		}
		return fold.Ack{Replayed: a.Replayed}, err
	}
	return fold.Ack{Outcome: a.Outcome, Subject: a.Subject, Mode: a.Mode, Name: a.Name, Pins: a.Pins, Replayed: a.Replayed}, nil
}

func (a Result) cause() error {
	switch {
	case a.Ceiling != nil:
		return (*fold.CeilingError)(a.Ceiling)
	case a.FactConflict != nil:
		return (*fold.FactConflict)(a.FactConflict)
	case a.RlmConflict != nil:
		return (*fold.RlmSessionConfigConflict)(a.RlmConflict)
	case a.Invalid != nil:
		return (*fold.InvalidError)(a.Invalid)
	case a.Backpressured != nil:
		return (*fold.BackpressuredError)(a.Backpressured)
	case a.Request != nil:
		return (*fold.RequestError)(a.Request)
	case a.Pool != nil:
		return (*fold.PoolError)(a.Pool)
	case a.Call != nil:
		return a.Call
	case a.Message != "":
		return errors.New(a.Message)
	}
	return nil
}

// IsTooNew reports whether the result is [ErrNewerRequest].
func (a Result) IsTooNew() bool {
	return a.Invalid != nil && fold.InvalidError(*a.Invalid) == *ErrNewerRequest
}
