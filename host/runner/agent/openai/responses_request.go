package openai

import (
	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host/runner/agent"
	"github.com/refold/refold/host/runner/agent/internal/endpoint"
	"github.com/refold/refold/host/runner/agent/internal/lazyregexp"
)

type responsesSettings struct {
	Model           string            `json:"model"`
	Stream          bool              `json:"stream"`
	Store           bool              `json:"store"`
	Include         []string          `json:"include,omitzero"`
	CacheKey        string            `json:"prompt_cache_key,omitzero"`
	Instructions    string            `json:"instructions,omitzero"`
	Tools           []responsesTool   `json:"tools,omitzero"`
	Reasoning       reasoningSettings `json:"reasoning,omitzero"`
	Temperature     *float64          `json:"temperature,omitzero"`
	TopP            *float64          `json:"top_p,omitzero"`
	MaxOutputTokens int               `json:"max_output_tokens,omitzero"`
}

type reasoningSettings struct {
	Effort  event.Effort `json:"effort"`
	Summary string       `json:"summary,omitzero"`
}

type responsesTool struct {
	Type string `json:"type"`
	function
	// Strict is always false. Left out, it would make every optional argument a required one.
	Strict bool `json:"strict"`
}

type inputMessage struct {
	Type    string      `json:"type"`
	Role    string      `json:"role"`
	Content []inputPart `json:"content"`
}

type inputPart struct {
	Type     string   `json:"type"`
	Text     string   `json:"text,omitzero"`
	ImageURL *dataURL `json:"image_url,omitzero"`
	Detail   string   `json:"detail,omitzero"`
}

type callOutput struct {
	Type   string `json:"type"`
	CallID string `json:"call_id"`
	Output any    `json:"output"` // a string, or parts if it has images
}

var responsesCallID = lazyregexp.New(`^[\w-]{1,64}$`)

func responsesBody(request *agent.Request, quirks endpoint.Quirks) endpoint.Body {
	settings := responsesSettings{
		Model:           request.Model,
		Stream:          true,
		Instructions:    request.System,
		Reasoning:       reasoningSettings{Effort: quirks.Effort(request.Effort)},
		Temperature:     request.Generation.Temperature,
		TopP:            request.Generation.TopP,
		MaxOutputTokens: request.Generation.MaxTokens,
	}
	if effort := settings.Reasoning.Effort; effort != "" && effort != "none" && !quirks.Has(refusesSummaries) {
		settings.Reasoning.Summary = "auto"
	}
	if !quirks.Has(refusesEncryption) {
		settings.Include = []string{"reasoning.encrypted_content"}
	}
	if request.Session != (event.ID{}) && !quirks.Has(refusesCacheKey) {
		settings.CacheKey = request.Session.String()
	}
	for _, f := range functions(request.Tools, quirks) {
		settings.Tools = append(settings.Tools, responsesTool{Type: "function", function: f})
	}

	var input []any
	ids := endpoint.CallIDs{}
	for _, message := range endpoint.History(request) {
		if message.Role == event.Assistant {
			input = append(input, replyItems(message, ids)...)
		} else {
			input = append(input, userItem(message))
		}
	}
	return endpoint.Body{Settings: settings, Member: "input", Messages: input}
}

func userItem(message event.Message) inputMessage {
	item := inputMessage{Type: "message", Role: "user"}
	if message.Text != "" {
		item.Content = append(item.Content, inputPart{Type: "input_text", Text: message.Text})
	}
	for _, image := range message.Images {
		item.Content = append(item.Content, inputPart{Type: "input_image", ImageURL: new(dataURL(image)), Detail: "auto"})
	}
	return item
}

// replyItems returns the items of an assistant's message, and then the result of each of its calls.
func replyItems(message event.Message, ids endpoint.CallIDs) []any {
	var items, outputs []any
	recorded := endpoint.RecordedParts(message, "function_call", storedText)
	if recorded == nil {
		if message.Text != "" {
			items = append(items, inputMessage{Type: "message", Role: "assistant", Content: []inputPart{{Type: "output_text", Text: message.Text}}})
		}
		for range message.Results {
			recorded = append(recorded, endpoint.Part{Type: "function_call", Verbatim: `{"type":"function_call"}`})
		}
	}
	for _, part := range recorded {
		if part.Type != "function_call" {
			items = append(items, part.Verbatim)
			continue
		}
		// The call comes from the log, which has the arguments that it really ran with.
		result := message.Results[len(outputs)]
		id := ids.Claim(result.Call.ID, responsesCallID)
		item := endpoint.MembersOf(part.Verbatim)
		item.Set("call_id", id)
		item.Set("name", result.Call.Tool)
		item.Set("arguments", string(result.Call.Args))
		items = append(items, item)
		var output any = result.Output
		if len(result.Images) > 0 {
			output = userItem(event.Message{Text: result.Output, Images: result.Images}).Content
		}
		outputs = append(outputs, callOutput{Type: "function_call_output", CallID: id, Output: output})
	}
	return append(items, outputs...)
}

// storedText is [messageText] for an item of a reply's state.
func storedText(item endpoint.Part) string {
	if item.Type != "message" {
		return ""
	}
	return contentText(item.Get("content"))
}
