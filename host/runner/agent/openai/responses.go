package openai

import (
	"context"
	"log/slog"

	"github.com/refold/refold/host/runner/agent"
	"github.com/refold/refold/host/runner/agent/internal/endpoint"
	"github.com/refold/refold/host/runner/agent/internal/lazyregexp"
)

// Responses returns a model that is called through the Responses API. It contacts nothing.
//
// The server is asked to store nothing. Its reasoning comes back encrypted, and
// is kept in the session's log, so that any process can go on with a turn.
func Responses(cfg Config) agent.Model {
	return responses{endpoint.New(endpoint.API{
		Name:   "responses",
		Path:   "responses",
		Header: bearer,
		Quirks: []*endpoint.Quirk{refusesSummaries, refusesEncryption, refusesCacheKey, limitsTools},
	}, endpoint.Config(cfg))}
}

var (
	// OpenAI gives summaries only to organizations that it has verified.
	refusesSummaries = &endpoint.Quirk{
		Refusal: lazyregexp.New(`(?i)reasoning.summar`),
		Remedy:  "the endpoint refuses to summarise its reasoning, so none is shown",
		Level:   slog.LevelInfo,
	}
	// A model that does not reason may refuse to be asked for encrypted reasoning.
	refusesEncryption = &endpoint.Quirk{
		Refusal: lazyregexp.New(`(?i)encrypted content is not supported`),
		Remedy:  "encrypted reasoning is not asked for",
		Level:   slog.LevelDebug,
	}
	refusesCacheKey = &endpoint.Quirk{
		Refusal: lazyregexp.New(`prompt_cache_key`),
		Remedy:  "no key is sent for the prompt cache",
		Level:   slog.LevelDebug,
	}
)

type responses struct{ *endpoint.Client }

// Generate implements [agent.Model].
func (m responses) Generate(ctx context.Context, request *agent.Request, stream agent.Stream) (agent.Response, error) {
	return m.Call(ctx, request, stream, responsesBody, &responsesReply{stream: stream})
}
