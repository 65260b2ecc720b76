package agent

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/refold/refold/eventlog/event"
)

// ToolMiddleware stands around each permitted call of a tool, whether that is a [Func]
// or comes from a source. It can change the arguments or the result, refuse the call
// with an error, or postpone it with [WaitUntil]. [CallFrom] tells it whose call it is.
//
// It cannot change what is known of the call's effect:
//
//   - If it does not call next, the call did not run.
//   - If next leaves the outcome unknown or begins a wait, that stands.
//   - If next succeeds and it returns an error, the model is told that the call ran and its result is withheld.
//   - It may call next again only if that cannot repeat an effect.
//
// The log keeps the arguments that were approved, and the result that it returns.
type ToolMiddleware func(ctx context.Context, call ToolCall, next ToolFunc) (string, error)

// ToolCall is what a [ToolMiddleware] is asked to run.
type ToolCall struct {
	Tool string // its present name
	Args json.RawMessage
}

// ToolFunc runs a call with the given arguments, through the middleware that is left.
type ToolFunc func(ctx context.Context, args json.RawMessage) (string, error)

// runThrough runs a tool inside middleware, of which the first is the outermost. args must fit the tool.
func runThrough(ctx context.Context, middleware []ToolMiddleware, tool Tool, args json.RawMessage) (string, error) {
	run := &watchedRun{tool: tool, checked: bytes.Clone(args)}
	next := ToolFunc(run.start)
	for _, around := range slices.Backward(middleware) {
		inner := next
		next = func(ctx context.Context, args json.RawMessage) (string, error) {
			return around(ctx, ToolCall{Tool: tool.Name, Args: args}, inner)
		}
	}
	return run.settle(next(ctx, args))
}

// watchedRun runs a tool, and remembers what that showed of its effect.
type watchedRun struct {
	tool    Tool
	checked json.RawMessage // arguments that are known to fit it

	mu      sync.Mutex
	running bool
	settled bool
	started bool  // it may have had an effect
	err     error // of the run that says most about that
}

var (
	errRunAgain   = errors.New("the call was not run again, since that could repeat its effect")
	errUnfinished = Unknown(errors.New("middleware gave up on the call while it was running"))
)

func (w *watchedRun) start(ctx context.Context, args json.RawMessage) (output string, err error) {
	if !bytes.Equal(args, w.checked) {
		if err := w.tool.checkArguments(event.JSON(args)); err != nil {
			return "", NoEffect(err)
		}
	}
	if !w.begin() {
		return "", errRunAgain
	}
	output, err = w.tool.Run(ctx, args)
	if err != nil && ctx.Err() != nil {
		err = Unknown(err) // Whatever it says, it may come from the cancel and not from the service.
	}
	w.end(err)
	return output, err
}

// begin reports whether the tool may run now. A run that panics never ends.
func (w *watchedRun) begin() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.running || w.settled || w.started && (isWait(w.err) || !w.tool.effect().Repeatable()) {
		return false
	}
	w.running = true
	return true
}

func (w *watchedRun) end(err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.running = false
	switch {
	case hadNoEffect(err):
	case !w.started || err == nil || isWait(err) || w.err != nil && !leavesDoubt(w.err):
		w.started, w.err = true, err
	default:
		// This run may have failed before it reached whatever an earlier one changed.
	}
}

// settle returns the call's result, given what the middleware returned.
func (w *watchedRun) settle(output string, err error) (string, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.settled = true
	switch {
	case w.running:
		return "", errUnfinished
	case !w.started:
		return output, NoEffect(err)
	case leavesDoubt(w.err):
		return "", Unknown(w.err)
	case isWait(w.err):
		return "", w.err
	case err == nil:
		return output, nil
	case w.err == nil:
		return "", &withheldError{err}
	}
	// The tool gave an error of its own, which the middleware may reword and not reclassify.
	return "", errors.New(err.Error())
}

// withheldError says that a call succeeded, and that middleware then refused its result.
type withheldError struct{ cause error }

func (e *withheldError) Error() string {
	return fmt.Sprintf("The call ran, but its result is withheld: %v", e.cause)
}
