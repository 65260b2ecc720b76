package openai

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"

	jsonv2 "github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host/runner/agent"
	"github.com/refold/refold/host/runner/agent/internal/endpoint"
)

// chunk is one event of a chat stream.
type chunk struct {
	Choices []struct {
		Delta        chatDelta  `json:"delta"`
		FinishReason string     `json:"finish_reason"`
		Usage        *chatUsage `json:"usage"` // where Kimi puts it
	} `json:"choices"`
	Usage *chatUsage `json:"usage"`
}

type chatDelta struct {
	Content          chatContent       `json:"content"`
	Refusal          string            `json:"refusal"`
	Reasoning        string            `json:"reasoning"`
	ReasoningContent *string           `json:"reasoning_content"`
	ReasoningDetails []endpoint.Object `json:"reasoning_details"`
	ExtraContent     *json.RawMessage  `json:"extra_content"`
	ToolCalls        []callFragment    `json:"tool_calls"`
}

// chatContent is content, which Mistral sends as a list of parts and others as a string.
type chatContent struct{ text, thinking string }

func (c *chatContent) UnmarshalJSONFrom(decoder *jsontext.Decoder) error {
	if decoder.PeekKind() == '"' {
		return jsonv2.UnmarshalDecode(decoder, &c.text)
	}
	var parts []struct {
		Text     string      `json:"text"`
		Thinking chatContent `json:"thinking"`
	}
	err := jsonv2.UnmarshalDecode(decoder, &parts)
	var text, thinking strings.Builder
	for _, part := range parts {
		text.WriteString(part.Text)
		thinking.WriteString(part.Thinking.text)
	}
	c.text, c.thinking = text.String(), thinking.String()
	return err
}

type chatUsage struct {
	Prompt        int64 `json:"prompt_tokens"`
	Completion    int64 `json:"completion_tokens"`
	Total         int64 `json:"total_tokens"`
	CacheHits     int64 `json:"prompt_cache_hit_tokens"` // DeepSeek
	Cached        int64 `json:"cached_tokens"`           // Kimi
	PromptDetails struct {
		CacheWrite int64 `json:"cache_write_tokens"`
		Cached     int64 `json:"cached_tokens"`
	} `json:"prompt_tokens_details"`
	CompletionDetails struct {
		Reasoning int64 `json:"reasoning_tokens"`
	} `json:"completion_tokens_details"`
}

func (u *chatUsage) tokens() *event.Usage {
	// Gemini counts reasoning only in the total.
	unlisted := max(0, u.Total-u.Prompt-u.Completion)
	return &event.Usage{
		Input:      u.Prompt,
		Output:     u.Completion + unlisted,
		Cached:     cmp.Or(u.PromptDetails.Cached, u.CacheHits, u.Cached),
		CacheWrite: u.PromptDetails.CacheWrite,
		Reasoning:  cmp.Or(u.CompletionDetails.Reasoning, unlisted),
	}
}

// chatReply is what one attempt has received. Its text goes straight to the stream.
type chatReply struct {
	stream       agent.Stream
	chunk        chunk // the last, whose memory the next one takes
	calls        draftCalls
	usage        *event.Usage
	finishReason string
	hasText      bool

	reasoning, thinking strings.Builder  // from the member "reasoning", and from thinking parts
	reasoningContent    *strings.Builder // nil unless the server has sent that member
	details             reasoningDetails
	extraContent        json.RawMessage
}

// Add implements [endpoint.Reply].
func (r *chatReply) Add(data []byte) (endpoint.Phase, error) {
	if string(data) == endpoint.Done {
		return r.phaseAtDone(), nil
	}
	r.chunk = chunk{Choices: r.chunk.Choices[:0]}
	c := &r.chunk
	if err := endpoint.Decode(data, c); err != nil {
		return endpoint.Partial, err
	}
	for _, choice := range c.Choices {
		r.stream.Progress()
		if err := r.addDelta(choice.Delta); err != nil {
			return endpoint.Partial, err
		}
		// A closing "stop" does not undo an earlier "length".
		if r.finishReason == "" || endpoint.CheckStop(r.finishReason) == nil {
			r.finishReason = cmp.Or(choice.FinishReason, r.finishReason)
		}
		c.Usage = cmp.Or(c.Usage, choice.Usage)
	}
	if c.Usage != nil {
		r.usage = c.Usage.tokens()
	}
	if r.finishReason == "" {
		return endpoint.Partial, nil
	}
	return endpoint.Finished, nil
}

// phaseAtDone judges a stream that has said that it is over. Some servers never give a finish reason,
// and some gateways end a broken stream this way, so a reply without one counts only if it looks whole.
func (r *chatReply) phaseAtDone() endpoint.Phase {
	hasCutCall := slices.ContainsFunc(r.calls, func(call *draftCall) bool { return !json.Valid(call.args) })
	if r.finishReason == "" && (hasCutCall || !r.hasText && len(r.calls) == 0) {
		return endpoint.Partial
	}
	r.finishReason = cmp.Or(r.finishReason, "stop")
	return endpoint.Closed
}

func (r *chatReply) addDelta(delta chatDelta) error {
	// Servers send the same reasoning in up to three members. It is shown once.
	reasoning := delta.Reasoning
	r.reasoning.WriteString(delta.Reasoning)
	if delta.ReasoningContent != nil {
		if r.reasoningContent == nil {
			r.reasoningContent = &strings.Builder{}
		}
		r.reasoningContent.WriteString(*delta.ReasoningContent)
		reasoning = cmp.Or(*delta.ReasoningContent, reasoning)
	}
	var inDetails strings.Builder
	for _, fragment := range delta.ReasoningDetails {
		r.details.add(fragment)
		inDetails.WriteString(fragment.Text("text") + fragment.Text("summary"))
	}
	r.stream.Reasoning(cmp.Or(reasoning, inDetails.String()))

	r.thinking.WriteString(delta.Content.thinking)
	r.stream.Reasoning(delta.Content.thinking)
	r.hasText = r.hasText || delta.Content.text != ""
	r.stream.Text(delta.Content.text)
	r.stream.Text(delta.Refusal)

	if delta.ExtraContent != nil {
		r.extraContent = *delta.ExtraContent
	}
	for _, fragment := range delta.ToolCalls {
		r.calls.add(fragment)
		if err := endpoint.CheckCallCount(len(r.calls)); err != nil {
			return err
		}
	}
	return nil
}

// Usage implements [endpoint.Reply].
func (r *chatReply) Usage() *event.Usage { return r.usage }

// Response implements [endpoint.Reply].
func (r *chatReply) Response() (agent.Response, error) {
	var response agent.Response
	if err := endpoint.CheckStop(r.finishReason); err != nil {
		return response, err
	}
	state := chatState{CallExtras: map[int]json.RawMessage{}, Thinking: r.thinking.String()}
	state.ReasoningDetails = r.details.joined()
	state.ExtraContent = r.extraContent
	if r.reasoningContent != nil {
		state.ReasoningContent = new(r.reasoningContent.String())
	} else if state.ReasoningDetails == nil {
		state.Reasoning = r.reasoning.String() // Beside either of the others, it is only a copy.
	}
	for i, call := range r.calls {
		response.Calls = append(response.Calls, event.Call{ID: call.id, Tool: call.name, Args: event.JSON(call.args)})
		if call.extraContent != nil {
			state.CallExtras[i] = call.extraContent
		}
	}
	encoded, err := json.Marshal(state)
	if string(encoded) != "{}" {
		response.State = encoded
	}
	return response, err
}
