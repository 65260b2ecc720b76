package acp

import (
	"errors"
	"fmt"

	sdk "github.com/coder/acp-go-sdk"

	"github.com/refold/refold/host/internal/adapter"
)

// The error codes of JSON-RPC and of ACP.
const (
	codeParseError       = -32700
	codeInvalidRequest   = -32600
	codeMethodNotFound   = -32601
	codeInvalidParams    = -32602
	codeInternalError    = -32603
	codeRequestCancelled = -32800
	codeAuthRequired     = -32000
	codeNotFound         = -32002
)

// newError puts the cause in the message, which is the part of an error that editors show.
func newError(code int, format string, args ...any) *sdk.RequestError {
	return sdk.NewRequestError(code, fmt.Sprintf(format, args...), nil)
}

func invalidParams(format string, args ...any) error {
	return newError(codeInvalidParams, format, args...)
}

func notFound(format string, args ...any) error { return newError(codeNotFound, format, args...) }

// protocolError returns an error of the host, or nil, in the protocol's form.
func protocolError(err error) error {
	if err == nil {
		return nil
	}
	if ready, ok := errors.AsType[*sdk.RequestError](err); ok {
		return ready
	}
	return newError(codeOf(err), "%v", err)
}

func codeOf(err error) int {
	switch adapter.Classify(err).Class {
	case adapter.Invalid, adapter.Rejected, adapter.RequestMismatch, adapter.UnknownCursor:
		return codeInvalidParams
	case adapter.SessionNotFound, adapter.SessionNotLoaded:
		return codeNotFound
	case adapter.Unsupported:
		return codeMethodNotFound
	case adapter.ShuttingDown:
		return codeRequestCancelled
	default:
		return codeInternalError
	}
}
