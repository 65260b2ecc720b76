package acp

import (
	"encoding/json"

	sdk "github.com/coder/acp-go-sdk"

	"github.com/refold/refold/host"
)

// textUpdate is an update that can carry a long text. Nearly all frames are of these kinds. They have
// types of their own, because the SDK's types would encode and decode that text many times over.
type textUpdate interface {
	messageChunk | callStart | callUpdate
}

// messageChunk is a piece of a message or of a thought.
type messageChunk struct {
	Update    string    `json:"sessionUpdate"`
	MessageID host.ID   `json:"messageId"`
	Content   textBlock `json:"content"`
}

type callStart struct {
	Update   string             `json:"sessionUpdate"`
	Call     sdk.ToolCallId     `json:"toolCallId"`
	Title    string             `json:"title"`
	Kind     sdk.ToolKind       `json:"kind"`
	Status   sdk.ToolCallStatus `json:"status"`
	RawInput json.RawMessage    `json:"rawInput,omitzero"`
}

type callUpdate struct {
	Update  string             `json:"sessionUpdate"`
	Call    sdk.ToolCallId     `json:"toolCallId"`
	Title   string             `json:"title,omitzero"`
	Status  sdk.ToolCallStatus `json:"status"`
	Content []callContent      `json:"content,omitzero"`
}

type callContent struct {
	Type    string `json:"type"`
	Content any    `json:"content"` // a textBlock or an imageBlock
}

type imageBlock struct {
	Type      string `json:"type"`
	MediaType string `json:"mimeType"`
	Data      []byte `json:"data"`
}

type textBlock struct {
	Type string `json:"type"`
	Text string `json:"text"`
}

func newTextBlock(text string) textBlock { return textBlock{Type: "text", Text: text} }

type updateFrame[U textUpdate] struct {
	JSONRPC string `json:"jsonrpc"`
	Method  string `json:"method"`
	Params  struct {
		SessionID sdk.SessionId `json:"sessionId"`
		Update    U             `json:"update"`
	} `json:"params"`
}

// sendTextUpdate is [session.send] for a [textUpdate].
func sendTextUpdate[U textUpdate](s *session, update U) {
	frame := updateFrame[U]{JSONRPC: "2.0", Method: sdk.ClientMethodSessionUpdate}
	frame.Params.SessionID = s.name
	frame.Params.Update = update
	if s.replaying {
		s.server.transport.bufferJSON(&frame)
	} else {
		s.server.transport.sendJSON(&frame)
	}
}
