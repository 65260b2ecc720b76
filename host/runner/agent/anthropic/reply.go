package anthropic

import (
	"cmp"
	"errors"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host/runner/agent"
	"github.com/refold/refold/host/runner/agent/internal/endpoint"
)

// streamEvent is one event of a Messages stream.
type streamEvent struct {
	Type    string          `json:"type"`
	Index   int             `json:"index"`
	Block   endpoint.Object `json:"content_block"`
	Delta   delta           `json:"delta"`
	Usage   *usage          `json:"usage"`
	Message struct {
		Usage *usage `json:"usage"`
	} `json:"message"`
}

type delta struct {
	Text        string      `json:"text"`
	Thinking    string      `json:"thinking"`
	Signature   string      `json:"signature"`
	PartialJSON string      `json:"partial_json"`
	StopReason  string      `json:"stop_reason"`
	StopDetails stopDetails `json:"stop_details"`
}

// stopDetails says why the model refused. Either member may be null.
type stopDetails struct {
	Category    string `json:"category"`
	Explanation string `json:"explanation"`
}

// usage counts a request's tokens in three parts, which do not overlap.
type usage struct {
	Uncached      int64         `json:"input_tokens"`
	CacheWrite    int64         `json:"cache_creation_input_tokens"`
	CacheRead     int64         `json:"cache_read_input_tokens"`
	Output        int64         `json:"output_tokens"`
	OutputDetails outputDetails `json:"output_tokens_details"`
}

type outputDetails struct {
	Thinking int64 `json:"thinking_tokens"`
}

// Usage implements [endpoint.Reply].
func (r *reply) Usage() *event.Usage {
	u := r.usage
	if u == nil {
		return nil
	}
	return &event.Usage{
		Input: u.Uncached + u.CacheWrite + u.CacheRead, Cached: u.CacheRead, CacheWrite: u.CacheWrite,
		Output: u.Output, Reasoning: u.OutputDetails.Thinking,
	}
}

// updated returns u with the counts that a later event has restated.
func (u *usage) updated(later *usage) *usage {
	if u == nil || later == nil {
		return cmp.Or(later, u)
	}
	return &usage{
		Uncached:      cmp.Or(later.Uncached, u.Uncached),
		CacheWrite:    cmp.Or(later.CacheWrite, u.CacheWrite),
		CacheRead:     cmp.Or(later.CacheRead, u.CacheRead),
		Output:        cmp.Or(later.Output, u.Output),
		OutputDetails: cmp.Or(later.OutputDetails, u.OutputDetails),
	}
}

// draftBlock is a content block as it started, and the pieces that have come since.
type draftBlock struct {
	start                            endpoint.Object
	text, thinking, signature, input []byte
}

// reply is what one attempt has received. Its text goes straight to the stream.
type reply struct {
	stream      agent.Stream
	blocks      []*draftBlock
	byIndex     map[int]*draftBlock
	calls       int
	usage       *usage
	stopReason  string
	stopDetails stopDetails
}

var errStrayBlock = errors.New("an event belongs to no content block")

// Add implements [endpoint.Reply].
func (r *reply) Add(data []byte) (endpoint.Phase, error) {
	var e streamEvent
	if err := endpoint.Decode(data, &e); err != nil {
		return endpoint.Partial, err
	}
	var err error
	switch e.Type {
	case "message_start":
		r.usage = e.Message.Usage
		return endpoint.Partial, nil // No token has come yet.
	case "content_block_start":
		err = r.startBlock(e.Index, e.Block)
	case "content_block_delta":
		err = r.extendBlock(e.Index, e.Delta)
	case "message_delta":
		r.usage = r.usage.updated(e.Usage)
		r.stopReason = cmp.Or(e.Delta.StopReason, r.stopReason)
		r.stopDetails = cmp.Or(e.Delta.StopDetails, r.stopDetails)
	case "message_stop":
		return endpoint.Closed, r.checkStop()
	default:
		return endpoint.Partial, nil // such as a ping, which is no progress
	}
	r.stream.Progress()
	return endpoint.Partial, err
}

func (r *reply) checkStop() error {
	if r.stopReason != "refusal" {
		return endpoint.CheckStop(r.stopReason)
	}
	message := "the model refused to answer"
	if category := r.stopDetails.Category; category != "" {
		message += " (" + category + ")"
	}
	if explanation := r.stopDetails.Explanation; explanation != "" {
		message += ": " + explanation
	}
	return &agent.ModelError{Class: agent.Filtered, Message: message}
}

func (r *reply) startBlock(index int, start endpoint.Object) error {
	if start == nil {
		return errStrayBlock
	}
	b := &draftBlock{start: start}
	r.blocks = append(r.blocks, b)
	r.byIndex[index] = b
	if start.Text("type") == "tool_use" {
		r.calls++
	}
	if err := endpoint.CheckCallCount(r.calls); err != nil {
		return err
	}
	return r.extendBlock(index, delta{Text: start.Text("text"), Thinking: start.Text("thinking"), Signature: start.Text("signature")})
}

func (r *reply) extendBlock(index int, d delta) error {
	b := r.byIndex[index]
	if b == nil {
		return errStrayBlock
	}
	b.text = append(b.text, d.Text...)
	b.thinking = append(b.thinking, d.Thinking...)
	b.signature = append(b.signature, d.Signature...)
	b.input = append(b.input, d.PartialJSON...)
	r.stream.Reasoning(d.Thinking)
	r.stream.Text(d.Text)
	return nil
}

// Response implements [endpoint.Reply]. The provider state is the content, unless
// that is only a text and then calls, which the log can give back by itself.
func (r *reply) Response() (agent.Response, error) {
	var response agent.Response
	var content []endpoint.Object
	needsState := false
	for i, draft := range r.blocks {
		b := draft.start
		switch b.Text("type") {
		case "text":
			b.SetText("text", string(draft.text))
			needsState = needsState || i > 0
		case "tool_use":
			args := cmp.Or(string(draft.input), string(b["input"]))
			response.Calls = append(response.Calls, event.Call{ID: b.Text("id"), Tool: b.Text("name"), Args: event.JSON(args)})
			delete(b, "input") // The log has it.
		case "thinking":
			b.SetText("thinking", string(draft.thinking))
			b.SetText("signature", string(draft.signature))
			needsState = true
		default:
			needsState = true
		}
		content = append(content, b)
	}
	if !needsState {
		return response, nil
	}
	var err error
	response.State, err = endpoint.StateOfParts(content)
	return response, err
}
