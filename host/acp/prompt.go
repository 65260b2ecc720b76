package acp

import (
	"cmp"
	"context"
	"encoding/json"

	sdk "github.com/coder/acp-go-sdk"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/host"
	"github.com/refold/refold/host/internal/adapter"
)

// Prompt runs one turn. The SDK ends ctx when the client cancels, or sends the session another prompt.
func (s *server) Prompt(ctx context.Context, request sdk.PromptRequest) (sdk.PromptResponse, error) {
	input, err := inputOf(s.transport.heldPrompts.take(request))
	if err != nil {
		return sdk.PromptResponse{}, err
	}
	if asksToCompact(input) {
		return s.compact(ctx, request.SessionId)
	}
	turn := host.NewID()
	var open *session
	var end <-chan *event.TurnEnded
	err = s.withOpenSession(request.SessionId, func(found *session) error {
		open = found
		end = open.awaitTurn(turn)
		return open.startTurn(turn, input, callerOf(request.Meta))
	})
	if err != nil {
		return sdk.PromptResponse{}, err
	}

	defer context.AfterFunc(ctx, func() { open.cancelTurn(turn) })()
	return open.responseAt(end)
}

// responseAt waits for the end of a turn, or of its session.
func (s *session) responseAt(end <-chan *event.TurnEnded) (sdk.PromptResponse, error) {
	select {
	case ended := <-end:
		return responseTo(ended)
	case <-s.ended:
	}
	select {
	case ended := <-end: // the turn ended just before its session closed
		return responseTo(ended)
	default:
		return sdk.PromptResponse{}, unfinishedError(s.endCause)
	}
}

// unfinishedError answers a prompt whose session was lost or handed over before its turn ended.
func unfinishedError(cause error) error {
	if class := adapter.Classify(cause).Class; class == adapter.SessionNotLoaded || class == adapter.ShuttingDown {
		return newError(codeRequestCancelled, "the session closed before the turn ended: load it again to see what became of the turn")
	}
	return protocolError(cause)
}

// callerOf returns the span that a request's _meta names, if it does.
func callerOf(meta sdk.Meta) (caller event.Trace) {
	_ = json.Unmarshal(meta["traceparent"], &caller.Parent)
	_ = json.Unmarshal(meta["tracestate"], &caller.State)
	return caller
}

func (s *session) startTurn(turn host.ID, input host.Input, caller event.Trace) error {
	start := host.StartTurn{Input: input, IfBusy: fold.IfBusyQueue}
	if s.cwd != s.handle.Summary().Workspace {
		start.Workspace = s.cwd
	}
	// A cancel does not cut this short, because nobody would then know whether there is a turn to cancel.
	_, err := s.handle.Submit(host.WithTrace(s.server.lifetime, caller), turn, start)
	if err != nil {
		s.abandonTurn(turn)
	}
	return err
}

// cancelTurn ends a turn, whether it is queued or running. Its errors only say that the turn or its session has already ended.
func (s *session) cancelTurn(turn host.ID) {
	_ = s.submit(s.server.lifetime, host.Withdraw{Turn: turn})
}

// Cancel ends a running turn that an earlier host left. A prompt's own turn is cancelled through its context.
func (s *server) Cancel(_ context.Context, request sdk.CancelNotification) error {
	id, _ := parseID(request.SessionId) // no session has the zero id
	open := s.lookUp(id)
	if open == nil {
		return nil
	}
	if turn := open.handle.Summary().Turn; turn != (host.ID{}) && !open.isPrompted(turn) {
		open.cancelTurn(turn)
	}
	return nil
}

// responseTo gives a turn's stop reason. A failure that has none in the protocol is an error.
func responseTo(ended *event.TurnEnded) (sdk.PromptResponse, error) {
	response := sdk.PromptResponse{Usage: usageOf(ended.Usage)}
	failure := cmp.Or(ended.Error, &event.TurnError{Message: "the turn failed: " + ended.Reason})
	switch {
	case ended.Terminal == event.Completed:
		response.StopReason = sdk.StopReasonEndTurn
	case ended.Terminal == event.Cancelled:
		response.StopReason = sdk.StopReasonCancelled
	case failure.Kind == event.StepLimit:
		response.StopReason = sdk.StopReasonMaxTurnRequests
	case failure.Stop == event.OutputLimit:
		response.StopReason = sdk.StopReasonMaxTokens
	case failure.Stop == event.ContentRefused:
		response.StopReason = sdk.StopReasonRefusal
	default:
		code := codeInternalError
		if failure.Kind == event.AuthRequired {
			code = codeAuthRequired
		}
		return response, sdk.NewRequestError(code, failure.Message, failureData{failure.Kind, failure.Retryable})
	}
	return response, nil
}

// failureData is the data of the error with which a failed turn answers its prompt.
type failureData struct {
	Kind      event.ErrorKind `json:"kind"`
	Retryable bool            `json:"retryable"`
}

func usageOf(usage *event.Usage) *sdk.Usage {
	if usage == nil {
		return nil
	}
	return &sdk.Usage{
		InputTokens:      usage.Input,
		OutputTokens:     usage.Output,
		TotalTokens:      usage.Input + usage.Output,
		CachedReadTokens: new(usage.Cached),
		ThoughtTokens:    new(usage.Reasoning),
	}
}
