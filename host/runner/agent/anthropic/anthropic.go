// Package anthropic has the model that speaks Anthropic's Messages API.
package anthropic

import (
	"context"
	"log/slog"
	"net/http"

	"github.com/refold/refold/host/runner/agent"
	"github.com/refold/refold/host/runner/agent/internal/endpoint"
	"github.com/refold/refold/host/runner/agent/internal/lazyregexp"
)

// Config says where a model is. Only URL is required.
type Config struct {
	// URL is the API's base, such as https://api.anthropic.com, with or without /v1.
	// Its query is sent with every request.
	URL string
	// Key is sent in the x-api-key header.
	Key string
	// Model is the model to call for a session that has selected none.
	Model string
	// Transport carries the requests, and may add headers or tracing. Default: [http.DefaultTransport].
	Transport http.RoundTripper
	// Logger hears of what is changed to suit the server. Default: none.
	Logger *slog.Logger
}

// Validate reports a URL or a key that cannot be used. Without it, the first call fails for the same reason.
func (c Config) Validate() error { return endpoint.Config(c).Validate() }

// Messages returns a model that is called through the Messages API. It is also an
// [agent.WindowReporter] and an [agent.ModelLister]. It contacts nothing, and does not read the environment.
func Messages(cfg Config) agent.Model {
	return messages{endpoint.New(endpoint.API{
		Name:    "anthropic",
		Path:    "messages",
		Version: "/v1",
		Header:  header,
		Quirks:  []*endpoint.Quirk{wantsThinkingBudget, wantsShortReplies},
	}, endpoint.Config(cfg))}
}

func header(key string) http.Header {
	h := http.Header{"Anthropic-Version": {"2023-06-01"}}
	if key != "" {
		h.Set("X-Api-Key", key)
	}
	return h
}

var (
	// Older models take a budget of thinking tokens, which newer ones refuse.
	wantsThinkingBudget = &endpoint.Quirk{
		Refusal: lazyregexp.New(`(?i)adaptive|effort parameter|output_config: `),
		Remedy:  "effort is sent as a budget of thinking tokens",
		Level:   slog.LevelDebug,
	}
	// A server that does not list a model's limit on a reply refuses a request above it.
	wantsShortReplies = &endpoint.Quirk{
		Refusal: lazyregexp.New(`max_tokens`),
		Remedy:  "the model refuses the default limit on a reply, so replies are limited to 4096 tokens",
		Level:   slog.LevelInfo,
	}
)

type messages struct{ *endpoint.Client }

// Generate implements [agent.Model].
func (m messages) Generate(ctx context.Context, request *agent.Request, stream agent.Stream) (agent.Response, error) {
	limits := m.Limits(ctx, request.Model)
	r := &reply{stream: stream, byIndex: map[int]*draftBlock{}}
	encode := func(quirks endpoint.Quirks) endpoint.Body { return body(request, limits, quirks) }
	if err := m.Call(ctx, request, encode, r); err != nil {
		return agent.Response{Usage: r.usage.tokens()}, err
	}
	return r.response()
}
