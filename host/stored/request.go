package stored

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/projections"
)

// ModelRequest is what a model was sent at one step, before its API's own translation.
type ModelRequest struct {
	// ModelCalled is the step's last attempt. Its Rendering names the model.
	event.ModelCalled
	System string
	Tools  []event.ToolSpec
	// Messages may hold provider state, which is not for showing. If the request was Changed, they are as they were before that.
	Messages []event.Message
}

// RequestNotFoundError reports a step whose request the log does not have.
type RequestNotFoundError struct {
	Session, Turn event.ID
	Step          int
	// TooLarge says that the step is there, and that the store had no room for its system prompt or its tools.
	TooLarge bool
}

func (e *RequestNotFoundError) Error() string {
	if e.TooLarge {
		return fmt.Sprintf("session %s had no room to log the system prompt and tools of that step", e.Session)
	}
	return fmt.Sprintf("session %s has logged no request for that turn and step: name a step that an agent has run since release 0.3.0", e.Session)
}

// Request rebuilds a step's request from the log alone. The zero turn is the last one that has called a model, and step 0 is
// a turn's last. A step that is not there is a [*RequestNotFoundError], and one whose context is gone a [*TruncatedError].
func (v *View) Request(ctx context.Context, turn event.ID, step int) (ModelRequest, error) {
	call, at, err := v.findAttempt(ctx, turn, step)
	if err != nil {
		return ModelRequest{}, err
	}
	history, err := v.contextOf(ctx, call)
	if err != nil {
		return ModelRequest{}, err
	}
	conversation := projections.NewConversation(call.Rendering, len(history))
	for _, message := range history {
		conversation.Add(message)
	}
	request := ModelRequest{ModelCalled: *call, Messages: conversation.Messages()}
	return request, v.readParts(ctx, &request, at)
}

// findAttempt returns a step's last attempt, and its position.
func (v *View) findAttempt(ctx context.Context, turn event.ID, step int) (*event.ModelCalled, event.Seq, error) {
	for record, err := range v.recordsBack(ctx, v.Seq) {
		if err != nil {
			return nil, 0, err
		}
		call, isAttempt := record.Event.(*event.ModelCalled)
		if isAttempt && call.Step > 0 && (turn == event.ID{} || turn == call.Turn) {
			turn = call.Turn
			if step == 0 || step == call.Step {
				return call, record.Seq, nil
			}
		}
		if opensTurn(record.Event, turn) {
			break
		}
	}
	return nil, 0, &RequestNotFoundError{Session: v.Session, Turn: turn, Step: step}
}

// contextOf folds the context that an attempt was given.
func (v *View) contextOf(ctx context.Context, call *event.ModelCalled) ([]event.Message, error) {
	if call.From < v.state.KeptFrom() {
		return nil, v.typedError(&eventlog.TruncatedError{})
	}
	folded := &projections.Context{}
	if call.Partial {
		prefix, err := v.standInBefore(ctx, call.From)
		if err != nil {
			return nil, err
		}
		folded = projections.ContextAfter(prefix)
	}
	replaced, err := v.replacedBy(ctx, call)
	if err != nil {
		return nil, err
	}
	folded.SkipReplaced(replaced)
	if err := v.foldContext(ctx, folded, call.From, min(call.Through, v.Seq)); err != nil {
		return nil, err
	}
	return folded.Messages(), nil
}

// replacedBy returns the turns that had been replaced when an attempt was made.
func (v *View) replacedBy(ctx context.Context, call *event.ModelCalled) (replaced fold.Spans, err error) {
	if len(v.state.Replaced) == 0 {
		return nil, nil
	}
	for record, err := range eventlog.Forward(ctx, v.Session, v.log, call.From, min(call.Through, v.Seq)) {
		if err != nil {
			return nil, v.typedError(err)
		}
		if e, ok := record.Event.(*event.TurnsReplaced); ok {
			replaced = replaced.With(event.Span{From: e.From, To: record.Seq})
		}
	}
	return replaced, nil
}

// readParts gives a request the system prompt and the tools that were last logged before its position.
func (v *View) readParts(ctx context.Context, request *ModelRequest, at event.Seq) error {
	var system, tools *event.Packed
	for record, err := range eventlog.Backward(ctx, v.Session, v.log, at) {
		if err != nil {
			return v.typedError(err)
		}
		if changed, ok := record.Event.(*event.RequestChanged); ok {
			system, tools = cmp.Or(system, changed.System), cmp.Or(tools, changed.Tools)
		}
		if system == nil || tools == nil {
			continue
		}
		if len(system.Data) == 0 || len(tools.Data) == 0 {
			return &RequestNotFoundError{Session: v.Session, Turn: request.Turn, Step: request.Step, TooLarge: true}
		}
		if err := errors.Join(system.Unpack(&request.System), tools.Unpack(&request.Tools)); err != nil {
			return v.typedError(&eventlog.CorruptError{Session: v.Session, Origin: record.Origin, Cause: err})
		}
		return nil
	}
	return &RequestNotFoundError{Session: v.Session, Turn: request.Turn, Step: request.Step}
}
