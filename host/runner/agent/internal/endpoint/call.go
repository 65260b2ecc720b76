package endpoint

import (
	"context"
	"errors"

	"github.com/refold/refold/host/runner/agent"
)

// Encoder returns a request in one API's wire format.
type Encoder func(*agent.Request, Quirks) Body

// Call makes one attempt at request. It sends the body that encode returns,
// and gives the events to reply. If the server refuses the body over a quirk,
// it is sent again at once with the quirk met. A failure is an [*agent.ModelError].
func (c *Client) Call(ctx context.Context, request *agent.Request, stream agent.Stream, encode Encoder, reply Reply) (agent.Response, error) {
	quirks, err := c.exchange(ctx, request, stream, encode, reply)
	if err != nil {
		return agent.Response{Usage: reply.Usage()}, err
	}
	response, err := reply.Response()
	response.Usage = reply.Usage()
	if quirks.Has(wantsPlainSchemas) {
		restoreNames(response.Calls, request.Tools)
	}
	return response, err
}

// exchange returns the quirks under which the reply came.
func (c *Client) exchange(ctx context.Context, request *agent.Request, stream agent.Stream, encode Encoder, reply Reply) (Quirks, error) {
	known := c.quirks.load(request.Model)
	quirks := known
	if err := c.refusedTools.check(request); err != nil {
		return quirks, err
	}
	for {
		err := c.stream(ctx, encode(request, quirks), stream, reply)
		if err == nil {
			c.keepQuirks(ctx, request, known, quirks)
			return quirks, nil
		}
		refusal, reported := errors.AsType[*serverFailure](err)
		if !reported {
			return quirks, err
		}
		failure := c.explain(refusal, request)
		switch {
		case failure.Class == agent.Overflow:
			c.limits.expire(request.Model) // The server may have restarted with a smaller window.
			return quirks, failure
		case failure.Class == agent.Filtered, failure.Class == agent.Garbled, refusal.inStream, !refusal.mayBlameRequest():
			return quirks, failure
		}
		adjusted, found := c.addQuirk(quirks, refusal, failure.Class, func(q Quirks) Body { return encode(request, q) })
		if !found && failure.Class == agent.EffortUnsupported {
			adjusted, found = quirks.withoutEffort(quirks.Effort(request.Effort))
		}
		if !found {
			return quirks, c.blameTools(ctx, toolSearch{c, request, func(r *agent.Request) Body { return encode(r, quirks) }}, failure)
		}
		quirks = adjusted
	}
}

// blameTools returns failure, unless it has no known cause and a search finds tools that cause it.
func (c *Client) blameTools(ctx context.Context, search toolSearch, failure *agent.ModelError) error {
	// A lone tool is nearly always the built-in one, which is worth no search unless the server points at it.
	tools := len(search.request.Tools)
	isWorthSearching := tools > 1 || tools == 1 && blamesSchema.MatchString(failure.Message)
	if failure.Class != agent.Refused || !isWorthSearching {
		return failure
	}
	culprits, err := search.run(ctx)
	if other, ok := errors.AsType[*agent.ModelError](err); ok && other.Class == agent.Transient {
		return other // The next attempt searches again.
	}
	if len(culprits) == 0 {
		return failure
	}
	c.refusedTools.remember(search.request.Model, culprits, failure.Message)
	return c.refusedTools.check(search.request)
}
