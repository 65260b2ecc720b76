package host

import (
	"context"
	"crypto/sha256"
	"slices"
	"strconv"
	"time"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/host/internal/loop"
	"github.com/refold/refold/host/internal/pace"
)

// Attempt is a request that a runner is about to send to a model. Its messages are the step's Context, under Rendering.
type Attempt struct {
	System     string
	Tools      []event.ToolSpec
	Rendering  event.Rendering
	Effort     event.Effort
	Generation event.Generation
	// Changed says that the request is not what the session alone would have sent.
	Changed bool
	// Redact, if set, removes secrets from the system prompt and the tools' descriptions before they are logged.
	Redact func(string) string
}

// Sending has the session log an attempt, so that [View.Request] can rebuild it. That takes no
// commit of its own. Call firstToken once, when the model's first output arrives.
func (s *Step) Sending(ctx context.Context, a Attempt) (firstToken func(), err error) {
	if a.Redact == nil {
		a.Redact = func(text string) string { return text }
	}
	call := event.ModelCalled{Rendering: a.Rendering, Effort: a.Effort, Generation: a.Generation, Changed: a.Changed}
	system := loop.Part{Digest: digestOf(event.ToolSpec{Description: a.System}), Value: func() any { return a.Redact(a.System) }}
	tools := loop.Part{Digest: digestOf(a.Tools...), Value: func() any {
		specs := slices.Clone(a.Tools)
		for i := range specs {
			specs[i].Description = a.Redact(specs[i].Description)
		}
		return specs
	}}
	return s.call.Sending(ctx, call, system, tools)
}

func digestOf(specs ...event.ToolSpec) event.Signature {
	hash := sha256.New()
	var sizes []byte
	for _, spec := range specs {
		sizes = sizes[:0]
		for _, size := range []int{len(spec.Name), len(spec.Description), len(spec.Schema)} {
			sizes = append(strconv.AppendInt(sizes, int64(size), 10), ' ')
		}
		hash.Write(sizes)
		hash.Write([]byte(spec.Name))
		hash.Write([]byte(spec.Description))
		hash.Write([]byte(spec.Schema))
	}
	return event.Signature(hash.Sum(nil))
}

// RateLimit paces all of a host's calls that count against one of a server's limits. It lets them
// through at once until the server refuses one, and then at a little under the rate that the server took.
type RateLimit struct {
	call  *loop.ModelCall
	limit *pace.Limit
}

// RateLimit returns the host's limit with that name, which should tell the endpoint, the key and the model.
func (s *Step) RateLimit(name string) RateLimit { return RateLimit{s.call, s.call.Limit(name)} }

// Wait returns when a call may be made. If the server then refuses it as one too many, call
// refused, with the delay that the server stated, if it did.
func (r RateLimit) Wait(ctx context.Context) (refused func(delay time.Duration), err error) {
	return r.call.WaitFor(ctx, r.limit)
}

// Delay returns what is left of the last delay that the server has stated, to any session.
func (r RateLimit) Delay() time.Duration { return r.limit.Delay() }

// Ended notes whether a call that has ended had stalled.
func (r RateLimit) Ended(stalled bool) { r.limit.Ended(stalled) }

// IsResting reports whether the server has lately stalled, for any session, so that another should be preferred.
func (r RateLimit) IsResting() bool { return r.limit.IsResting() }

// Clock returns the host's.
func (s *Step) Clock() Clock { return s.call.Clock() }

// EndMessage completes the message that has been streamed. What is said next is another message of the same reply.
func (s *Step) EndMessage() { s.call.Job().Report(fold.MessageEnded{}, 0) }
