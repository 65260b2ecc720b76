package endpoint

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host/runner/agent"
	"github.com/refold/refold/host/runner/agent/internal/lazyregexp"
)

// Quirk is a demand that some servers make and others would refuse, so that it
// is met only once a server has shown that it has it.
type Quirk struct {
	// Refusal matches what such a server says. It may match too much: a quirk is
	// tried only if it changes the request, and kept only if the request then succeeds.
	Refusal *lazyregexp.Regexp
	// Remedy says what is done about it. It is logged at Level.
	Remedy string
	Level  slog.Level
}

// Quirks are those that one model has shown.
type Quirks struct {
	known          []*Quirk
	refusedEfforts []event.Effort
}

// Has reports whether a request must meet the quirk.
func (q Quirks) Has(quirk *Quirk) bool { return slices.Contains(q.known, quirk) }

// milderEffort leads from the efforts that few models have toward those that all have.
var milderEffort = map[event.Effort]event.Effort{"none": "minimal", "minimal": "low", "xhigh": "high", "max": "xhigh"}

// Effort returns the effort nearest to the wanted one that the model has not refused.
func (q Quirks) Effort(wanted event.Effort) event.Effort {
	effort := wanted
	if effort == "ultra" { // No model API has this tier.
		effort = "max"
	}
	for slices.Contains(q.refusedEfforts, effort) {
		effort = milderEffort[effort]
	}
	return effort
}

// quirkMemory holds the quirks of each model for the life of the process.
type quirkMemory struct {
	mu      sync.Mutex
	byModel map[string]Quirks
}

func (m *quirkMemory) load(model string) Quirks {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.byModel[model]
}

func (m *quirkMemory) store(model string, quirks Quirks) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.byModel == nil {
		m.byModel = map[string]Quirks{}
	}
	m.byModel[model] = quirks
}

// Call makes one attempt at request. It sends the body that encode returns,
// and gives the events to reply. If the server refuses the body over a quirk,
// it is sent again at once with the quirk met. A failure is an [*agent.ModelError].
func (c *Client) Call(ctx context.Context, request *agent.Request, encode func(Quirks) Body, reply Reply) error {
	known := c.quirks.load(request.Model)
	quirks := known
	for {
		err := c.stream(ctx, encode(quirks), reply)
		if err == nil {
			c.keepQuirks(ctx, request, known, quirks)
			return nil
		}
		refusal, reported := errors.AsType[*serverFailure](err)
		if !reported {
			return err
		}
		failure := c.explain(refusal, request)
		if failure.Class == agent.Overflow {
			c.limits.expire(request.Model) // The server may have restarted with a smaller window.
			return failure
		}
		if refusal.inStream || !refusal.mayBlameRequest() {
			return failure
		}
		adjusted, found := c.addQuirk(quirks, refusal, encode)
		if !found && failure.Class == agent.EffortUnsupported {
			adjusted, found = quirks.withoutEffort(quirks.Effort(request.Effort))
		}
		if !found {
			return failure
		}
		quirks = adjusted
	}
}

// addQuirk adds the first quirk that fits the refusal and changes the request.
func (c *Client) addQuirk(quirks Quirks, refusal *serverFailure, encode func(Quirks) Body) (adjusted Quirks, found bool) {
	for _, quirk := range c.api.Quirks {
		if quirks.Has(quirk) || !quirk.Refusal.MatchString(refusal.text()) {
			continue
		}
		adjusted = quirks
		adjusted.known = append(slices.Clip(quirks.known), quirk)
		if !encode(adjusted).encodesAs(encode(quirks)) {
			return adjusted, true
		}
	}
	return quirks, false
}

// withoutEffort notes that effort was refused, if there is a milder one to try.
func (q Quirks) withoutEffort(effort event.Effort) (adjusted Quirks, found bool) {
	if milderEffort[effort] == "" {
		return q, false
	}
	q.refusedEfforts = append(slices.Clip(q.refusedEfforts), effort)
	return q, true
}

// keepQuirks remembers and logs what a successful call has added to the known quirks.
func (c *Client) keepQuirks(ctx context.Context, request *agent.Request, known, now Quirks) {
	added := now.known[len(known.known):]
	effort := now.Effort(request.Effort)
	effortChanged := effort != known.Effort(request.Effort)
	if len(added) == 0 && !effortChanged {
		return
	}
	c.quirks.store(request.Model, now)
	for _, quirk := range added {
		c.logger.Log(ctx, quirk.Level, quirk.Remedy, "model", request.Model)
	}
	if effortChanged {
		c.logger.Warn("the model lacks this effort, so the nearest is used", "model", request.Model, "wanted", request.Effort, "used", effort)
	}
}
