package endpoint

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/refold/refold/host/runner/agent"
)

const (
	// lookupTimeout bounds the requests that list a server's models, or find one's limits.
	lookupTimeout = 3 * time.Second
	// limitsLifetime is how long a server's answer is believed.
	limitsLifetime = 10 * time.Minute
	// silenceLifetime is how long a server that gave no answer is not asked again.
	silenceLifetime = 30 * time.Second
	maxListPages    = 20
)

// listedModel is an entry of a model list. Each server has its own name for the window.
type listedModel struct {
	ID   string `json:"id"`
	Meta struct {
		Window int64 `json:"n_ctx"` // llama.cpp
	} `json:"meta"`
	MaxModelLen      int64 `json:"max_model_len"`      // vLLM
	ContextLength    int64 `json:"context_length"`     // OpenRouter
	ContextWindow    int64 `json:"context_window"`     // Groq
	MaxContextLength int64 `json:"max_context_length"` // Mistral
	MaxInputTokens   int64 `json:"max_input_tokens"`   // Anthropic
	MaxTokens        int64 `json:"max_tokens"`         // Anthropic, for a reply
}

// get decodes the JSON at a path below the base URL. A member of an unexpected type is left empty.
func (c *Client) get(ctx context.Context, path string, query url.Values, into any) error {
	request, err := c.newRequest(ctx, http.MethodGet, path)
	if err != nil {
		return err
	}
	if len(query) > 0 {
		request.URL.RawQuery = strings.TrimPrefix(request.URL.RawQuery+"&"+query.Encode(), "&")
	}
	body, err := c.send(request)
	if r, reported := errors.AsType[*report](err); reported {
		return c.explain(r, &agent.Request{})
	}
	if err != nil {
		return err
	}
	defer func() { _ = body.Close() }()
	err = json.NewDecoder(body).Decode(into)
	if _, mistyped := errors.AsType[*json.UnmarshalTypeError](err); err != nil && !mistyped {
		return Transient("cannot read the endpoint's list of models: %s", c.secrets.Explain(err))
	}
	return nil
}

func (c *Client) list(ctx context.Context) ([]listedModel, error) {
	var models []listedModel
	var query url.Values
	for range maxListPages {
		var page struct {
			Data    []listedModel `json:"data"`
			HasMore bool          `json:"has_more"`
			LastID  string        `json:"last_id"`
		}
		if err := c.get(ctx, "models", query, &page); err != nil {
			return nil, err
		}
		models = append(models, page.Data...)
		if !page.HasMore || page.LastID == "" {
			break
		}
		query = url.Values{"after_id": {page.LastID}}
	}
	return models, nil
}

// ListModels implements [agent.ModelLister].
func (c *Client) ListModels(ctx context.Context) ([]string, error) {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	models, err := c.list(ctx)
	var names []string
	for _, model := range models {
		if model.ID != "" {
			names = append(names, model.ID)
		}
	}
	slices.Sort(names)
	return slices.Compact(names), err
}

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
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), lookupTimeout)
		defer cancel()
		limits, lifetime := c.lookUp(ctx, model)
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
		return Limits{}, silenceLifetime
	}
	m := findModel(models, model)
	limits.Output = max(0, m.MaxTokens)
	limits.Window = max(0, cmp.Or(m.Meta.Window, m.MaxModelLen, m.ContextLength, m.ContextWindow, m.MaxContextLength, m.MaxInputTokens))
	if limits.Window > 0 {
		return limits, limitsLifetime
	}

	// Ollama reports a window only for a loaded model, and at a route of its own beside /v1.
	var running struct {
		Models []struct {
			Name          string `json:"name"`
			ContextLength int64  `json:"context_length"`
		} `json:"models"`
	}
	if c.get(ctx, "../api/ps", nil, &running) != nil || running.Models == nil {
		return limits, limitsLifetime
	}
	for _, loaded := range running.Models {
		if strings.EqualFold(loaded.Name, model) || strings.EqualFold(loaded.Name, model+":latest") {
			return Limits{Window: max(0, loaded.ContextLength)}, limitsLifetime
		}
	}
	return Limits{}, 0 // The next call will load the model.
}

var releaseDate = regexp.MustCompile(`-\d{8}$`)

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
