package anthropic_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/refold/refold/host/runner/agent"
	"github.com/refold/refold/host/runner/agent/anthropic"
	mock "github.com/refold/refold/host/runner/agent/internal/endpointtest"
)

// This file has a mock of the Messages API, which refuses what the real one is known to refuse.

type messagesRequest struct {
	MaxTokens   int `json:"max_tokens"`
	Temperature *float64
	System      []struct{ Text string }
	Thinking    struct {
		Type   string
		Budget int `json:"budget_tokens"`
	}
	Output struct{ Effort string } `json:"output_config"`
	Tools  []struct {
		Name   string
		Schema map[string]json.RawMessage `json:"input_schema"`
	}
	Messages []struct {
		Role    string
		Content []contentBlock
	}
}

type contentBlock struct {
	Type, Text, ID, Signature string
	Thinking                  *string
	Input                     map[string]json.RawMessage
	ToolUseID                 string          `json:"tool_use_id"`
	CacheControl              json.RawMessage `json:"cache_control"`
}

// signature stands for the real one, which binds a block to its own text, the system prompt and the tools.
func (r messagesRequest) signature(thinking string) string {
	return fmt.Sprintf("%x", r.System[0].Text+r.Tools[0].Name+thinking)
}

var validID = regexp.MustCompile(`^[a-zA-Z0-9_-]+$`)

var validKey = regexp.MustCompile(`^[a-zA-Z0-9_.-]{1,64}$`)

func hasBadPropertyKey(schema map[string]any) bool {
	properties, _ := schema["properties"].(map[string]any)
	return slices.ContainsFunc(slices.Collect(maps.Keys(properties)), func(key string) bool { return !validKey.MatchString(key) })
}

// fault names the first rule that r breaks, of those that hold for every model.
func (r messagesRequest) fault() string {
	if r.MaxTokens < 1 {
		return "max_tokens: Field required"
	}
	if r.Temperature != nil && (r.Thinking.Type == "adaptive" || r.Thinking.Type == "enabled") {
		return "`temperature` may only be set to 1 when thinking is enabled."
	}
	for i, tool := range r.Tools {
		if mock.AnySchema(tool.Schema, hasBadPropertyKey) {
			return fmt.Sprintf("tools.%d.custom.input_schema.properties: Property keys should match pattern '%s'", i, validKey)
		}
		if s := tool.Schema; string(s["type"]) != `"object"` || s["anyOf"] != nil || s["oneOf"] != nil || s["allOf"] != nil {
			return "input_schema does not support oneOf, allOf, or anyOf at the top level"
		}
	}
	seen, owed := map[string]bool{}, []string{}
	for i, m := range r.Messages {
		if (m.Role == "user") != (i%2 == 0) || len(m.Content) == 0 {
			return fmt.Sprintf("messages.%d is empty or out of turn", i)
		}
		for _, b := range m.Content {
			switch {
			case b.Type == "text" && strings.TrimSpace(b.Text) == "":
				return "text content blocks must contain non-whitespace text"
			case b.Type == "thinking" && (b.Thinking == nil || b.Signature != r.signature(*b.Thinking) || b.CacheControl != nil):
				return "Invalid `signature` in `thinking` block. The block is bound to a different conversation."
			case b.Type == "tool_use":
				if !validID.MatchString(b.ID) || seen[b.ID] || b.Input == nil || r.Tools == nil {
					return fmt.Sprintf("messages.%d has a bad `tool_use` block", i)
				}
				seen[b.ID] = true
				owed = append(owed, b.ID)
			case m.Role == "user" && len(owed) > 0:
				if b.ToolUseID != owed[0] {
					return "`tool_use` ids were found without `tool_result` blocks immediately after"
				}
				owed = owed[1:]
			}
		}
	}
	if len(owed) > 0 {
		return "`tool_use` ids were found without `tool_result` blocks immediately after"
	}
	return ""
}

// newerModel thinks adaptively, and refuses a budget.
func newerModel(r messagesRequest) string {
	switch {
	case r.Thinking.Type == "enabled":
		return `"thinking.type.enabled" is not supported for this model.`
	case !slices.Contains([]string{"", "low", "medium", "high", "max"}, r.Output.Effort):
		return "This model does not support effort level '" + r.Output.Effort + "'."
	}
	return ""
}

// olderModel thinks on a budget, and writes short replies.
func olderModel(r messagesRequest) string {
	last := len(r.Messages) - 1
	inCalls := r.Messages[last].Content[0].Type == "tool_result"
	switch {
	case r.MaxTokens > 8192:
		return fmt.Sprintf("max_tokens: %d > 8192, which is the maximum allowed number of output tokens for small", r.MaxTokens)
	case r.Thinking.Type == "adaptive":
		return "adaptive thinking is not supported on this model"
	case r.Output.Effort != "":
		return "This model does not support the effort parameter."
	case r.Thinking.Type == "enabled" && (r.Thinking.Budget < 1024 || r.Thinking.Budget >= r.MaxTokens):
		return "thinking.budget_tokens must be at least 1024, and below the limit"
	case r.Thinking.Type == "enabled" && inCalls && r.Messages[1].Content[0].Type != "thinking":
		return "Expected `thinking` or `redacted_thinking`, but found `tool_use`."
	}
	return ""
}

// start serves a model that thinks and calls "look" after the first message, and otherwise says "done".
func start(t *testing.T, modelFault func(messagesRequest) string) (*mock.Server, agent.Model) {
	server := mock.NewServer(t, "messages", func(r mock.Request) http.HandlerFunc {
		var request messagesRequest
		if err := json.Unmarshal([]byte(r.Body), &request); err != nil {
			return mock.Refuses(err.Error())
		}
		switch {
		case r.Header.Get("X-Api-Key") != mock.Key || r.Header.Get("Anthropic-Version") == "":
			return mock.Answers(http.StatusUnauthorized, "")
		case strings.Count(r.Body, `"cache_control"`) > 4:
			return mock.Refuses("A maximum of 4 blocks with cache_control may be provided.")
		case request.fault() != "":
			return mock.Refuses(request.fault())
		case modelFault(request) != "":
			return mock.Refuses(modelFault(request))
		case len(request.Messages) > 1:
			return mock.Streams(message("end_turn", textBlock)...)
		}
		return mock.Streams(message("tool_use",
			[]string{`{"type":"thinking","thinking":"","signature":""}`, `{"thinking":"I should "}`, `{"thinking":"look"}`,
				`{"signature":"` + request.signature("I should look") + `"}`},
			[]string{`{"type":"thinking","thinking":""}`, `{"signature":"` + request.signature("") + `"}`},
			[]string{`{"type":"redacted_thinking","data":"aGlkZGVu"}`},
			[]string{`{"type":"text","text":""}`, `{"text":"\n\n"}`},
			callBlock,
			[]string{`{"type":"tool_use","id":"toolu_2","name":"look","input":{}}`, `{"partial_json":""}`})...)
	})
	return server, modelAt(server)
}

func modelAt(server *mock.Server) agent.Model {
	return anthropic.Messages(anthropic.Config{URL: server.URL, Key: mock.Key})
}

// Each block is its start and then its deltas.
var (
	textBlock = []string{`{"type":"text","text":""}`, `{"text":"do"}`, `{"text":"ne"}`}
	callBlock = []string{`{"type":"tool_use","id":"toolu_1","name":"look","input":{}}`, `{"partial_json":"{\"at\":"}`, `{"partial_json":"\"it\"}"}`}
)

// message returns the events of a whole reply.
func message(stopReason string, blocks ...[]string) []string {
	events := []string{
		`{"type":"message_start","message":{"usage":{"input_tokens":2,"cache_creation_input_tokens":4,"cache_read_input_tokens":5,"output_tokens":1}}}`,
	}
	for i, block := range blocks {
		events = append(events, fmt.Sprintf(`{"type":"content_block_start","index":%d,"content_block":%s}`, i, block[0]))
		for _, delta := range block[1:] {
			events = append(events, fmt.Sprintf(`{"type":"content_block_delta","index":%d,"delta":%s}`, i, delta))
		}
		events = append(events, fmt.Sprintf(`{"type":"content_block_stop","index":%d}`, i))
	}
	return append(events, `{"type":"message_delta","delta":{"stop_reason":"`+stopReason+`"},"usage":{"input_tokens":null,"output_tokens":7,"output_tokens_details":{"thinking_tokens":3}}}`, `{"type":"message_stop"}`)
}
