package endpoint

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/refold/refold/host/runner/agent"
)

const (
	// lookupTimeout bounds listing a server's models.
	lookupTimeout = 3 * time.Second
	maxListPages  = 20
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
	if r, reported := errors.AsType[*serverFailure](err); reported {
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
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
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
