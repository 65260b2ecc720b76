package openai

import (
	"context"
	"log/slog"

	"github.com/refold/refold/host/runner/agent"
	"github.com/refold/refold/host/runner/agent/internal/endpoint"
	"github.com/refold/refold/host/runner/agent/internal/lazyregexp"
)

// Chat returns a model that is called through the chat completions API. It contacts nothing.
func Chat(cfg Config) agent.Model {
	return chat{endpoint.New(endpoint.API{
		Name:   "chat",
		Path:   "chat/completions",
		Header: bearer,
		Quirks: []*endpoint.Quirk{
			wantsCompletionTokens, refusesStreamOptions, refusesCacheMarks, wantsReasoningContent, refusesReasoning,
			wantsSignatures, wantsShortCallIDs, limitsTools,
		},
	}, endpoint.Config(cfg))}
}

var (
	// OpenAI's reasoning models refuse max_tokens, which is the only name that all other servers know.
	wantsCompletionTokens = &endpoint.Quirk{
		Refusal: lazyregexp.New(`max_(completion_)?tokens`),
		Remedy:  "the limit on a reply is sent as max_completion_tokens",
		Level:   slog.LevelDebug,
	}
	refusesStreamOptions = &endpoint.Quirk{
		Refusal: lazyregexp.New(`stream_options`),
		Remedy:  "token counts are not asked for",
		Level:   slog.LevelDebug,
	}
	refusesCacheMarks = &endpoint.Quirk{
		Refusal: lazyregexp.New(`cache_control`),
		Remedy:  "the prompt cache is not marked",
		Level:   slog.LevelDebug,
	}
	// DeepSeek and Kimi want reasoning_content even on a reply that another model made.
	wantsReasoningContent = &endpoint.Quirk{
		Refusal: lazyregexp.New(`reasoning_content`),
		Remedy:  "every reply is sent back with reasoning_content",
		Level:   slog.LevelDebug,
	}
	// Some servers send a member that they do not take back.
	refusesReasoning = &endpoint.Quirk{
		Refusal: lazyregexp.New(`\breasoning\b`),
		Remedy:  "replies are sent back without their reasoning",
		Level:   slog.LevelDebug,
	}
	// Gemini wants a signature even on a call that another model made.
	wantsSignatures = &endpoint.Quirk{
		Refusal: lazyregexp.New(`(?i)thought.?signature|extra_content`),
		Remedy:  "unsigned calls are sent back with a placeholder for their signature",
		Level:   slog.LevelDebug,
	}
	// Mistral wants call ids of nine letters or digits.
	wantsShortCallIDs = &endpoint.Quirk{
		Refusal: lazyregexp.New(`(?i)call.?ids?\b`),
		Remedy:  "calls are sent back under ids of nine characters",
		Level:   slog.LevelDebug,
	}
)

type chat struct{ *endpoint.Client }

// Generate implements [agent.Model].
func (m chat) Generate(ctx context.Context, request *agent.Request, stream agent.Stream) (agent.Response, error) {
	return m.Call(ctx, request, stream, chatBody, &chatReply{stream: stream})
}
