package msp

import (
	"encoding/json"
	"errors"
	"fmt"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/host"
	"github.com/refold/refold/host/internal/adapter"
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
	kindParseError:         -32700,
	kindInvalidRequest:     -32600,
	kindNotInitialized:     -32600,
	kindAlreadyInitialized: -32600,
	kindMethodNotFound:     -32601,
	kindInvalidParams:      -32602,
	kindInternal:           -32603,
	kindPageEventTooLarge:  -32603,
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
	kindBoundaryPruned:     -32042,
	kindNoBoundary:         -32042,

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
	const maxMessageBytes = 4 << 10
	message := fold.Clean(fmt.Sprintf(format, args...), maxMessageBytes)
	return &rpcError{Code: errorCodes[kind], Message: message, Data: errorData{Kind: kind}}
}

func (e *rpcError) with(data errorData) *rpcError {
	data.Kind = e.Data.Kind
	e.Data = data
	return e
}

func invalidParams(format string, args ...any) error {
	return newError(kindInvalidParams, format, args...)
}

var errorKinds = map[adapter.Class]errorKind{
	adapter.Internal:         kindInternal,
	adapter.Invalid:          kindInvalidParams,
	adapter.Rejected:         kindCommandRejected,
	adapter.Backpressured:    kindBackpressured,
	adapter.Overloaded:       kindOverloaded,
	adapter.SessionNotFound:  kindSessionNotFound,
	adapter.SessionInUse:     kindSessionInUse,
	adapter.SessionNotLoaded: kindSessionNotLoaded,
	adapter.TurnNotFound:     kindForkBoundary,
	adapter.UnknownCursor:    kindNotFound,
	adapter.Truncated:        kindViewTruncated,
	adapter.Unsupported:      kindMethodNotFound,
}

// wireErrorOf translates an error of the host. session and command are what the request named.
func wireErrorOf(err error, session host.ID, command string) *rpcError {
	if wire, ok := errors.AsType[*rpcError](err); ok {
		return wire
	}
	failure := adapter.Classify(err)
	kind := errorKinds[failure.Class]
	data := errorData{Session: failure.Session}
	switch failure.Class {
	case adapter.ShuttingDown:
		return newError(kindCancelled, "the host is shutting down: retry on a new one")
	case adapter.Internal:
		data.Session = session
	case adapter.Backpressured, adapter.Overloaded:
		data.Retryable = &failure.Retryable
	}
	switch cause := failure.Cause.(type) { //nolint:errorlint // Classify has walked the chain.
	case *host.Rejection:
		data = errorData{Command: command, Reason: string(cause.Reason), Details: conflictOf(cause)}
	case *fold.RequestError:
		kind = errorKind(cause.Problem)
		data = requestData(cause, session)
	case *fold.BackpressuredError:
		if !cause.Unstored {
			data.Capacity = fold.MaxBacklog
		}
	case *host.TurnNotFoundError:
		data.Turn = cause.Turn
	case *host.TruncatedError:
		data = errorData{Session: session, EarliestCursor: cause.Earliest.String()}
	case *projections.CursorError:
		data = errorData{Session: session, Reason: "missingAnchor", Anchor: fold.Clean(cause.Text, fold.MaxNameBytes)}
	}
	return newError(kind, "%v", err).with(data)
}

// rejection returns a commandRejected error of the adapter's own. The host never sees the request, so nothing is recorded.
func (r *request) rejection(reason event.Outcome, message string) error {
	return newError(kindCommandRejected, "%s", message).with(errorData{Command: r.command, Reason: string(reason)})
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
		settled.Decision = unlessExpired(e.Resolution.Decision, e.Resolution.Expired)
		settled.ResolvedBy = resolvedBy(e.Resolution.ByUser)
		data.Resolution = settled
	case fold.ApprovalRequirementStale:
		data.Requirement = &wireRequirement{Approval: e.Request}
	case fold.PromptAlreadySettled:
		settled.Outcome = unlessExpired(e.Resolution.Outcome, e.Resolution.Expired)
		data = errorData{Session: session, Prompt: e.Request, Settlement: settled}
	case fold.PromptNotFound, fold.AnswerInvalid:
		data = errorData{Session: session, Prompt: e.Request}
	}
	return data
}
