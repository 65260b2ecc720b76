package openai_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/refold/refold/host/runner/agent"
	mock "github.com/refold/refold/host/runner/agent/internal/endpointtest"
	"github.com/refold/refold/host/runner/agent/openai"
)

// This file has a mock of each kind of chat server. Each refuses what the real one is known to refuse, in its words.

type chatRequest struct {
	Model               string
	Stream              bool
	StreamOptions       json.RawMessage `json:"stream_options"`
	Messages            []chatMessage
	Tools               []struct{ Function function }
	Effort              string `json:"reasoning_effort"`
	Temperature         *float64
	TopP                *float64 `json:"top_p"`
	MaxTokens           int      `json:"max_tokens"`
	MaxCompletionTokens int      `json:"max_completion_tokens"`
}

type function struct {
	Name       string
	Parameters map[string]json.RawMessage
}

type chatMessage struct {
	Role      string
	Content   json.RawMessage
	CallID    string          `json:"tool_call_id"`
	Reasoning *string         `json:"reasoning_content"`
	Thought   string          `json:"reasoning"`
	Details   json.RawMessage `json:"reasoning_details"`
	Calls     []struct {
		ID       string
		Function struct{ Name, Arguments string }
		Extra    json.RawMessage `json:"extra_content"`
	} `json:"tool_calls"`
}

// chatServer is one provider.
type chatServer struct {
	// refusal returns the answer to a request that breaks one of the provider's own rules, or nil.
	refusal func(chatRequest) http.HandlerFunc
	// call is how it streams the thought "I should look" and one call.
	call []string
}

// start serves a model that calls "look" after each user message, and says "done" after a result.
func (p chatServer) start(t *testing.T) *mock.Server {
	return mock.NewServer(t, "chat/completions", func(r mock.Request) http.HandlerFunc {
		var request chatRequest
		if err := json.Unmarshal([]byte(r.Body), &request); err != nil {
			return mock.Refuses(err.Error())
		}
		if r.Header.Get("Authorization") != "Bearer "+mock.Key {
			return mock.Answers(http.StatusUnauthorized, "")
		}
		if fault := request.fault(); fault != "" {
			return mock.Refuses(fault)
		}
		if refusal := p.refusal(request); refusal != nil {
			return refusal
		}
		if request.Messages[len(request.Messages)-1].Role == "tool" || request.Tools == nil {
			return mock.Streams(text("done"), stop, "[DONE]")
		}
		return mock.Streams(slices.Concat(p.call, []string{finishes("tool_calls"), "[DONE]"})...)
	})
}

func chatAt(server *mock.Server) agent.Model {
	return openai.Chat(openai.Config{URL: server.URL, Key: mock.Key})
}

// fault names the first of the rules that all servers share which r breaks.
func (r chatRequest) fault() string {
	if !r.Stream || (r.Tools != nil && len(r.Tools) == 0) {
		return "no stream, or an empty list of tools"
	}
	seen, owed := map[string]bool{}, []string{}
	for i, m := range r.Messages {
		switch {
		case (m.Content == nil || string(m.Content) == "null") && len(m.Calls) == 0, (m.Role == "system") != (i == 0):
			return fmt.Sprintf("message %d is empty or misplaced", i)
		case (m.Role == "tool") != (len(owed) > 0), m.Role == "tool" && m.CallID != owed[0]:
			return fmt.Sprintf("message %d is not the result that was due", i)
		case m.Role == "tool":
			owed = owed[1:]
		}
		for _, call := range m.Calls {
			if call.ID == "" || len(call.ID) > 40 || seen[call.ID] || !json.Valid([]byte(call.Function.Arguments)) {
				return fmt.Sprintf("message %d has a bad call", i)
			}
			seen[call.ID] = true
			owed = append(owed, call.ID)
		}
	}
	if len(owed) > 0 {
		return "a call has no result"
	}
	return ""
}

// toolsFault applies OpenAI's rules for tools, which both of its APIs share.
func toolsFault(tools []function) string {
	if len(tools) > 128 {
		return fmt.Sprintf("Invalid 'tools': array too long. Expected an array with maximum length 128, but got an array with length %d instead.", len(tools))
	}
	for _, tool := range tools {
		p := tool.Parameters
		if mock.AnySchema(p, func(s map[string]any) bool { return s["type"] == "array" && s["items"] == nil }) {
			return "Invalid schema for function '" + tool.Name + "': array schema missing items."
		}
		if string(p["type"]) != `"object"` || p["properties"] == nil || p["anyOf"] != nil || p["oneOf"] != nil || p["allOf"] != nil {
			return "schema must have type 'object' and not have 'oneOf'/'anyOf'/'allOf'/'enum'/'not' at the top level"
		}
	}
	return ""
}

const (
	stop      = `{"choices":[{"delta":{},"finish_reason":"stop"}]}`
	lookCall  = `"type":"function","function":{"name":"look","arguments":"{\"at\":\"it\"}"}`
	signature = `{"google":{"thought_signature":"c2lnbmVk"}}`
	// wholeDetails is what OpenRouter wants back for the fragments that it streams below.
	wholeDetails = `[{"format":"anthropic-claude-v1","index":0,"signature":"c2lnbmVk","text":"I should look","type":"reasoning.text"},` +
		`{"data":"b25l","id":"rs_1","index":0,"type":"reasoning.encrypted"},{"data":"dHdv","id":"rs_2","index":0,"type":"reasoning.encrypted"}]`
)

func delta(body string) string { return `{"choices":[{"delta":` + body + `}]}` }
func text(words string) string { return delta(`{"content":` + mock.JSON(words) + `}`) }
func finishes(reason string) string {
	return `{"choices":[{"delta":{},"finish_reason":"` + reason + `"}]}`
}

var chatServers = map[string]chatServer{
	"OpenAI": {
		call: []string{delta(`{"reasoning":"I should look"}`), delta(`{"tool_calls":[{"index":0,"id":"call_1",` + lookCall + `}]}`)},
		refusal: func(r chatRequest) http.HandlerFunc {
			var tools []function
			for _, tool := range r.Tools {
				tools = append(tools, tool.Function)
			}
			switch {
			case toolsFault(tools) != "":
				return mock.Refuses(toolsFault(tools))
			case r.MaxTokens > 0:
				return mock.Refuses("Unsupported parameter: 'max_tokens' is not supported with this model. Use 'max_completion_tokens' instead.")
			case r.Effort != "" && r.Tools != nil:
				return mock.Refuses("Function tools with reasoning_effort are not supported for small in /v1/chat/completions. Please use /v1/responses instead.")
			case !slices.Contains([]string{"", "low", "medium", "high"}, r.Effort):
				return mock.Refuses("Unsupported value: 'reasoning_effort' does not support '" + r.Effort + "' with this model.")
			}
			return nil
		},
	},
	"vLLM": {
		call: []string{delta(`{"reasoning":"I should look"}`), delta(`{"tool_calls":[{"index":0,"id":"tool-1",` + lookCall + `}]}`)},
		refusal: func(r chatRequest) http.HandlerFunc {
			for _, m := range r.Messages {
				// The real server takes such a request, and its model then reasons worse.
				if len(m.Calls) > 0 && m.Calls[0].ID == "tool-1" && m.Thought != "I should look" {
					return mock.Answers(http.StatusTeapot, "the reasoning was dropped")
				}
			}
			return nil
		},
	},
	"DeepSeek": {
		call: []string{
			delta(`{"content":null,"reasoning_content":""}`), delta(`{"reasoning_content":"I should "}`), delta(`{"reasoning_content":"look"}`),
			delta(`{"reasoning_content":null,"tool_calls":[{"index":0,"id":"call_00_a",` + lookCall + `}]}`),
		},
		refusal: func(r chatRequest) http.HandlerFunc {
			for _, m := range r.Messages {
				isOwn := len(m.Calls) > 0 && m.Calls[0].ID == "call_00_a"
				if m.Role == "assistant" && (m.Reasoning == nil || isOwn && *m.Reasoning != "I should look") {
					return mock.Refuses("The `reasoning_content` in the thinking mode must be passed back to the API.")
				}
			}
			return nil
		},
	},
	"Gemini": {
		call: []string{delta(`{"reasoning":"I should look"}`), delta(`{"tool_calls":[{"id":"",` + lookCall + `,"extra_content":` + signature + `}]}`)},
		refusal: func(r chatRequest) http.HandlerFunc {
			if mock.AnySchema(r.Tools, func(s map[string]any) bool { _, isList := s["type"].([]any); return isList }) {
				return mock.Refuses(`Unknown name "type" at 'tools[0].function_declarations[0].parameters': Proto field is not repeating, cannot start list.`)
			}
			for _, m := range r.Messages {
				if len(m.Calls) == 0 || string(m.Calls[0].Extra) == signature {
					continue
				}
				isOwn := strings.Contains(m.Calls[0].Function.Arguments, "it")
				if isOwn || !strings.Contains(string(m.Calls[0].Extra), "skip_thought_signature_validator") {
					return mock.Answers(http.StatusBadRequest,
						`[{"error":{"code":400,"message":"Function call is missing a thought_signature in functionCall parts.","status":"INVALID_ARGUMENT"}}]`)
				}
			}
			return nil
		},
	},
	"OpenRouter": {
		call: []string{
			`{"error":null,"choices":[{"delta":{"reasoning":"I should ","reasoning_details":[{"type":"reasoning.text","text":"I should ","signature":"","index":0}]}}]}`,
			delta(`{"reasoning_details":[{"type":"reasoning.text","text":"look","format":"anthropic-claude-v1","index":0}]}`),
			delta(`{"reasoning_details":[{"type":"reasoning.text","text":null,"signature":"c2lnbmVk","index":0}]}`),
			delta(`{"reasoning_details":[{"type":"reasoning.encrypted","id":"rs_1","data":"b25l","index":0},{"type":"reasoning.encrypted","id":"rs_2","data":"dHdv","index":0}]}`),
			delta(`{"reasoning_details":[],"tool_calls":[{"index":0,"id":"toolu_1",` + lookCall + `}]}`),
		},
		refusal: func(r chatRequest) http.HandlerFunc {
			for _, m := range r.Messages {
				if len(m.Calls) > 0 && m.Calls[0].ID == "toolu_1" && string(m.Details) != wholeDetails {
					return mock.Refuses("Invalid `signature` in `thinking` block")
				}
			}
			return nil
		},
	},
	"Mistral": {
		call: []string{
			delta(`{"content":[{"type":"thinking","thinking":[{"type":"text","text":"I should look"}]}]}`),
			delta(`{"content":"","tool_calls":[{"id":"D681PevKs",` + lookCall + `}]}`),
		},
		refusal: func(r chatRequest) http.HandlerFunc {
			if r.StreamOptions != nil {
				return mock.Answers(http.StatusUnprocessableEntity,
					`{"object":"error","message":{"detail":[{"type":"extra_forbidden","loc":["body","stream_options"],"msg":"Extra inputs are not permitted"}]}}`)
			}
			for _, m := range r.Messages {
				isOwn := len(m.Calls) > 0 && m.Calls[0].ID == "D681PevKs"
				if isOwn && string(m.Content) != `[{"type":"thinking","thinking":[{"type":"text","text":"I should look"}]}]` {
					return mock.Answers(http.StatusTeapot, "the thinking was dropped") // as with vLLM
				}
			}
			for i, m := range r.Messages {
				switch {
				case m.Role == "user" && i > 1 && r.Messages[i-1].Role != "assistant":
					return mock.Refuses("Unexpected role 'user' after role '" + r.Messages[i-1].Role + "'")
				case m.Reasoning != nil || m.Details != nil:
					return mock.Refuses("Extra inputs are not permitted")
				case m.Role == "tool" && !regexp.MustCompile(`^[a-zA-Z0-9]{9}$`).MatchString(m.CallID):
					return mock.Answers(http.StatusBadRequest,
						`{"object":"error","message":"Tool call id was `+m.CallID+` but must be a-z, A-Z, 0-9, with a length of 9.","code":"3280"}`)
				}
			}
			return nil
		},
	},
}

// ollamaWithAPlainModel serves a model that neither calls tools nor thinks.
var ollamaWithAPlainModel = chatServer{refusal: func(r chatRequest) http.HandlerFunc {
	if r.Tools != nil {
		return mock.Refuses("registry.ollama.ai/library/small:latest does not support tools")
	}
	if r.Effort != "" {
		return mock.Refuses(`"small" does not support thinking`)
	}
	return nil
}}
