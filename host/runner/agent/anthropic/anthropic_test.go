package anthropic_test

import (
	"encoding/json"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host/runner/agent"
	"github.com/refold/refold/host/runner/agent/anthropic"
	mock "github.com/refold/refold/host/runner/agent/internal/endpointtest"
)

func TestTheWholeContentGoesBack(t *testing.T) {
	server, model := start(t, newerModel)
	request := mock.Hello()
	request.Messages[0].Images = []event.Image{{MediaType: "image/gif", Data: []byte("GIF")}}
	calls := mock.Succeeds(t, model, request)
	mock.Equal(t, calls.Thought, "I should look")
	mock.Equal(t, calls.Calls, []event.Call{{ID: "toolu_1", Tool: "look", Args: `{"at":"it"}`}, {ID: "toolu_2", Tool: "look", Args: `{}`}})
	mock.Equal(t, calls.Usage, &event.Usage{Input: 11, Output: 7, Cached: 5, CacheWrite: 4, Reasoning: 3})
	mock.Contains(t, server.Last().Body, `{"type":"image","source":{"type":"base64","media_type":"image/gif","data":"R0lG"}}`)

	mock.Record(request, calls)
	request.Messages[1].Results[0].Call.Args = `{"at":"what a person put here"}`
	request.Messages[1].Results[1].Status = event.Failed
	done := mock.Succeeds(t, modelAt(server), request) // a new model, as in another process
	mock.Equal(t, done.Said, "done")
	mock.Equal(t, done.State, nil)

	var sent messagesRequest
	mock.Equal(t, json.Unmarshal([]byte(server.Last().Body), &sent), nil)
	var types []string
	for _, block := range sent.Messages[1].Content {
		types = append(types, block.Type)
	}
	mock.Equal(t, types, []string{"thinking", "thinking", "redacted_thinking", "tool_use", "tool_use"})
	mock.Contains(t, server.Last().Body, `"data":"aGlkZGVu"`, "what a person put here",
		`"text":"Be brief.","cache_control"`, `"text":"hello","cache_control"`, `"tool_use_id":"toolu_2","content":"seen","is_error":true,"cache_control"`)
}

func TestStateFromBeforeAChangeOfToolsIsRefusedAsSuch(t *testing.T) {
	_, model := start(t, newerModel)
	request := mock.Hello()
	request.Effort = "high"
	mock.Record(request, mock.Succeeds(t, model, request))
	request.Tools[0].Name = "peek"
	mock.Fails(t, model, request, agent.StateRefused, "bound to a different conversation")
	request.Messages[1].State = nil
	mock.Succeeds(t, model, request)
}

func TestAnotherModelsCalls(t *testing.T) {
	for _, fault := range []func(messagesRequest) string{newerModel, olderModel} {
		_, model := start(t, fault)
		request := mock.AfterForeignCalls()
		request.Effort = "high"
		request.Tools[0].Schema = json.RawMessage(`{"oneOf":[{"properties":{"at":{}}}]}`)
		mock.Succeeds(t, model, request)
		request.Tools = nil
		mock.Succeeds(t, model, request)
	}
}

func TestEffort(t *testing.T) {
	const adaptive = `"thinking":{"type":"adaptive","display":"summarized"},"output_config":{"effort":`
	for _, c := range []struct {
		model  func(messagesRequest) string
		effort event.Effort
		want   string
	}{
		{newerModel, "", `}],"temperature":0,"messages"`},
		{newerModel, "none", `"thinking":{"type":"disabled"},"temperature":0`},
		{newerModel, "minimal", adaptive + `"low"}`},
		{newerModel, "xhigh", adaptive + `"high"}`},
		{newerModel, "ultra", adaptive + `"max"}`},
		{olderModel, "minimal", `"thinking":{"type":"enabled","budget_tokens":1024}`},
		{olderModel, "max", `"thinking":{"type":"enabled","budget_tokens":2048}`},
	} {
		server, model := start(t, c.model)
		request := mock.Hello()
		request.Effort, request.Generation.Temperature = c.effort, new(0.0)
		mock.Record(request, mock.Succeeds(t, model, request))
		mock.Succeeds(t, model, request)
		mock.Contains(t, server.Last().Body, c.want)
	}
}

func TestListedLimits(t *testing.T) {
	server, _ := start(t, olderModel)
	server.Route("/v1/models", `{"data":[{"id":"large"}],"has_more":true,"last_id":"large"}`)
	server.Route("/v1/models?after_id=large", `{"data":[{"id":"small-20251001","max_input_tokens":200000,"max_tokens":8192}],"has_more":false}`)
	model := anthropic.Messages(anthropic.Config{URL: strings.TrimSuffix(server.URL, "/v1"), Key: mock.Key})

	names, err := model.(agent.ModelLister).ListModels(t.Context())
	mock.Equal(t, err, nil)
	mock.Equal(t, names, []string{"large", "small-20251001"})
	mock.Equal(t, model.(agent.WindowReporter).ContextWindow(t.Context(), "small"), 200_000)
	mock.Succeeds(t, model, mock.Hello())
	mock.Contains(t, server.Calls()[0].Body, `"max_tokens":8192`)
}

func TestFailures(t *testing.T) {
	call := message("tool_use", callBlock)
	unstopped := call[: len(call)-1 : len(call)-1]
	for name, c := range map[string]struct {
		answer http.HandlerFunc
		class  agent.ErrorClass
		window int64
	}{
		"too long":          {mock.Refuses("prompt is too long: 208000 tokens > 200000 maximum"), agent.Overflow, 200_000},
		"no room to reply":  {mock.Refuses("input length and `max_tokens` exceed context limit: 190000 + 32000 > 200000"), agent.Overflow, 168_000},
		"window ran out":    {mock.Streams(message("model_context_window_exceeded", textBlock)...), agent.Overflow, 0},
		"cut inside a call": {mock.Streams(message("max_tokens", callBlock[:2])...), agent.OutputCut, 0},
		"refusal":           {mock.Streams(message("refusal", textBlock)...), agent.Filtered, 0},
		"no message_stop":   {mock.Streams(unstopped...), agent.Transient, 0},
		"no stop reason":    {mock.Streams(message("", callBlock)...), agent.Transient, 0},
		"stray delta":       {mock.Streams(slices.Delete(slices.Clone(call), 1, 2)...), agent.Transient, 0},
		"overloaded":        {mock.Answers(529, `{"type":"error","error":{"type":"overloaded_error","message":"Overloaded"}}`), agent.Transient, 0},
		"overloaded late":   {mock.Streams(append(unstopped, `{"type":"error","error":{"type":"overloaded_error"}}`)...), agent.Transient, 0},
		"too many calls":    {mock.Streams(message("tool_use", slices.Repeat([][]string{callBlock}, 257)...)...), agent.Permanent, 0},
	} {
		t.Run(name, func(t *testing.T) {
			server := mock.NewServer(t, "messages", mock.Script(c.answer))
			mock.Equal(t, mock.Fails(t, modelAt(server), mock.Hello(), c.class, "").Window, c.window)
			mock.Equal(t, len(server.Calls()), 1)
		})
	}
}

func TestAPingIsNoProgress(t *testing.T) {
	server := mock.NewServer(t, "messages", mock.Script(mock.Streams(`{"type":"ping"}`)))
	reply := mock.Try(t, modelAt(server), mock.Hello())
	mock.Equal(t, []bool{reply.ProgressReported > 0, reply.KeptAlive > 0}, []bool{false, true})
}

func TestThinkingIsShownWithoutAnEffort(t *testing.T) {
	server := mock.NewServer(t, "messages", func(r mock.Request) http.HandlerFunc {
		thinking := []string{`{"type":"thinking","thinking":""}`, `{"signature":"c2lnbmVk"}`}
		if strings.Contains(r.Body, `"display":"summarized"`) {
			thinking = append(thinking, `{"thinking":"a sum"}`)
		}
		return mock.Streams(message("end_turn", thinking, textBlock)...)
	})
	mock.Equal(t, mock.Succeeds(t, modelAt(server), mock.Hello()).Thought, "a sum")

	older, model := start(t, olderModel)
	mock.Succeeds(t, model, mock.Hello())
	mock.Lacks(t, older.Last().Body, `"thinking"`)
}

func TestARefusalGivesItsDetails(t *testing.T) {
	for details, want := range map[string]string{
		`{"type":"refusal","category":"cyber","explanation":"It could do harm."}`: "the model refused to answer (cyber): It could do harm.",
		`{"type":"refusal","category":null,"explanation":null}`:                   "the model refused to answer",
	} {
		server := mock.NewServer(t, "messages", mock.Script(mock.Streams(message(`refusal","stop_details":`+details+`,"stop_sequence":"`)...)))
		mock.Equal(t, mock.Fails(t, modelAt(server), mock.Hello(), agent.Filtered, "").Message, want)
	}
}

func TestAPropertyWhoseNameIsRefusedGoesUnderAnAlias(t *testing.T) {
	// The model fills in whichever two properties it is offered.
	server := mock.NewServer(t, "messages", func(r mock.Request) http.HandlerFunc {
		var request messagesRequest
		var filters struct {
			Filters struct{ Items struct{ Required []string } }
		}
		mock.Equal(t, json.Unmarshal([]byte(r.Body), &request), nil)
		if fault := request.fault(); fault != "" {
			return mock.Refuses(fault)
		}
		mock.Equal(t, json.Unmarshal(request.Tools[0].Schema["properties"], &filters), nil)
		names := filters.Filters.Items.Required
		args := `{"filters":[{"` + names[0] + `":9007199254740993,"` + names[1] + `":"b"}]}`
		return mock.Streams(message("tool_use", []string{callBlock[0], `{"partial_json":` + mock.JSON(args) + `}`})...)
	})
	request := mock.Hello()
	request.Tools[0].Schema = json.RawMessage(`{"type":"object","properties":{"filters":{"type":"array",
		"items":{"properties":{"Sent[":{},"Sent]":{"description":"After."}},"required":["Sent[","Sent]"]}}}}`)
	mock.Equal(t, mock.Succeeds(t, modelAt(server), request).Calls[0].Args, `{"filters":[{"Sent[":9007199254740993,"Sent]":"b"}]}`)
	mock.Contains(t, server.Last().Body, `Stands for \"Sent]\". After.`)
}

func TestAResultsImagesGoInsideIt(t *testing.T) {
	server, model := start(t, newerModel)
	mock.Succeeds(t, model, mock.AfterAResultWithAnImage())
	mock.Contains(t, server.Last().Body, `"content":[{"type":"image","source":{"type":"base64","media_type":"image/gif","data":"R0lG"}},{"type":"text","text":"seen"}]`)
}
