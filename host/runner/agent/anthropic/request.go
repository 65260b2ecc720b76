package anthropic

import (
	"encoding/json"
	"strings"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host/runner/agent"
	"github.com/refold/refold/host/runner/agent/internal/endpoint"
	"github.com/refold/refold/host/runner/agent/internal/lazyregexp"
)

// userMessage holds what the user said, or the results of calls.
type userMessage struct {
	Role    string  `json:"role"`
	Content []block `json:"content"`
}

// block is a content block that the model did not write.
type block struct {
	Type         string          `json:"type"`
	Text         string          `json:"text,omitzero"`
	Source       *imageSource    `json:"source,omitzero"`
	ToolUseID    string          `json:"tool_use_id,omitzero"`
	Content      any             `json:"content,omitzero"` // a result: a string, or blocks if it has images
	IsError      bool            `json:"is_error,omitzero"`
	CacheControl json.RawMessage `json:"cache_control,omitzero"`
}

type imageSource struct {
	Type      string `json:"type"`
	MediaType string `json:"media_type"`
	Data      []byte `json:"data"`
}

var (
	cacheMark   = json.RawMessage(`{"type":"ephemeral"}`)
	validCallID = lazyregexp.New(`^[\w-]{1,64}$`)
)

// blankText stands for a message of white space alone, which the API refuses.
const blankText = "(empty)"

func isBlank(text string) bool { return strings.TrimSpace(text) == "" }

func body(request *agent.Request, limits endpoint.Limits, quirks endpoint.Quirks) endpoint.Body {
	var conversation []any
	var lastBlocks []*block // of each user message
	addUser := func(content []block) {
		conversation = append(conversation, userMessage{"user", content})
		lastBlocks = append(lastBlocks, &content[len(content)-1])
	}
	ids := endpoint.CallIDs{}
	for _, message := range endpoint.History(request) {
		if message.Role != event.Assistant {
			addUser(userBlocks(message))
			continue
		}
		content, results := replyBlocks(message, ids)
		conversation = append(conversation, endpoint.Members{{Name: "role", Value: endpoint.Verbatim(`"assistant"`)}, {Name: "content", Value: content}})
		if len(results) > 0 {
			addUser(results)
		}
	}
	// The last mark stores this request. The one before it finds the previous
	// request, which the server would miss after a reply with many calls.
	for _, last := range lastBlocks[max(0, len(lastBlocks)-2):] {
		last.CacheControl = cacheMark
	}
	return endpoint.Body{Settings: newSettings(request, limits, quirks), Member: "messages", Messages: conversation}
}

func userBlocks(message event.Message) []block {
	var blocks []block
	for _, image := range message.Images {
		blocks = append(blocks, block{Type: "image", Source: &imageSource{"base64", image.MediaType, image.Data}})
	}
	if !isBlank(message.Text) {
		blocks = append(blocks, block{Type: "text", Text: message.Text})
	}
	if len(blocks) == 0 {
		return []block{{Type: "text", Text: blankText}}
	}
	return blocks
}

// replyBlocks returns the content of an assistant's message, and the result of each of its calls.
// The blocks stay as the model wrote them, since a signature covers them.
func replyBlocks(message event.Message, ids endpoint.CallIDs) (content endpoint.List, results []block) {
	recorded := endpoint.RecordedParts(message, "tool_use", func(b endpoint.Part) string { return b.Text("text") })
	if recorded == nil {
		if !isBlank(message.Text) {
			content = append(content, block{Type: "text", Text: message.Text})
		}
		for range message.Results {
			recorded = append(recorded, endpoint.Part{Type: "tool_use", Verbatim: `{"type":"tool_use"}`})
		}
	}
	for _, b := range recorded {
		switch {
		case b.Type == "text" && isBlank(b.Text("text")):
		case b.Type == "tool_use":
			// The call comes from the log, which has the arguments that it really ran with.
			result := message.Results[len(results)]
			id := ids.Claim(result.Call.ID, validCallID)
			call := endpoint.MembersOf(b.Verbatim)
			call.Set("id", id)
			call.Set("name", result.Call.Tool)
			call.Set("input", endpoint.Verbatim(result.Call.Args))
			content, results = append(content, call), append(results, resultBlock(id, result))
		default:
			content = append(content, b.Verbatim)
		}
	}
	if len(content) == 0 {
		content = append(content, block{Type: "text", Text: blankText})
	}
	return content, results
}

func resultBlock(id string, result event.Result) block {
	var output any = result.Output
	if len(result.Images) > 0 {
		output = userBlocks(event.Message{Text: result.Output, Images: result.Images})
	}
	return block{Type: "tool_result", ToolUseID: id, Content: output, IsError: result.Status != event.Completed}
}
