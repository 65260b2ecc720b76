package agent

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/url"
	"slices"
	"syscall"

	"github.com/refold/refold/host"
)

// A tool's error matches one of these, by [errors.Is], if [Unknown] or [NoEffect] has marked it.
var (
	ErrOutcomeUnknown = host.ErrOutcomeUnknown
	ErrNoEffect       = host.ErrNoEffect
)

// Unknown marks a tool's error as leaving it open whether the call had its
// effect, as a gateway's 504 does. An error that wraps a timeout, a cancel or a
// broken connection needs no mark. Unknown(nil) is nil.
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

// leavesDoubt reports whether a call that returned err may have had an effect that err does not tell of.
func leavesDoubt(err error) bool {
	return errors.Is(err, ErrOutcomeUnknown) || !errors.Is(err, ErrNoEffect) && isLostAnswer(err)
}

// hadNoEffect reports whether a call that returned err is known to have changed
// nothing. A refused connection does not show that, as it may not have been the tool's first.
func hadNoEffect(err error) bool {
	return (errors.Is(err, ErrNoEffect) || isPostponed(err)) && !leavesDoubt(err)
}

// interruptions are the errors of a request that may have arrived.
var interruptions = []error{
	context.Canceled, context.DeadlineExceeded, io.EOF, io.ErrUnexpectedEOF, io.ErrClosedPipe,
	net.ErrClosed, syscall.ECONNRESET, syscall.ECONNABORTED, syscall.EPIPE,
}

// isLostAnswer reports whether err wraps a timeout, a cancel or a connection that broke.
func isLostAnswer(err error) bool {
	var timeout interface{ Timeout() bool }
	if errors.As(err, &timeout) && timeout.Timeout() || slices.ContainsFunc(interruptions, func(e error) bool { return errors.Is(err, e) }) {
		return true
	}
	if failed, ok := errors.AsType[*net.OpError](err); ok {
		return failed.Op != "dial" && failed.Op != "proxyconnect"
	}
	// An HTTP client has many more ways to lose a response, and their errors are not exported.
	request, isHTTP := errors.AsType[*url.Error](err)
	_, isUntrusted := errors.AsType[*tls.CertificateVerificationError](err)
	return isHTTP && request.Op != "parse" && !isUntrusted
}
