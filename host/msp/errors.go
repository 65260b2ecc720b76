package msp

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/host"
	"github.com/refold/refold/projections"
)

// errorKind is what clients branch on.
type errorKind string

const (
	kindParseError         errorKind = "parseError"
	kindInvalidRequest     errorKind = "invalidRequest"
	kindNotInitialized     errorKind = "notInitialized"
	kindAlreadyInitialized errorKind = "alreadyInitialized"
	kindMethodNotFound     errorKind = "methodNotFound"
	kindInvalidParams      errorKind = "invalidParams"
	kindInternal           errorKind = "internal"
	kindPageEventTooLarge  errorKind = "pageEventTooLarge"
	kindOverloaded         errorKind = "overloaded"
	kindInputTooLarge      errorKind = "inputTooLarge"
	kindCapabilityRequired errorKind = "capabilityRequired"
	kindNotFound           errorKind = "notFound"
	kindCancelled          errorKind = "cancelled"
	kindSessionNotFound    errorKind = "sessionNotFound"
	kindSessionInUse       errorKind = "sessionInUse"
	kindForkBoundary       errorKind = "forkBoundaryInvalid"
	kindSessionNotLoaded   errorKind = "sessionNotLoaded"
	kindCommandRejected    errorKind = "commandRejected"
	kindBackpressured      errorKind = "backpressured"
	kindSkillNotFound      errorKind = "skillNotFound"
	kindViewTruncated      errorKind = "viewTruncated"
	kindBoundaryPruned     errorKind = "boundaryPruned"
	kindNoBoundary         errorKind = "noBoundary"
)

var errorCodes = map[errorKind]int{
	kindParseError:     -32700,
	kindInvalidRequest: -32600, kindNotInitialized: -32600, kindAlreadyInitialized: -32600,
	kindMethodNotFound: -32601,
	kindInvalidParams:  -32602,
	kindInternal:       -32603, kindPageEventTooLarge: -32603,
	kindOverloaded:         -32001,
	kindInputTooLarge:      -32002,
	kindCapabilityRequired: -32010,
	kindNotFound:           -32011,
	kindCancelled:          -32014,
	kindSessionNotFound:    -32020,
	kindSessionInUse:       -32021,
	kindForkBoundary:       -32023,
	kindSessionNotLoaded:   -32024,
	kindCommandRejected:    -32030,
	kindBackpressured:      -32031,
	kindSkillNotFound:      -32032,
	kindViewTruncated:      -32040,
	kindBoundaryPruned:     -32042, kindNoBoundary: -32042,

	errorKind(fold.ApprovalNotFound):         -32050,
	errorKind(fold.ApprovalAlreadyResolved):  -32051,
	errorKind(fold.ApprovalChoiceInvalid):    -32052,
	errorKind(fold.ApprovalRequirementStale): -32053,
	errorKind(fold.PromptNotFound):           -32055,
	errorKind(fold.PromptAlreadySettled):     -32056,
	errorKind(fold.AnswerInvalid):            -32057,
}

type rpcError struct {
	Code    int       `json:"code"`
	Message string    `json:"message"`
	Data    errorData `json:"data"`
}

func (e *rpcError) Error() string { return e.Message }

type errorData struct {
	Kind      errorKind `json:"kind"`
	Reason    string    `json:"reason,omitzero"`
	Retryable *bool     `json:"retryable,omitzero"`

	Session host.ID `json:"sessionId,omitzero"`
	Command string  `json:"commandId,omitzero"`
	Turn    host.ID `json:"lastTurnId,omitzero"`
	Item    host.ID `json:"itemId,omitzero"`

	Approval    host.ID          `json:"approvalId,omitzero"`
	Prompt      host.ID          `json:"userInputId,omitzero"`
	Choice      fold.Choice      `json:"choiceId,omitzero"`
	Requirement *wireRequirement `json:"currentRequirementId,omitzero"`
	Resolution  *wireResolution  `json:"resolution,omitzero"`
	Settlement  *wireResolution  `json:"settlement,omitzero"`
	Details     *wireConflict    `json:"details,omitzero"`

	Anchor         string          `json:"anchor,omitzero"`
	Cursor         string          `json:"viewCursor,omitzero"`
	EarliestCursor string          `json:"earliestCursor,omitzero"`
	LatestBoundary json.RawMessage `json:"latestBoundaryCursor,omitempty"`
	OutputRef      string          `json:"outputRef,omitzero"`
	AlignedOffset  int             `json:"alignedNextOffset,omitzero"`

	Capability string `json:"capability,omitzero"`
	Selector   string `json:"selector,omitzero"`
	Capacity   int    `json:"capacity,omitzero"`
	LimitBytes int    `json:"limitBytes,omitzero"`
}

type wireResolution struct {
	Decision   event.Decision      `json:"decision,omitzero"`
	ResolvedBy string              `json:"resolvedBy,omitzero"`
	Outcome    event.PromptOutcome `json:"outcome,omitzero"`
	Cursor     string              `json:"viewCursor"`
}

type wireConflict struct {
	Fact      string          `json:"fact"`
	Recorded  json.RawMessage `json:"recorded,omitempty"`
	Requested json.RawMessage `json:"requested,omitempty"`
}

func newError(kind errorKind, format string, args ...any) *rpcError {
	return &rpcError{errorCodes[kind], fold.Clean(fmt.Sprintf(format, args...), 4<<10), errorData{Kind: kind}}
}

func (e *rpcError) with(data errorData) *rpcError {
	data.Kind = e.Data.Kind
	e.Data = data
	return e
}

func invalidParams(format string, args ...any) error {
	return newError(kindInvalidParams, format, args...)
}

// onWire translates an error of the host. session and command are what the request named.
func onWire(err error, session host.ID, command string) *rpcError {
	// The outermost error that has a translation decides, since a cause may mean something else in its context.
	for cause := err; cause != nil; cause = unwrap(cause) {
		if wire, ok := cause.(*rpcError); ok { //nolint:errorlint // The chain is walked here.
			return wire
		}
		if kind, data := classify(cause, session, command); kind != "" {
			return newError(kind, "%v", err).with(data)
		}
	}
	if errors.Is(err, host.ErrClosed) || errors.Is(err, context.Canceled) {
		return newError(kindCancelled, "the host is shutting down: retry on a new one")
	}
	return newError(kindInternal, "%v", err).with(errorData{Session: session})
}

// unwrap follows a joined error to its first, which is the failure; the others are of cleaning up.
func unwrap(err error) error {
	if joined, ok := err.(interface{ Unwrap() []error }); ok {
		return joined.Unwrap()[0]
	}
	return errors.Unwrap(err)
}

func classify(err error, session host.ID, command string) (errorKind, errorData) {
	switch e := err.(type) { //nolint:errorlint // onWire walks the chain.
	case *host.Rejection:
		return kindCommandRejected, errorData{Command: command, Reason: string(e.Reason), Details: conflictOf(e)}
	case *fold.RequestError:
		return errorKind(e.Problem), requestData(e, session)
	case *fold.InvalidError:
		return kindInvalidParams, errorData{}
	case *fold.BackpressuredError:
		return kindBackpressured, errorData{Capacity: fold.MaxBacklog, Retryable: new(true)}
	case *fold.OverloadedError:
		return kindOverloaded, errorData{Retryable: new(false)}
	case *host.NotFoundError:
		return kindSessionNotFound, errorData{Session: e.Session}
	case *host.InUseError:
		return kindSessionInUse, errorData{Session: e.Session}
	case *host.NotLoadedError:
		return kindSessionNotLoaded, errorData{Session: e.Session}
	case *host.TurnNotFoundError:
		return kindForkBoundary, errorData{Session: e.Session, Turn: e.Turn}
	case *host.TruncatedError:
		return kindViewTruncated, errorData{Session: session, EarliestCursor: e.Earliest.String()}
	case *projections.CursorError:
		return kindNotFound, errorData{Session: session, Reason: "missingAnchor", Anchor: fold.Clean(e.Text, fold.MaxNameBytes)}
	case *host.CorruptError, *host.AppendError, *host.RunnerError:
		return kindInternal, errorData{Session: session}
	}
	return "", errorData{}
}

func conflictOf(rejection *host.Rejection) *wireConflict {
	if c, ok := errors.AsType[*host.RlmSessionConfigConflict](rejection); ok {
		recorded, requested := c.Values()
		return &wireConflict{string(c.Fact), json.RawMessage(recorded), json.RawMessage(requested)}
	}
	return nil
}

func requestData(e *fold.RequestError, session host.ID) errorData {
	data := errorData{Session: session, Approval: e.Request, Choice: e.Choice}
	settled := &wireResolution{Cursor: cursorAt(session, e.Resolution.Seq)}
	switch e.Problem {
	case fold.ApprovalAlreadyResolved:
		settled.Decision, settled.ResolvedBy = e.Resolution.Decision, resolvedBy(e.Resolution.ByUser)
		data.Resolution = settled
	case fold.ApprovalRequirementStale:
		data.Requirement = &wireRequirement{Approval: e.Request}
	case fold.PromptAlreadySettled:
		settled.Outcome = e.Resolution.Outcome
		data = errorData{Session: session, Prompt: e.Request, Settlement: settled}
	case fold.PromptNotFound, fold.AnswerInvalid:
		data = errorData{Session: session, Prompt: e.Request}
	}
	return data
}
