package agent

import "errors"

// A tool's error matches one of these, by [errors.Is], if [Unknown] or [NoEffect] has marked it.
var (
	ErrOutcomeUnknown = errors.New("the call's outcome is unknown")
	ErrNoEffect       = errors.New("the call had no effect")
)

// Unknown marks a tool's error as leaving it open whether the call had its
// effect, as a gateway's 504 does. Unknown(nil) is nil.
func Unknown(err error) error { return mark(err, ErrOutcomeUnknown) }

// NoEffect marks a tool's error as certain that the call changed nothing, so
// that the model is free to make it again. NoEffect(nil) is nil.
func NoEffect(err error) error { return mark(err, ErrNoEffect) }

func mark(err, outcome error) error {
	if err == nil {
		return nil
	}
	return &markedError{cause: err, outcome: outcome}
}

// markedError reads as its cause, and also matches its outcome.
type markedError struct{ cause, outcome error }

func (e *markedError) Error() string   { return e.cause.Error() }
func (e *markedError) Unwrap() []error { return []error{e.outcome, e.cause} }
