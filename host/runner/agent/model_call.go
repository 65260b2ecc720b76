package agent

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"strings"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/host"
)

// modelCall is one model's part in a step, with all of the attempts that it takes. None of them
// follows a wait: a failure that may pass ends the step, and the session starts it again.
type modelCall struct {
	runner     *runner
	step       *host.Step
	model      Model
	info       ModelInfo
	name       string
	key        string // tells this model from every other that a host may call
	hasStandIn bool   // the agent has another model to turn to
	meter      *meter

	attempts int
	usage    *event.Usage // of all attempts together; nil if none reported any

	// These describe the last attempt.
	calledName  string // differs from name if middleware chose another model
	streamed    bool   // it gave some text or reasoning
	modelFailed bool   // it failed, and not because middleware said so
}

// answer is a model's whole reply.
type answer struct {
	Response
	streamOutput
	omitted omissions // from the request that got this reply
}

// complete makes attempts until one gives a whole reply, doing without the parts of a request that
// the endpoint refuses. Its error is ctx's, a [*ModelError] or a [fold.Postponed], and holds no secret.
func (c *modelCall) complete(ctx context.Context, whole draft) (answer, error) {
	omitted := omissions{lacking: c.runner.lacks.load(c.key)}
	var firstRefusal *ModelError
	for {
		if whole.needsFinish && omitted.leavesOut(finishTool) {
			message := "this session's turns must end through the finish tool, and the model does not take it: select another model"
			return answer{}, &ModelError{Class: Misconfigured, Message: message}
		}
		request := c.without(whole, omitted)
		reply, err := c.attempt(ctx, request, omitted.context)
		if ctx.Err() != nil {
			return answer{}, ctx.Err()
		}
		failure, isModelError := errors.AsType[*ModelError](err)
		if !isModelError {
			reply.omitted = omitted
			return reply, err
		}

		next, notice := omitted.afterFailure(failure, request, whole.history)
		if notice == "" {
			return answer{}, lastingFailure(failure, firstRefusal)
		}
		if failure.Class == Refused {
			firstRefusal = cmp.Or(firstRefusal, failure)
		}
		omitted = next
		c.runner.lacks.store(c.key, omitted.lacking)
		c.announce(notice, failure)
	}
}

// lastingFailure returns the error to report when nothing is left to try. last is
// the latest failure, and firstRefusal the first that had no known cause, if any did.
func lastingFailure(last, firstRefusal *ModelError) *ModelError {
	switch {
	case last.Class == Refused && last.Status == http.StatusRequestEntityTooLarge:
		// A limit on the bytes of a request is met like a limit on its tokens.
		return &ModelError{Class: Overflow, Message: last.Message, Status: last.Status}
	case firstRefusal != nil && (last.Class == Refused || last.Class == StateRefused):
		// Leaving parts out did not help, and may itself have caused the later refusals.
		return firstRefusal
	}
	return last
}

// attempt makes the call once, through the agent's middleware.
func (c *modelCall) attempt(ctx context.Context, request *Request, omitted event.ContextRefused) (answer, error) {
	c.attempts++
	c.modelFailed = false
	stream := &stepStream{step: c.step}
	var response Response
	var err error
	if middleware := c.runner.agent.AroundModel; len(middleware) == 0 {
		response, err = c.generate(ctx, request, stream, omitted, false)
	} else {
		call := ModelCall{Request: request.clone(), Stream: stream, Turn: c.step.Turn, Step: c.step.Number, Labels: c.step.Pins.Labels(), clock: c.step.Clock()}
		response, err = chain(middleware, func(ctx context.Context, call ModelCall) (Response, error) {
			sent, changed := afterMiddleware(request, call.Request)
			return c.generate(ctx, sent, call.Stream, omitted, changed)
		})(ctx, call)
	}
	output := stream.received()
	c.streamed = output.wasShown
	switch {
	case err != nil:
		return answer{}, c.redactFailure(err)
	case !output.hasWords && !mayBeSilent(request, response):
		c.modelFailed = true
		return answer{}, &ModelError{Class: Garbled, Message: "the model gave an empty reply"}
	}
	return answer{Response: response, streamOutput: output}, nil
}

// mayBeSilent reports whether a reply needs no text. A model that has just read its tool's
// result may have nothing to add, and would say nothing again if it were asked again.
func mayBeSilent(request *Request, response Response) bool {
	followsResults := len(request.Messages[len(request.Messages)-1].Results) > 0
	return !request.Summary && (len(response.Calls) > 0 || followsResults)
}

// generate calls the model itself, once the host's pace for it allows, and has the session log the request.
func (c *modelCall) generate(ctx context.Context, request *Request, stream Stream, omitted event.ContextRefused, changed bool) (_ Response, err error) {
	defer func() { c.modelFailed = err != nil }()
	c.calledName = request.Model
	limit := c.step.RateLimit(c.key)
	if delay := limit.Delay(); delay > 0 && c.hasStandIn {
		return Response{}, &ModelError{Class: Transient, Message: "the model endpoint has asked for a delay", RetryAfter: delay}
	}
	refused, err := limit.Wait(ctx)
	if err != nil {
		return Response{}, err
	}
	rendering := c.rendering(omitted)
	rendering.Model = request.Model
	firstToken, err := c.step.Sending(ctx, host.Attempt{
		System: request.System, Tools: request.Tools, Rendering: rendering, Effort: request.Effort, Generation: request.Generation,
		Changed: changed, Redact: c.runner.secrets.Redact,
	})
	if err != nil {
		return Response{}, err
	}

	response, stalled, err := generateWatched(ctx, c.model, request, &watchedStream{
		Stream: stream, clock: c.step.Clock(), timeout: c.runner.agent.StallTimeout, onFirstToken: firstToken,
	})
	if ctx.Err() == nil {
		limit.Ended(stalled)
	}
	c.usage = addUsage(c.usage, response.Usage)
	if failure, ok := errors.AsType[*ModelError](err); ok && failure.Class == Transient && failure.Status == http.StatusTooManyRequests {
		refused(failure.RetryAfter)
	}
	return response, err
}

// redactFailure returns any error of a model or of middleware as a [*ModelError] or a [fold.Postponed] that holds no secret.
func (c *modelCall) redactFailure(err error) error {
	message := c.runner.secrets.RedactFailure(err.Error())
	if postponed, ok := errors.AsType[fold.Postponed](err); ok {
		postponed.Reason = message
		return postponed
	}
	failure := ModelError{Class: Permanent}
	if stated, ok := errors.AsType[*ModelError](err); ok {
		failure = *stated
	}
	failure.Message = message
	return &failure
}

// announce tells the user and the log what is done about a failure, and ends what the last attempt streamed as failed.
func (c *modelCall) announce(remedy string, failure *ModelError) {
	// The cause goes only to the session, since a refusal may quote the user.
	c.runner.warn(remedy, "model", c.name, "status", failure.Status)
	c.step.Retry(event.RetryScheduled{
		Attempt: c.attempts, MaxAttempts: c.attempts + fold.QuickRetries, Reason: remedy + ": " + failure.Message, HTTPStatus: failure.Status,
	})
}

func addUsage(total, more *event.Usage) *event.Usage {
	if total == nil || more == nil {
		return cmp.Or(total, more)
	}
	return new(total.Plus(*more))
}

func isBlank(text string) bool { return strings.TrimSpace(text) == "" }
