package openai

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host/runner/agent"
	"github.com/refold/refold/host/runner/agent/internal/endpoint"
)

// responsesEvent is one event of a Responses stream.
type responsesEvent struct {
	Type     string          `json:"type"`
	Delta    json.RawMessage `json:"delta"`
	Item     endpoint.Object `json:"item"`
	Response struct {
		Output     []endpoint.Object `json:"output"`
		Usage      *responsesUsage   `json:"usage"`
		Incomplete struct {
			Reason string `json:"reason"`
		} `json:"incomplete_details"`
	} `json:"response"`
}

type responsesUsage struct {
	Input        int64 `json:"input_tokens"`
	Output       int64 `json:"output_tokens"`
	InputDetails struct {
		CacheWrite int64 `json:"cache_write_tokens"`
		Cached     int64 `json:"cached_tokens"`
	} `json:"input_tokens_details"`
	OutputDetails struct {
		Reasoning int64 `json:"reasoning_tokens"`
	} `json:"output_tokens_details"`
}

// responsesReply is what one attempt has received. Its text goes straight to the stream.
type responsesReply struct {
	stream agent.Stream
	items  []endpoint.Object
	calls  []event.Call
	usage  *event.Usage

	openItems         int  // items that were announced and are not done
	streamedText      bool // deltas have carried the message
	streamedReasoning bool
	hasMessage        bool
}

// Add implements [endpoint.Reply].
func (r *responsesReply) Add(data []byte) (endpoint.Phase, error) {
	var e responsesEvent
	if err := endpoint.Decode(data, &e); err != nil {
		return endpoint.Partial, err
	}
	if !strings.HasPrefix(e.Type, "response.") || e.Type == "response.created" || e.Type == "response.in_progress" {
		return endpoint.Partial, nil // a keep-alive, or word that the request was taken
	}
	r.stream.Progress()
	if u := e.Response.Usage; u != nil {
		r.usage = &event.Usage{
			Input: u.Input, Cached: u.InputDetails.Cached, CacheWrite: u.InputDetails.CacheWrite,
			Output: u.Output, Reasoning: u.OutputDetails.Reasoning,
		}
	}
	var delta string
	_ = endpoint.Decode(e.Delta, &delta) // it is text in the events below

	switch e.Type {
	case "response.output_text.delta", "response.refusal.delta":
		r.streamedText = true
		r.stream.Text(delta)
	case "response.reasoning_summary_text.delta", "response.reasoning_text.delta":
		r.streamedReasoning = true
		r.stream.Reasoning(delta)
	case "response.reasoning_summary_part.added":
		if r.streamedReasoning {
			r.stream.Reasoning("\n\n")
		}
	case "response.output_item.added":
		r.openItems++
		r.beginItem(e.Item)
	case "response.output_item.done":
		r.openItems--
		return endpoint.Partial, r.addItem(e.Item)
	case "response.incomplete":
		return endpoint.Closed, endpoint.CheckStop(e.Response.Incomplete.Reason)
	case "response.completed":
		return endpoint.Closed, r.complete(e.Response.Output)
	}
	return endpoint.Partial, nil
}

// beginItem keeps the messages of one reply apart, such as a commentary and then the final answer.
func (r *responsesReply) beginItem(item endpoint.Object) {
	if item.Text("type") != "message" {
		return
	}
	if r.hasMessage {
		r.stream.EndMessage()
	}
	r.hasMessage = true
}

func (r *responsesReply) addItem(item endpoint.Object) error {
	r.items = append(r.items, item)
	if item.Text("type") != "function_call" {
		return nil
	}
	var args argumentText
	_ = args.UnmarshalJSON(item["arguments"]) // it takes anything
	r.calls = append(r.calls, event.Call{ID: item.Text("call_id"), Tool: item.Text("name"), Args: event.JSON(args)})
	delete(item, "arguments") // The log has them.
	return endpoint.CheckCallCount(len(r.calls))
}

// complete takes from the final output whatever the server did not stream.
func (r *responsesReply) complete(output []endpoint.Object) error {
	if len(r.items) == 0 || r.openItems > 0 {
		if len(output) < len(r.items)+r.openItems {
			return endpoint.Transient("the model's stream ended inside a part of its answer")
		}
		r.items = nil
		r.calls = nil
		for _, item := range output {
			if err := r.addItem(item); err != nil {
				return err
			}
		}
	}
	if !r.streamedText {
		r.hasMessage = false
		for _, item := range r.items {
			r.beginItem(item)
			r.stream.Text(messageText(item))
		}
	}
	return nil
}

// Usage implements [endpoint.Reply].
func (r *responsesReply) Usage() *event.Usage { return r.usage }

// Response implements [endpoint.Reply]. The provider state is the output items.
func (r *responsesReply) Response() (agent.Response, error) {
	response := agent.Response{Calls: r.calls}
	// The server refuses reasoning without the item that followed it.
	items := r.items
	for len(items) > 0 && items[len(items)-1].Text("type") == "reasoning" {
		items = items[:len(items)-1]
	}
	// It also refuses reasoning that is only an id, and the ids of the other items without their reasoning.
	if len(items) == 0 || slices.ContainsFunc(items, isReasoningByReference) {
		return response, nil
	}
	var err error
	response.State, err = endpoint.StateOfParts(items)
	return response, err
}

// isReasoningByReference reports whether item is reasoning that holds its content neither encrypted nor plain.
func isReasoningByReference(item endpoint.Object) bool {
	return item.Text("type") == "reasoning" && item.Text("encrypted_content") == "" && contentText(endpoint.Verbatim(item["content"])) == ""
}

// messageText returns what an item says to the user.
func messageText(item endpoint.Object) string {
	if item.Text("type") != "message" {
		return ""
	}
	return contentText(endpoint.Verbatim(item["content"]))
}

func contentText(content endpoint.Verbatim) string {
	var text strings.Builder
	for _, part := range endpoint.PartsIn(content) {
		text.WriteString(part.Text("text") + part.Text("refusal"))
	}
	return text.String()
}
