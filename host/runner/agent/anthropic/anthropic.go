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
	// Header is sent with every request, and replaces Refold's own headers of the same names.
	// Values that may be credentials are removed from errors and tool results, as Key is.
	Header http.Header
	// FailIfUnreachable gives up on a call at once if the server has never answered, since the URL is then
	// most likely wrong. It suits a program that a person is watching. Default: the call is tried again.
	FailIfUnreachable bool
	// Transport carries the requests, and may sign or trace them. Default: one that all models share.
	Transport http.RoundTripper
	// Logger hears of what is changed to suit the server. Default: [slog.Default].
	Logger *slog.Logger
}

// Validate reports a URL, a key or a header that cannot be used. Without it, the first call fails for the same reason.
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
		Refusal: lazyregexp.New(`(?i)adaptive|effort parameter|(output_config|thinking(\.\w+)*): `),
		Remedy:  "thinking is asked for only with an effort, as a budget of tokens",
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
	encode := func(request *agent.Request, quirks endpoint.Quirks) endpoint.Body {
		return body(request, limits, quirks)
	}
	return m.Call(ctx, request, stream, encode, &reply{stream: stream, byIndex: map[int]*draftBlock{}})
}
