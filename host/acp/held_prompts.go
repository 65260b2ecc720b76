package acp

import (
	"encoding/json"
	"errors"
	"strconv"
	"sync"

	sdk "github.com/coder/acp-go-sdk"
	fastjson "github.com/go-json-experiment/json/v1"

	"github.com/refold/refold/host"
)

// heldPrompts takes the blocks of each prompt past the SDK, which would scan their text a dozen times.
// The SDK gets the request with a ticket in their place. The zero value is ready to use.
type heldPrompts struct {
	blocks sync.Map // of []promptBlock, by ticket
}

// ticketKey is the member of _meta that has the ticket.
const ticketKey = "refold/ticket"

// hold keeps the blocks of a session/prompt, and returns the frame to give the SDK instead.
func (h *heldPrompts) hold(request envelope, frame []byte) ([]byte, *sdk.RequestError) {
	var decoded struct {
		Params struct {
			Session sdk.SessionId   `json:"sessionId"`
			Prompt  []promptBlock   `json:"prompt"`
			Meta    json.RawMessage `json:"_meta"`
		} `json:"params"`
	}
	err := fastjson.Unmarshal(frame, &decoded)
	if wrong, ok := errors.AsType[*fastjson.UnmarshalTypeError](err); ok {
		return nil, newError(codeInvalidParams, "%.100s cannot be a JSON %.40s", wrong.Field, wrong.Value)
	}
	if err != nil || decoded.Params.Prompt == nil {
		return nil, newError(codeInvalidParams, "params.prompt must be a list of content blocks")
	}
	ticket := strconv.Quote(host.NewID().String())
	h.blocks.Store(ticket, decoded.Params.Prompt)
	params := sdk.PromptRequest{SessionId: decoded.Params.Session, Prompt: []sdk.ContentBlock{}}
	if json.Unmarshal(decoded.Params.Meta, &params.Meta) != nil || params.Meta == nil {
		params.Meta = sdk.Meta{} // The protocol has a _meta that is no object passed over.
	}
	params.Meta[ticketKey] = json.RawMessage(ticket)
	return lineOf(struct {
		envelope
		Params sdk.PromptRequest `json:"params"`
	}{request, params}), nil
}

// take returns the blocks that a request has the ticket for.
func (h *heldPrompts) take(request sdk.PromptRequest) []promptBlock {
	held, _ := h.blocks.LoadAndDelete(string(request.Meta[ticketKey]))
	blocks, _ := held.([]promptBlock)
	return blocks
}
