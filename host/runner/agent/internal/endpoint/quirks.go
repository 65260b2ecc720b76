package endpoint

import (
	"context"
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
	// If it is nil, the quirk is tried on any refusal that has no known cause.
	Refusal *lazyregexp.Regexp
	// Remedy says what is done about it. It is logged at Level.
	Remedy string
	Level  slog.Level
}

func (q *Quirk) mayExplain(refusal *serverFailure, class agent.ErrorClass) bool {
	if q.Refusal == nil {
		return class == agent.Refused
	}
	return q.Refusal.MatchString(refusal.text())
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

// addQuirk adds the first quirk that fits the refusal and changes the request.
func (c *Client) addQuirk(quirks Quirks, refusal *serverFailure, class agent.ErrorClass, encode func(Quirks) Body) (adjusted Quirks, found bool) {
	for _, quirk := range append(slices.Clip(c.api.Quirks), wantsPlainSchemas) {
		if quirks.Has(quirk) || !quirk.mayExplain(refusal, class) {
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
