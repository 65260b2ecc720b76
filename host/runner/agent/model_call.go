package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"strings"
	"time"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
)

const (
	// maxTransientFailures is how many attempts may fail in a way that could pass.
	maxTransientFailures = 4
	firstBackoff         = 500 * time.Millisecond
	maxRetryAfter        = time.Minute
)

// modelCall is one request to a model, with all of the attempts that it takes.
type modelCall struct {
	runner     *runner
	step       *host.Step
	needsTools bool // the turn must end through the finish tool

	attempts          int
	transientFailures int
	usage             *event.Usage // of all attempts together; nil if none reported any
	streamed          bool         // the last attempt gave some text or reasoning
}

// answer is a model's whole reply.
type answer struct {
	Response
	text    string
	omitted omissions // from the request that got this reply
}

// complete makes attempts until one gives a whole reply. It waits out failures
// that may pass, and does without the parts of a request that the endpoint refuses.
// Its error is ctx's, a [*ModelError] or an [*event.TurnError], and holds no secret.
func (c *modelCall) complete(ctx context.Context, request *Request) (answer, error) {
	omitted := c.runner.knownOmissions(request.Model)
	var firstRefusal *ModelError
	for {
		if omitted.tools && c.needsTools {
			message := "this session's turns must end through the finish tool, and the model takes no tools: select another model"
			return answer{}, &ModelError{Class: Misconfigured, Message: message}
		}
		reply, err := c.attempt(ctx, omitted.apply(request))
		if ctx.Err() != nil {
			return answer{}, ctx.Err()
		}
		if err == nil {
			reply.omitted = omitted
			return reply, nil
		}
		failure, isModelError := errors.AsType[*ModelError](err)
		if !isModelError {
			return answer{}, err
		}
		if failure.Class == Transient {
			if err := c.backOff(ctx, failure); err != nil {
				return answer{}, err
			}
			continue
		}

		next, notice := omitted.afterFailure(failure, request)
		if next == omitted {
			return answer{}, lastingFailure(failure, firstRefusal)
		}
		if failure.Class == Refused {
			firstRefusal = cmp.Or(firstRefusal, failure)
		}
		omitted = next
		c.runner.rememberOmissions(request.Model, omitted)
		c.runner.agent.Logger.Warn(notice, "model", request.Model, "cause", failure.Message)
		c.announceRetry(notice+": "+failure.Message, failure.Status, 0)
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

// attempt calls the model once. An empty reply and a stall count as transient failures.
func (c *modelCall) attempt(ctx context.Context, request *Request) (answer, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	timeout := c.runner.agent.StallTimeout
	stream := newStepStream(c.step, timeout, func() { cancel(errStalled) })
	defer stream.stop()

	response, err := c.runner.agent.Model.Generate(ctx, request, stream)
	text, streamed := stream.received()
	c.attempts++
	c.streamed = streamed
	c.usage = addUsage(c.usage, response.Usage)
	switch {
	case err != nil && errors.Is(context.Cause(ctx), errStalled):
		return answer{}, &ModelError{Class: Transient, Message: fmt.Sprintf("the model endpoint sent nothing for %v", timeout)}
	case err != nil:
		return answer{}, c.redactFailure(err)
	case isBlank(text) && (len(response.Calls) == 0 || c.step.Summarize):
		return answer{}, &ModelError{Class: Transient, Message: "the model gave an empty reply"}
	}
	return answer{Response: response, text: text}, nil
}

// redactFailure returns any error of a [Model] as a [*ModelError] that holds no secret.
func (c *modelCall) redactFailure(err error) *ModelError {
	failure := ModelError{Class: Permanent}
	if stated, ok := errors.AsType[*ModelError](err); ok {
		failure = *stated
	}
	failure.Message = c.runner.secrets.RedactFailure(err.Error())
	return &failure
}

// backOff announces a retry and waits for it. It returns an error if there is to be none.
func (c *modelCall) backOff(ctx context.Context, failure *ModelError) error {
	c.transientFailures++
	if c.transientFailures == maxTransientFailures {
		message := fmt.Sprintf("after %d attempts, %s", c.attempts, failure.Message)
		return &event.TurnError{Kind: event.ModelError, Message: message, Retryable: true}
	}
	delay := min(failure.RetryAfter, maxRetryAfter)
	if delay <= 0 {
		delay = firstBackoff << (c.transientFailures - 1)
		delay += rand.N(delay / 4) // so that sessions which failed together do not return together
	}
	c.announceRetry(failure.Message, failure.Status, delay)
	select {
	case <-time.After(delay):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// announceRetry tells the user, and ends what the last attempt streamed as failed.
func (c *modelCall) announceRetry(reason string, status int, delay time.Duration) {
	c.step.Retry(event.RetryScheduled{
		Attempt:     c.attempts,
		MaxAttempts: c.attempts + maxTransientFailures - c.transientFailures,
		DelayMs:     delay.Milliseconds(),
		Reason:      reason,
		HTTPStatus:  status,
	})
}

func addUsage(total, more *event.Usage) *event.Usage {
	if total == nil || more == nil {
		return cmp.Or(total, more)
	}
	return new(total.Plus(*more))
}

// turnError returns how a failure that nothing could mend ends its turn.
func turnError(failure *ModelError) *event.TurnError {
	kind := event.ModelError
	var stop event.ModelStop
	switch failure.Class {
	case Unauthorized:
		kind = event.AuthRequired
	case Misconfigured:
		kind = event.ConfigError
	case StateRefused:
		kind = event.ReasoningReplayRefused
	case OutputCut:
		stop = event.OutputLimit
	case Filtered:
		stop = event.ContentRefused
	}
	return &event.TurnError{Kind: kind, Message: failure.Message, Stop: stop}
}

func isBlank(text string) bool { return strings.TrimSpace(text) == "" }
