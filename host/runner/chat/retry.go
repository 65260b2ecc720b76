package chat

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"strconv"
	"time"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
)

const (
	maxAttempts   = 4
	firstBackoff  = 500 * time.Millisecond
	maxRetryAfter = time.Minute
)

// failure is why one attempt at a model call gave no complete answer.
type failure struct {
	kind       event.ErrorKind // default: ModelError
	reason     string          // holds no secret
	transient  bool            // another attempt may succeed
	status     int
	retryAfter time.Duration
}

func (f *failure) Error() string { return f.reason }

// refusal describes a response that is not a success. detail is what its body said.
func refusal(response *http.Response, detail string) *failure {
	status := response.StatusCode
	f := &failure{
		reason: fmt.Sprintf("the model endpoint answered HTTP %d", status),
		status: status, transient: transient(status),
		retryAfter: retryAfter(response.Header.Get("Retry-After"), time.Now()),
	}
	if detail != "" {
		f.reason += " (" + detail + ")"
	}
	switch {
	case status == http.StatusUnauthorized:
		f.kind = event.AuthRequired
		f.reason += ": set " + keyVariable + " to a key that it accepts"
	case status == http.StatusNotFound:
		f.reason += ": check the model's name, and --base-url, which usually ends in /v1"
	case status < http.StatusBadRequest:
		f.reason += ": a redirect to another host is not followed, so give --base-url the final URL"
	}
	return f
}

func transient(status int) bool {
	return status == http.StatusRequestTimeout || status == http.StatusTooManyRequests || status >= http.StatusInternalServerError
}

// retryAfter reads the header as seconds or as a date. Anything else is zero.
func retryAfter(header string, now time.Time) time.Duration {
	if seconds, err := strconv.ParseFloat(header, 64); err == nil && seconds > 0 {
		return time.Duration(min(seconds, maxRetryAfter.Seconds()) * float64(time.Second))
	}
	if date, err := http.ParseTime(header); err == nil {
		return max(0, min(date.Sub(now), maxRetryAfter))
	}
	return 0
}

// complete makes a model call, and makes it again while it fails in a way that may pass.
func (e *Endpoint) complete(ctx context.Context, step *host.Step, call *request) (*completion, error) {
	for attempt := 1; ; attempt++ {
		answer := &completion{step: step}
		err := e.stream(ctx, call, answer)
		f, failed := errors.AsType[*failure](err)
		switch {
		case ctx.Err() != nil:
			return answer, ctx.Err()
		case !failed:
			return answer, err
		case !f.transient:
			return answer, &event.TurnError{Kind: f.kind, Message: f.reason}
		case attempt == maxAttempts:
			return answer, &event.TurnError{Kind: f.kind, Message: fmt.Sprintf("after %d attempts, %s", attempt, f.reason), Retryable: true}
		}
		delay := f.retryAfter
		if delay == 0 {
			delay = firstBackoff << (attempt - 1)
			delay += rand.N(delay / 4) // so that sessions which failed together do not return together
		}
		step.Retry(event.RetryScheduled{
			Attempt: attempt, MaxAttempts: maxAttempts, DelayMs: delay.Milliseconds(), Reason: f.reason, HTTPStatus: f.status,
		})
		if err := e.cfg.Wait(ctx, delay); err != nil {
			return answer, err
		}
	}
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
