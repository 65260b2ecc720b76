package endpoint

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/refold/refold/host/runner/agent"
	"github.com/refold/refold/host/runner/agent/internal/lazyregexp"
)

const (
	// limitsLifetime is how long a server's answer is believed.
	limitsLifetime = 10 * time.Minute
	// noAnswerLifetime is how long a server that gave no answer is not asked again.
	noAnswerLifetime = 30 * time.Second
)

// Limits are a model's limits in tokens. Each is zero if the server does not report it.
type Limits struct{ Window, Output int64 }

// ContextWindow implements [agent.WindowReporter].
func (c *Client) ContextWindow(ctx context.Context, model string) int64 {
	return c.Limits(ctx, model).Window
}

// Limits returns what the server has lately said about a model, or else asks it.
func (c *Client) Limits(ctx context.Context, model string) Limits {
	last, fresh := c.limits.load(model)
	if fresh {
		return last
	}
	lookup := c.limits.lookups.DoChan(model, func() (any, error) {
		// Other sessions wait for this lookup too, so the first caller's cancellation must not end it.
		limits, lifetime := c.lookUp(context.WithoutCancel(ctx), model)
		c.limits.store(model, cmp.Or(limits, last), lifetime)
		return nil, nil
	})
	select {
	case <-lookup:
	case <-ctx.Done():
	}
	limits, _ := c.limits.load(model)
	return limits
}

// lookUp asks for a model's limits, and says how long the answer holds.
func (c *Client) lookUp(ctx context.Context, model string) (limits Limits, lifetime time.Duration) {
	models, err := c.list(ctx)
	if failure, ok := errors.AsType[*agent.ModelError](err); ok && failure.Class == agent.Transient {
		return Limits{}, noAnswerLifetime
	}
	m := findModel(models, model)
	limits.Output = max(0, m.MaxTokens)
	limits.Window = max(0, cmp.Or(m.Meta.Window, m.MaxModelLen, m.ContextLength, m.ContextWindow, m.MaxContextLength, m.MaxInputTokens))
	if limits.Window > 0 {
		return limits, limitsLifetime
	}
	limits.Window, lifetime = c.ollamaWindow(ctx, model)
	return limits, lifetime
}

var releaseDate = lazyregexp.New(`-\d{8}$`)

// findModel returns the entry that the server would use for name, or the zero entry.
func findModel(models []listedModel, name string) listedModel {
	var match listedModel
	for _, model := range models {
		switch {
		case model.ID == name:
			return model
		case releaseDate.ReplaceAllString(model.ID, "") == name: // Anthropic lists an alias under its dated name.
			match = model
		case len(models) == 1 && model.Meta.Window > 0: // llama.cpp serves its one model under any name.
			match = model
		}
	}
	return match
}

// limitCache holds the limits of each model that has been asked about.
type limitCache struct {
	lookups singleflight.Group

	mu      sync.Mutex
	byModel map[string]cachedLimits
}

type cachedLimits struct {
	Limits
	expires time.Time
}

func (c *limitCache) load(model string) (limits Limits, fresh bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	cached := c.byModel[model]
	return cached.Limits, time.Now().Before(cached.expires)
}

func (c *limitCache) store(model string, limits Limits, lifetime time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.byModel == nil {
		c.byModel = map[string]cachedLimits{}
	}
	c.byModel[model] = cachedLimits{limits, time.Now().Add(lifetime)}
}

func (c *limitCache) expire(model string) {
	limits, _ := c.load(model)
	c.store(model, limits, 0)
}
