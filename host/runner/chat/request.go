package chat

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"strings"

	openai "github.com/sashabaranov/go-openai"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
)

// maxCallIDBytes is the longest tool call id that OpenAI takes.
const maxCallIDBytes = 40

func newRequest(model string, step *host.Step, history []event.Message, tools []openai.Tool) *request {
	r := &request{messages: messages(systemPrompt(step), history), sampling: step.Settings.Generation}
	r.Model, r.Tools, r.ReasoningEffort, r.StreamOptions = model, tools, string(step.Effort), &openai.StreamOptions{IncludeUsage: true}
	//nolint:staticcheck // max_tokens is deprecated, but every server knows it. Only OpenAI's reasoning models refuse it.
	if g := step.Settings.Generation; g != nil {
		r.MaxTokens = g.MaxTokens
		if errors.Is(openai.NewReasoningValidator().Validate(r.ChatCompletionRequest), openai.ErrReasoningModelMaxTokensDeprecated) {
			r.MaxTokens, r.MaxCompletionTokens = 0, g.MaxTokens
		}
	}
	return r
}

func messages(system string, history []event.Message) iter.Seq[openai.ChatCompletionMessage] {
	return func(yield func(openai.ChatCompletionMessage) bool) {
		ids, more := callIDs{}, yield(openai.ChatCompletionMessage{Role: openai.ChatMessageRoleSystem, Content: system})
		for i := 0; more && i < len(history); i++ {
			if history[i].Role != event.Assistant {
				more = yield(userMessage(history[i]))
				continue
			}
			for _, message := range assistantMessages(history[i], ids) {
				more = more && yield(message)
			}
		}
	}
}

// userMessage also speaks for the engine, because many chat templates allow a system message only at the start.
func userMessage(m event.Message) openai.ChatCompletionMessage {
	message := openai.ChatCompletionMessage{Role: openai.ChatMessageRoleUser}
	if len(m.Images) == 0 {
		message.Content = content(m.Text)
		return message
	}
	if m.Text != "" {
		message.MultiContent = []openai.ChatMessagePart{{Type: openai.ChatMessagePartTypeText, Text: m.Text}}
	}
	for _, image := range m.Images {
		url := "data:" + image.MediaType + ";base64," + base64.StdEncoding.EncodeToString(image.Data)
		message.MultiContent = append(message.MultiContent,
			openai.ChatMessagePart{Type: openai.ChatMessagePartTypeImageURL, ImageURL: &openai.ChatMessageImageURL{URL: url}})
	}
	return message
}

// assistantMessages returns a reply and then the result of each of its calls.
// The log has each call as the model wrote it, which the API might not take back.
func assistantMessages(m event.Message, ids callIDs) []openai.ChatCompletionMessage {
	reply := openai.ChatCompletionMessage{Role: openai.ChatMessageRoleAssistant, Content: m.Text}
	var results []openai.ChatCompletionMessage
	for _, result := range m.Results {
		id, args := ids.claim(result.Call.ID), result.Call.Args
		if !isObject(args) {
			args = "{}"
		}
		reply.ToolCalls = append(reply.ToolCalls, openai.ToolCall{
			ID: id, Type: openai.ToolTypeFunction,
			Function: openai.FunctionCall{Name: slug(result.Call.Tool, maxToolNameBytes), Arguments: string(args)},
		})
		results = append(results, openai.ChatCompletionMessage{Role: openai.ChatMessageRoleTool, ToolCallID: id, Content: resultText(result)})
	}
	return append([]openai.ChatCompletionMessage{reply}, results...)
}

// resultText says in words that a call did not succeed, since the API has no field for it.
func resultText(r event.Result) string {
	if r.Status == event.Completed {
		return content(r.Output)
	}
	return strings.TrimSpace(fmt.Sprintf("[%s] %s", r.Status, r.Output))
}

// content is never empty: the library would leave the field out, and servers require it.
func content(text string) string { return cmp.Or(text, "(empty)") }

func isObject(text event.JSON) bool {
	return strings.HasPrefix(strings.TrimSpace(string(text)), "{") && json.Valid([]byte(text))
}

// callIDs are the ids used in one request. Many servers number each reply's calls from the start.
type callIDs map[string]bool

// claim returns id if it is usable and unused, or else one that is.
func (used callIDs) claim(id string) string {
	for n := len(used); id == "" || len(id) > maxCallIDBytes || used[id]; n++ {
		id = fmt.Sprintf("call%05d", n)
	}
	used[id] = true
	return id
}
