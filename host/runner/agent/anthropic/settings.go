package anthropic

import (
	"encoding/json"
	"slices"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host/runner/agent"
	"github.com/refold/refold/host/runner/agent/internal/endpoint"
)

// The API needs a limit on a reply's tokens. These are for a session that sets none.
const (
	usualReplyTokens = 32_000
	longReplyTokens  = 64_000 // at the two highest efforts
	shortReplyTokens = 4096
)

// minThinkingTokens is the smallest budget that the API takes.
const minThinkingTokens = 1024

var thinkingBudgets = map[event.Effort]int64{
	"minimal": minThinkingTokens, "low": 4096, "medium": 8192, "high": 16_000, "xhigh": 24_000, "max": 32_000,
}

// settings are all of a request but its messages.
type settings struct {
	Model       string   `json:"model"`
	Stream      bool     `json:"stream"`
	MaxTokens   int64    `json:"max_tokens"`
	System      []block  `json:"system,omitzero"`
	Tools       []tool   `json:"tools,omitzero"`
	Thinking    thinking `json:"thinking,omitzero"`
	Temperature *float64 `json:"temperature,omitzero"`
	TopP        *float64 `json:"top_p,omitzero"`
	Output      struct {
		Effort event.Effort `json:"effort"`
	} `json:"output_config,omitzero"`
}

type tool struct {
	Name        string          `json:"name"`
	Description string          `json:"description,omitzero"`
	Schema      json.RawMessage `json:"input_schema"`
}

type thinking struct {
	Type    string `json:"type"`
	Display string `json:"display,omitzero"`
	Budget  int64  `json:"budget_tokens,omitzero"`
}

func newSettings(request *agent.Request, limits endpoint.Limits, quirks endpoint.Quirks) settings {
	s := settings{Model: request.Model, Stream: true, MaxTokens: replyTokens(request, limits, quirks)}
	if !isBlank(request.System) {
		// Tools come before the system prompt in the cache, so this mark covers both.
		s.System = []block{{Type: "text", Text: request.System, CacheControl: cacheMark}}
	}
	for _, spec := range request.Tools {
		s.Tools = append(s.Tools, tool{spec.Name, spec.Description, quirks.Schema(spec.Schema)})
	}

	hasSampling := request.Generation.Temperature != nil || request.Generation.TopP != nil
	switch effort := quirks.Effort(request.Effort); {
	case effort == "" && (hasSampling || quirks.Has(wantsThinkingBudget)):
	case effort == "none":
		s.Thinking = thinking{Type: "disabled"}
	case quirks.Has(wantsThinkingBudget):
		budget := min(thinkingBudgets[effort], s.MaxTokens/2)
		if budget >= minThinkingTokens && !beganWithoutThinking(request.Messages) {
			s.Thinking = thinking{Type: "enabled", Budget: budget}
		}
	default:
		// Newer models think even without an effort, and show none of it unless they are asked to.
		s.Thinking = thinking{Type: "adaptive", Display: "summarized"}
		s.Output.Effort = effort
		if effort == "minimal" {
			s.Output.Effort = "low"
		}
	}
	// The API refuses sampling options together with thinking.
	if s.Thinking.Type == "" || s.Thinking.Type == "disabled" {
		s.Temperature = request.Generation.Temperature
		s.TopP = request.Generation.TopP
	}
	return s
}

func replyTokens(request *agent.Request, limits endpoint.Limits, quirks endpoint.Quirks) int64 {
	if request.Generation.MaxTokens > 0 {
		return int64(request.Generation.MaxTokens)
	}
	var tokens int64 = usualReplyTokens
	if quirks.Has(wantsShortReplies) {
		tokens = shortReplyTokens
	} else if effort := quirks.Effort(request.Effort); effort == "xhigh" || effort == "max" {
		tokens = longReplyTokens
	}
	if limits.Output > 0 {
		tokens = min(tokens, limits.Output)
	}
	if limits.Window > 0 {
		// Some servers count the limit against the window, of which a context may fill four fifths.
		tokens = min(tokens, max(1, limits.Window/5))
	}
	return tokens
}

// beganWithoutThinking reports whether the model is in a run of calls whose first
// has no thinking to send back. A model that thinks on a budget cannot start there.
func beganWithoutThinking(history []event.Message) bool {
	firstLacksThinking := false
	for _, message := range slices.Backward(history) {
		if len(message.Results) == 0 {
			break
		}
		firstLacksThinking = message.State == nil
	}
	return firstLacksThinking
}
