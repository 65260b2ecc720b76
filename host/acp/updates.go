package acp

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"

	sdk "github.com/coder/acp-go-sdk"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
	"github.com/refold/refold/host/internal/adapter"
)

const (
	// maxShownBytes bounds the text in one update: a piece of a message, or a call's arguments or result.
	maxShownBytes = 1 << 20
	// maxShownImageBytes bounds the images of one result together.
	maxShownImageBytes = 4 << 20
)

// replay sends the part of the transcript that is still kept, less the turns that others have replaced.
func (s *session) replay(ctx context.Context, view *host.View) error {
	earliest, err := view.Earliest(ctx)
	if err != nil {
		return err
	}
	s.replaying = true
	defer func() { s.replaying = false }()
	for entry, err := range view.Transcript(ctx, earliest, new(event.CallResolved).Kind()) {
		if err != nil {
			return err
		}
		if resolved, ok := entry.Fact.(*event.CallResolved); ok {
			s.sendResolution(resolved)
		}
		if view.Replaced().Contains(entry.Seq) {
			continue
		}
		switch entry.Type {
		case event.UserMessage:
			s.sendUserMessage(&entry.Item)
		case event.AgentMessage, event.Reasoning:
			s.sendText(entry.ID, entry.Type, entry.Text)
		case event.ToolCall, event.Compaction:
			s.sendCall(&entry.Item)
		}
	}
	return nil
}

// translate tells the client of one event, if the protocol has a form for it.
func (s *session) translate(e host.ViewEvent) {
	if e.Delta != nil {
		s.sendText(e.Delta.Item, e.Delta.Type, e.Delta.Text)
		return
	}
	switch fact := e.Fact.(type) {
	case *event.ItemStarted:
		s.translateItem((*event.Item)(fact))
	case *event.ItemEnded:
		s.translateItem((*event.Item)(fact))
		if fact.Type == event.Compaction {
			s.endCompaction((*event.Item)(fact))
		}
	case *event.ItemUpdated:
		s.sendProgress(fact.ID, shortened(fact.Text))
	case *event.WaitBegan:
		s.sendWait(fact, e.Time)
	case *event.CallResolved:
		s.sendResolution(fact)
	case *event.TurnsReplaced:
		s.sendText(host.NewID(), event.Reasoning, adapter.ReplacementInWords)
	case *event.ApprovalRequested:
		s.askUser(func(ctx context.Context) { s.requestPermission(ctx, fact) })
	case *event.PromptRequested:
		s.askUser(func(ctx context.Context) { s.elicit(ctx, fact) })
	case *event.ApprovalResolved:
		s.withdrawRequest()
		if fact.Decision != event.Abort {
			kind := cmp.Or(s.shownCalls[fact.Item], sdk.ToolKindOther) // its permission request has hidden it
			s.send(sdk.UpdateToolCall(callID(fact.Item), sdk.WithUpdateStatus(sdk.ToolCallStatusInProgress), sdk.WithUpdateKind(kind)))
		}
	case *event.PromptSettled:
		s.withdrawRequest()
	case *event.ContextMeasured:
		s.sendContextUsage(fact.Context)
	case *event.RetryScheduled:
		s.sendNotice(fmt.Sprintf("Attempt %d of %d failed, and the model is called again", fact.Attempt, fact.MaxAttempts), fact.Reason)
	case *event.TurnEnded:
		s.withdrawRequest()
		if fact.Error != nil && !s.isPrompted(fact.Turn) {
			s.sendNotice("An earlier turn failed", fact.Error.Message)
		}
		s.endTurn(fact)
	case *event.TurnUnqueued:
		s.endTurn(&event.TurnEnded{Turn: fact.Turn, Terminal: event.Cancelled})
	}
}

// translateItem leaves out the model's messages, which arrive as deltas, and the prompts that the client sent itself.
func (s *session) translateItem(item *event.Item) {
	switch {
	case item.Type == event.ToolCall, item.Type == event.Compaction:
		s.sendCall(item)
	case item.Type == event.UserMessage && !s.isPrompted(item.Command):
		s.sendUserMessage(item)
	}
}

// send sends one update. It needs no error, because a client that cannot be written to ends the whole server.
func (s *session) send(update sdk.SessionUpdate) {
	_ = s.server.client.SessionUpdate(s.server.lifetime, sdk.SessionNotification{SessionId: s.name, Update: update})
}

var chunkKinds = map[event.ItemType]string{event.AgentMessage: "agent_message_chunk", event.Reasoning: "agent_thought_chunk"}

// sendText splits a long text, such as a replayed message, so that no frame is too large for a client.
func (s *session) sendText(item host.ID, itemType event.ItemType, text string) {
	kind, isShown := chunkKinds[itemType]
	if !isShown {
		return
	}
	for text != "" {
		piece := event.Cut(text, maxShownBytes)
		text = text[len(piece):]
		s.sendTextChunk(kind, item, piece)
	}
}

func (s *session) sendTextChunk(kind string, item host.ID, text string) {
	sendTextUpdate(s, messageChunk{Update: kind, MessageID: item, Content: newTextBlock(text)})
}

func (s *session) sendUserMessage(item *event.Item) {
	if item.Retracted {
		return
	}
	if text := cmp.Or(item.Display, item.Text); text != "" {
		s.sendTextChunk("user_message_chunk", item.ID, text)
	}
	for _, image := range item.Images {
		block := sdk.ImageBlock(base64.StdEncoding.EncodeToString(image.Data), image.MediaType)
		s.send(sdk.SessionUpdate{UserMessageChunk: &sdk.SessionUpdateUserMessageChunk{Content: block, MessageId: new(sdk.MessageId(item.ID.String()))}})
	}
}

// sendCall shows a call or a compaction: its start, unless the client has had that, and its end, if it has one.
func (s *session) sendCall(item *event.Item) {
	if _, isShown := s.shownCalls[item.ID]; !isShown {
		start := startOf(item)
		sendTextUpdate(s, start)
		s.shownCalls[item.ID] = start.Kind
	}
	if item.Status == event.InProgress {
		return
	}
	delete(s.shownCalls, item.ID)
	sendTextUpdate(s, endOf(item))
}

func endOf(item *event.Item) callUpdate {
	status := sdk.ToolCallStatusFailed
	if item.Status == event.Completed {
		status = sdk.ToolCallStatusCompleted
	}
	end := newCallUpdate(item.ID, status, shortened(cmp.Or(item.Text, item.Failure)))
	room := maxShownImageBytes
	for _, image := range item.Images {
		var block any = imageBlock{Type: "image", MediaType: image.MediaType, Data: image.Data}
		if len(image.Data) > room {
			block = newTextBlock(fmt.Sprintf("[An image of %d bytes is in the session's log]", len(image.Data)))
		} else {
			room -= len(image.Data)
		}
		end.Content = append(end.Content, callContent{Type: "content", Content: block})
	}
	return end
}

func newCallUpdate(call host.ID, status sdk.ToolCallStatus, text string) callUpdate {
	update := callUpdate{Update: "tool_call_update", Call: callID(call), Status: status}
	if text != "" {
		update.Content = []callContent{{Type: "content", Content: newTextBlock(text)}}
	}
	return update
}

func startOf(item *event.Item) callStart {
	start := callStart{Update: "tool_call", Call: callID(item.ID)}
	if item.Type == event.Compaction {
		start.Title = "Summarise the conversation"
		start.Kind = sdk.ToolKindThink
		start.Status = sdk.ToolCallStatusInProgress
		return start
	}
	start.Title = item.Call.Tool
	start.Kind = sdk.ToolKindOther
	if item.Call.Effect == event.ReadOnly {
		start.Kind = sdk.ToolKindRead
	}
	start.Status = sdk.ToolCallStatusPending
	if len(item.Call.Args) <= maxShownBytes {
		start.RawInput = rawInputOf(item.Call)
	}
	return start
}

// rawInputOf returns a call's arguments, as a JSON string if the model wrote them malformed.
func rawInputOf(call *event.Call) json.RawMessage {
	if json.Valid([]byte(call.Args)) {
		return json.RawMessage(call.Args)
	}
	quoted, _ := json.Marshal(string(call.Args)) // a string always encodes
	return quoted
}

func shortened(text string) string {
	shown := event.Cut(text, maxShownBytes)
	if len(shown) == len(text) {
		return text
	}
	return fmt.Sprintf("%s\n[%d more bytes are in the session's log]", shown, len(text)-len(shown))
}

// callID uses the item's id, since a model may give two calls the same one.
func callID(item host.ID) sdk.ToolCallId { return sdk.ToolCallId(item.String()) }

func (s *session) sendContextUsage(usage event.ContextUsage) {
	if usage.Window > 0 {
		s.send(sdk.SessionUpdate{UsageUpdate: &sdk.SessionUsageUpdate{Used: usage.Used, Size: usage.Window}})
	}
}
