package fold

import (
	"errors"

	"github.com/refold/refold/eventlog/event"
)

// RelayedAnswer is the answer to a [RelayedCommand] on its way back. It keeps the types of this package's errors.
type RelayedAnswer struct {
	Outcome  event.Outcome   `json:"outcome"` // of an Ack or of a Rejection
	Subject  event.ID        `json:"subject"` // or the command that was rejected
	Mode     event.ModeState `json:"mode"`
	Name     string          `json:"name"`
	Pins     Pins            `json:"pins"`
	Replayed bool            `json:"replayed"`

	// These describe the error. With an Outcome, that is the cause of the Rejection.
	Ceiling       *relayedCeiling      `json:"ceiling"`
	FactConflict  *relayedFactConflict `json:"factConflict"`
	RlmConflict   *relayedRlmConflict  `json:"rlmConflict"`
	Invalid       *relayedInvalid      `json:"invalid"`
	Backpressured *relayedBackpressure `json:"backpressured"`
	Request       *relayedRequestError `json:"request"`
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
		Fact      RlmFact          `json:"fact"`
		Recorded  RlmSessionConfig `json:"recorded"`
		Requested RlmSessionConfig `json:"requested"`
	}
	relayedInvalid struct {
		Field   string `json:"field"`
		Problem string `json:"problem"`
	}
	relayedBackpressure struct {
		Unstored bool `json:"unstored"`
	}
	relayedRequestError struct {
		Problem    RequestProblem `json:"problem"`
		Request    event.ID       `json:"request"`
		Resolution Resolution     `json:"resolution"`
		Choice     Choice         `json:"choice"`
		Detail     string         `json:"detail"`
	}
)

// RelayAnswer prepares what [Decide] answered for the host that sent the command.
func RelayAnswer(ack Ack, err error) RelayedAnswer {
	answer := RelayedAnswer{Outcome: ack.Outcome, Subject: ack.Subject, Mode: ack.Mode, Name: ack.Name, Pins: ack.Pins, Replayed: ack.Replayed}
	if rejection, ok := errors.AsType[*Rejection](err); ok {
		answer.Outcome = rejection.Reason
		answer.Subject = rejection.Command
		err = rejection.Cause
	}
	answer.Ceiling = (*relayedCeiling)(errorOfType[*CeilingError](err))
	answer.FactConflict = (*relayedFactConflict)(errorOfType[*FactConflict](err))
	answer.RlmConflict = (*relayedRlmConflict)(errorOfType[*RlmSessionConfigConflict](err))
	answer.Invalid = (*relayedInvalid)(errorOfType[*InvalidError](err))
	answer.Backpressured = (*relayedBackpressure)(errorOfType[*BackpressuredError](err))
	answer.Request = (*relayedRequestError)(errorOfType[*RequestError](err))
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

// Result returns what [RelayAnswer] was given.
func (a RelayedAnswer) Result() (Ack, error) {
	if a.Outcome == "" || a.Outcome.Rejected() {
		err := a.cause()
		if a.Outcome != "" {
			err = &Rejection{Command: a.Subject, Reason: a.Outcome, Cause: err}
		}
		return Ack{Replayed: a.Replayed}, err
	}
	return Ack{Outcome: a.Outcome, Subject: a.Subject, Mode: a.Mode, Name: a.Name, Pins: a.Pins, Replayed: a.Replayed}, nil
}

func (a RelayedAnswer) cause() error {
	switch {
	case a.Ceiling != nil:
		return (*CeilingError)(a.Ceiling)
	case a.FactConflict != nil:
		return (*FactConflict)(a.FactConflict)
	case a.RlmConflict != nil:
		return (*RlmSessionConfigConflict)(a.RlmConflict)
	case a.Invalid != nil:
		return (*InvalidError)(a.Invalid)
	case a.Backpressured != nil:
		return (*BackpressuredError)(a.Backpressured)
	case a.Request != nil:
		return (*RequestError)(a.Request)
	case a.Message != "":
		return errors.New(a.Message)
	}
	return nil
}
