package openai

import (
	"encoding/json"
	"strconv"
	"strings"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host/runner/agent"
	"github.com/refold/refold/host/runner/agent/internal/endpoint"
	"github.com/refold/refold/host/runner/agent/internal/lazyregexp"
)

type chatSettings struct {
	Model               string         `json:"model"`
	Stream              bool           `json:"stream"`
	StreamOptions       *streamOptions `json:"stream_options,omitzero"`
	Tools               []chatTool     `json:"tools,omitzero"`
	Effort              event.Effort   `json:"reasoning_effort,omitzero"`
	Temperature         *float64       `json:"temperature,omitzero"`
	TopP                *float64       `json:"top_p,omitzero"`
	MaxTokens           int            `json:"max_tokens,omitzero"`
	MaxCompletionTokens int            `json:"max_completion_tokens,omitzero"`
}

type streamOptions struct {
	IncludeUsage bool `json:"include_usage"`
}

type chatTool struct {
	Type     string   `json:"type"`
	Function function `json:"function"`
}

// chatMessage is any message but the assistant's.
type chatMessage struct {
	Role       string `json:"role"`
	Content    any    `json:"content"` // a string or a list of parts
	ToolCallID string `json:"tool_call_id,omitzero"`
}

// chatState is the provider state of a reply. It is stored in sessions, so its members never change.
type chatState struct {
	// These go back as members of the reply.
	ReasoningContent *string           `json:"reasoning_content,omitzero"` // DeepSeek and Kimi, even if it is empty
	Reasoning        string            `json:"reasoning,omitzero"`         // Ollama, vLLM, Groq and Cerebras
	ReasoningDetails []endpoint.Object `json:"reasoning_details,omitzero"` // OpenRouter
	ExtraContent     json.RawMessage   `json:"extra_content,omitzero"`     // Gemini

	// CallExtras has the extra_content of each call that came with any, by the call's position.
	CallExtras map[int]json.RawMessage `json:"call_extras,omitempty"`
	// Thinking goes back as the first part of the content, which is how Mistral sent it.
	Thinking string `json:"thinking,omitzero"`
}

type chatCall struct {
	ID       string `json:"id"`
	Type     string `json:"type"`
	Function struct {
		Name      string `json:"name"`
		Arguments string `json:"arguments"`
	} `json:"function"`
	ExtraContent json.RawMessage `json:"extra_content,omitzero"`
}

type part struct {
	Type         string          `json:"type"`
	Text         string          `json:"text,omitzero"`
	Thinking     []part          `json:"thinking,omitzero"`
	ImageURL     *imageURL       `json:"image_url,omitzero"`
	CacheControl json.RawMessage `json:"cache_control,omitzero"`
}

type imageURL struct {
	URL dataURL `json:"url"`
}

// replyContent returns the content of an assistant's message, which is nil if it only makes calls.
func replyContent(text, thinking string) any {
	switch {
	case thinking == "" && text == "":
		return nil
	case thinking == "":
		return text
	}
	parts := []part{{Type: "thinking", Thinking: []part{{Type: "text", Text: thinking}}}}
	if text != "" {
		parts = append(parts, part{Type: "text", Text: text})
	}
	return parts
}

// content returns a string if it can, since that is the one form that every server takes. Otherwise it returns a list of parts.
func content(text string, images []event.Image, marksCache bool) any {
	if len(images) == 0 && !marksCache {
		return text
	}
	var parts []part
	if text != "" {
		parts = append(parts, part{Type: "text", Text: text})
		if marksCache {
			parts[0].CacheControl = json.RawMessage(`{"type":"ephemeral"}`)
		}
	}
	for _, image := range images {
		parts = append(parts, part{Type: "image_url", ImageURL: &imageURL{dataURL(image)}})
	}
	return parts
}

var (
	anyCallID   = lazyregexp.New(`.`)
	usualCallID = lazyregexp.New(`^[\w.:-]{1,40}$`)
	shortCallID = lazyregexp.New(`^[A-Za-z0-9]{9}$`)
)

// placeholderSignature is what Gemini accepts on a call that it did not make.
const placeholderSignature = `{"google":{"thought_signature":"skip_thought_signature_validator"}}`

func chatBody(request *agent.Request, quirks endpoint.Quirks) endpoint.Body {
	settings := chatSettings{
		Model:       request.Model,
		Stream:      true,
		Effort:      quirks.Effort(request.Effort),
		Temperature: request.Generation.Temperature,
		TopP:        request.Generation.TopP,
	}
	if !quirks.Has(refusesStreamOptions) {
		settings.StreamOptions = &streamOptions{IncludeUsage: true}
	}
	if quirks.Has(wantsCompletionTokens) {
		settings.MaxCompletionTokens = request.Generation.MaxTokens
	} else {
		settings.MaxTokens = request.Generation.MaxTokens
	}
	for _, f := range functions(request.Tools, quirks) {
		settings.Tools = append(settings.Tools, chatTool{"function", f})
	}

	// A gateway such as OpenRouter passes the marks on to Anthropic, which caches nothing without them. Its aliases start with a tilde.
	marksCache := strings.HasPrefix(strings.TrimPrefix(request.Model, "~"), "anthropic/") && !quirks.Has(refusesCacheMarks)
	c := chatConversation{quirks: quirks, ids: endpoint.CallIDs{}, needsReasoning: quirks.Has(wantsReasoningContent)}
	if request.System != "" {
		c.messages = append(c.messages, chatMessage{Role: "system", Content: content(request.System, nil, marksCache)})
	}
	history := endpoint.History(request)
	for i, message := range history {
		endsCache := marksCache && i == len(history)-1
		if message.Role == event.Assistant {
			c.addReply(message, endsCache)
		} else {
			c.messages = append(c.messages, chatMessage{Role: "user", Content: content(message.Text, message.Images, endsCache)})
		}
	}
	return endpoint.Body{Settings: settings, Member: "messages", Messages: c.messages}
}

type chatConversation struct {
	messages []any
	quirks   endpoint.Quirks
	ids      endpoint.CallIDs
	// needsReasoning is set from the first reply that has reasoning_content. A
	// server that sends it wants it on every later reply, and earlier ones stay as they were sent.
	needsReasoning bool
}

// addReply adds an assistant's message, and then the result of each of its calls.
func (c *chatConversation) addReply(message event.Message, endsCache bool) {
	state := endpoint.MembersOf(endpoint.StateOf(message))
	callExtras := endpoint.MembersOf(state.Get("call_extras"))
	validID := usualCallID
	if c.quirks.Has(wantsShortCallIDs) {
		validID = shortCallID
	} else if message.State != nil {
		validID = anyCallID // This server made the ids, and its state may refer to them.
	}
	var calls []chatCall
	var results []any
	var images []event.Image
	for i, result := range message.Results {
		call := chatCall{ID: c.ids.Claim(result.Call.ID, validID), Type: "function"}
		if extra := callExtras.Get(strconv.Itoa(i)); extra != "" {
			call.ExtraContent = json.RawMessage(extra)
		}
		call.Function.Name = result.Call.Tool
		call.Function.Arguments = string(result.Call.Args)
		if i == 0 && call.ExtraContent == nil && c.quirks.Has(wantsSignatures) {
			call.ExtraContent = json.RawMessage(placeholderSignature) // Gemini signs only the first of a reply's calls.
		}
		calls = append(calls, call)
		images = append(images, result.Images...)
		isLast := i == len(message.Results)-1
		results = append(results, chatMessage{Role: "tool", ToolCallID: call.ID, Content: content(result.Output, nil, endsCache && isLast)})
	}
	reply := endpoint.Members{{Name: "role", Value: endpoint.Verbatim(`"assistant"`)}, {Name: "content", Value: replyContent(message.Text, state.Text("thinking"))}}
	if len(calls) > 0 {
		reply.Set("tool_calls", calls)
	}
	c.messages = append(c.messages, append(reply, c.extrasIn(state)...))
	c.messages = append(c.messages, results...)
	if len(images) > 0 {
		// A tool's message can hold only text.
		c.messages = append(c.messages, chatMessage{Role: "user", Content: content("These images came with the results above.", images, false)})
	}
}

// extrasIn returns the members of a reply's state that go back as members of the reply.
func (c *chatConversation) extrasIn(state endpoint.Members) (extras endpoint.Members) {
	if state.Get("reasoning_content") != "" {
		c.needsReasoning = true
	} else if c.needsReasoning {
		extras.Set("reasoning_content", "")
	}
	for _, member := range state {
		switch member.Name {
		case "reasoning_content", "reasoning_details", "extra_content":
			extras = append(extras, member)
		case "reasoning":
			if !c.quirks.Has(refusesReasoning) {
				extras = append(extras, member)
			}
		}
	}
	return extras
}
