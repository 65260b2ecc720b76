package agent

import (
	"context"
	"reflect"
	"slices"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
)

// ModelMiddleware stands around each attempt at a model call, a summary's and a fallback's too. It can:
//
//   - Change the request. The change is for this attempt only, and the log marks the step.
//   - Watch or hold back the reply, by giving next another Stream, and change the response.
//   - Refuse the call with an error, which fails the turn. [Refuse] also keeps the cause out of later requests.
//   - Postpone it with [WaitUntil], instead of calling next.
//
// It should call next at most once, and return an error of next as it is: the agent does the retrying.
// The tokens that next used are counted whatever it returns.
type ModelMiddleware func(ctx context.Context, call ModelCall, next ModelFunc) (Response, error)

// ModelFunc makes a call, through the middleware that is left.
type ModelFunc func(ctx context.Context, call ModelCall) (Response, error)

// ModelCall is what a [ModelMiddleware] is asked to do.
type ModelCall struct {
	// Request is the middleware's own copy, but for the bytes of images and schemas, and provider state.
	Request
	Stream Stream

	Turn   host.ID
	Step   int         // within the turn, from 1
	Labels host.Labels // the session's

	clock host.Clock
}

// Refuse returns the error with which a [ModelMiddleware] refuses what a request holds. The turn fails with
// that reason, and the prompts and results that the model had yet to answer are left out of later requests.
func Refuse(reason string) error { return &ModelError{Class: Filtered, Message: reason} }

// chain returns generate inside middleware, of which the first is the outermost.
func chain(middleware []ModelMiddleware, generate ModelFunc) ModelFunc {
	for _, around := range slices.Backward(middleware) {
		inner := generate
		generate = func(ctx context.Context, call ModelCall) (Response, error) { return around(ctx, call, inner) }
	}
	return generate
}

// clone returns a copy that middleware may change, since later steps share the original's messages.
func (r *Request) clone() Request {
	own := *r
	own.Tools = slices.Clone(r.Tools)
	own.Generation = *event.Settings{Generation: &r.Generation}.Clone().Generation
	own.Messages = slices.Clone(r.Messages)
	for i := range own.Messages {
		message := &own.Messages[i]
		message.Images, message.Results = slices.Clone(message.Images), slices.Clone(message.Results)
	}
	return own
}

// afterMiddleware returns the request to send, and whether that differs from the original.
func afterMiddleware(original *Request, passed Request) (sent *Request, changed bool) {
	if passed.Model != original.Model {
		// Provider state never crosses to another model.
		passed.Messages = slices.Clone(passed.Messages)
		for i := range passed.Messages {
			passed.Messages[i].State = nil
		}
	}
	return &passed, !reflect.DeepEqual(original, &passed)
}
