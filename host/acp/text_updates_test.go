package acp

import (
	"encoding/json"
	"testing"

	sdk "github.com/coder/acp-go-sdk"
	"github.com/google/go-cmp/cmp"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
)

func TestTextUpdatesEncodeAsTheSDKsTypesDo(t *testing.T) {
	const text = "<b>\"Due\"\n\u2028é"
	id := host.NewID()
	call := callID(id)
	result := sdk.WithUpdateContent([]sdk.ToolCallContent{sdk.ToolContent(sdk.TextBlock(text))})
	for name, test := range map[string]struct {
		ours any
		sdk  sdk.SessionUpdate
	}{
		"a message": {
			messageChunk{Update: "user_message_chunk", MessageID: id, Content: newTextBlock(text)},
			sdk.SessionUpdate{UserMessageChunk: &sdk.SessionUpdateUserMessageChunk{Content: sdk.TextBlock(text), MessageId: new(sdk.MessageId(id.String()))}},
		},
		"the start of a call": {
			startOf(&event.Item{ID: id, Type: event.ToolCall, Call: &event.Call{Tool: "refund", Args: `{"order": 7}`}}),
			sdk.SessionUpdate{ToolCall: &sdk.SessionUpdateToolCall{
				ToolCallId: call, Title: "refund", Kind: sdk.ToolKindOther, Status: sdk.ToolCallStatusPending, RawInput: json.RawMessage(`{"order": 7}`),
			}},
		},
		"the start of a compaction": {
			startOf(&event.Item{ID: id, Type: event.Compaction}),
			sdk.SessionUpdate{ToolCall: &sdk.SessionUpdateToolCall{
				ToolCallId: call, Title: "Summarise the conversation", Kind: sdk.ToolKindThink, Status: sdk.ToolCallStatusInProgress,
			}},
		},
		"an end with a result": {
			endOf(&event.Item{ID: id, Status: event.Completed, Text: text}),
			sdk.UpdateToolCall(call, sdk.WithUpdateStatus(sdk.ToolCallStatusCompleted), result),
		},
		"an end with none": {
			endOf(&event.Item{ID: id, Status: event.Cancelled}),
			sdk.UpdateToolCall(call, sdk.WithUpdateStatus(sdk.ToolCallStatusFailed)),
		},
	} {
		t.Run(name, func(t *testing.T) {
			if diff := cmp.Diff(asClientReads(t, test.sdk), asClientReads(t, test.ours)); diff != "" {
				t.Errorf("(-sdk +ours):\n%s", diff)
			}
		})
	}
}

func asClientReads(t *testing.T, update any) (members map[string]any) {
	t.Helper()
	if err := json.Unmarshal(lineOf(update), &members); err != nil {
		t.Fatal(err)
	}
	return members
}
