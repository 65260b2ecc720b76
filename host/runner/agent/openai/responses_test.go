package openai_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host/runner/agent"
	mock "github.com/refold/refold/host/runner/agent/internal/endpointtest"
	"github.com/refold/refold/host/runner/agent/openai"
)

const (
	reasoningItem = `{"type":"reasoning","encrypted_content":"c2VhbGVk","id":"rs_1","summary":[{"type":"summary_text","text":"I should look"}]}`
	callItem      = `{"arguments":"{\"at\":\"it\"}","call_id":"call_1","id":"fc_1","name":"look","status":"completed","type":"function_call"}`
	messageItem   = `{"type":"message","content":[{"type":"output_text","text":"done"}],"id":"msg_1","phase":"final_answer","role":"assistant"}`

	itemAdded = `{"type":"response.output_item.added","item":{"id":"not what it will be"}}`
	completed = `{"type":"response.completed","response":{"error":null,"output":[],"usage":{"input_tokens":11,"output_tokens":7,` +
		`"input_tokens_details":{"cached_tokens":5},"output_tokens_details":{"reasoning_tokens":3}}}}`
)

// outputs returns the events of a whole response.
func outputs(items ...string) []string {
	events := []string{`{"type":"response.created","response":{"error":null,"usage":null}}`}
	for _, item := range items {
		events = append(events, itemAdded)
		switch item {
		case reasoningItem:
			events = append(events, `{"type":"response.reasoning_summary_part.added"}`, `{"type":"response.reasoning_summary_text.delta","delta":"I should look"}`)
		case messageItem:
			events = append(events, `{"type":"response.output_text.delta","delta":"done"}`)
		}
		events = append(events, `{"type":"response.output_item.done","item":`+item+`}`)
	}
	return append(events, completed)
}

type responsesRequest struct {
	Store   *bool
	Include []string
	Tools   []struct {
		function
		Strict *bool
	}
	Input []struct {
		Type, ID, Role string
		CallID         string `json:"call_id"`
		Encrypted      string `json:"encrypted_content"`
		Arguments      *string
		Content        []struct{ Type string }
	}
}

// fault names the first of OpenAI's rules that r breaks.
func (r responsesRequest) fault() string {
	if r.Store == nil || *r.Store {
		return "this organization allows nothing to be stored"
	}
	var tools []function
	for _, tool := range r.Tools {
		if tool.Strict == nil || *tool.Strict {
			return "'required' is required to include every key in properties"
		}
		tools = append(tools, tool.function)
	}
	seen, owed := map[string]bool{}, []string{}
	for i, item := range r.Input {
		switch {
		case item.Type == "reasoning" && item.Encrypted != "c2VhbGVk":
			return "Item with id '" + item.ID + "' not found. Items are not persisted when `store` is set to false."
		case item.Type == "reasoning" && (i+1 == len(r.Input) || r.Input[i+1].ID == ""):
			return "Item '" + item.ID + "' of type 'reasoning' was provided without its required following item."
		case item.Type == "function_call" && item.ID != "" && r.Input[i-1].Type != "reasoning":
			return "Item '" + item.ID + "' of type 'function_call' was provided without its required 'reasoning' item."
		case item.Type == "message" && (item.Role == "assistant") != (item.Content[0].Type == "output_text"):
			return fmt.Sprintf("input[%d] has content of the wrong type", i)
		case item.Type == "function_call":
			if item.CallID == "" || len(item.CallID) > 64 || seen[item.CallID] || item.Arguments == nil {
				return fmt.Sprintf("input[%d] is a bad call", i)
			}
			seen[item.CallID] = true
			owed = append(owed, item.CallID)
		case item.Type == "function_call_output":
			if !slices.Contains(owed, item.CallID) {
				return "No tool call found for function call output with call_id " + item.CallID
			}
			owed = slices.DeleteFunc(owed, func(id string) bool { return id == item.CallID })
		}
	}
	if len(owed) > 0 {
		return "No tool output found for function call " + owed[0]
	}
	return toolsFault(tools)
}

// strictResponses plays the handlers for requests that keep OpenAI's rules.
func strictResponses(t *testing.T, handlers ...http.HandlerFunc) (*mock.Server, agent.Model) {
	play := mock.Script(handlers...)
	server := mock.NewServer(t, "responses", func(r mock.Request) http.HandlerFunc {
		var request responsesRequest
		if err := json.Unmarshal([]byte(r.Body), &request); err != nil {
			return mock.Refuses(err.Error())
		}
		if fault := request.fault(); fault != "" {
			return mock.Refuses(fault)
		}
		return play(r)
	})
	return server, openai.Responses(openai.Config{URL: server.URL, Key: mock.Key})
}

var saysDone = mock.Streams(outputs(messageItem)...)

func TestEveryOutputItemGoesBack(t *testing.T) {
	server, model := strictResponses(t, mock.Streams(outputs(reasoningItem, callItem)...), saysDone)
	request := mock.Hello()
	request.Session, request.Effort = event.ID{1}, "high"
	request.Messages[0].Images = []event.Image{{MediaType: "image/gif", Data: []byte("GIF")}}

	call := mock.Succeeds(t, model, request)
	mock.Equal(t, call.Thought, "I should look")
	mock.Equal(t, call.Calls, []event.Call{{ID: "call_1", Tool: "look", Args: `{"at":"it"}`}})
	mock.Equal(t, call.Usage, &event.Usage{Input: 11, Output: 7, Cached: 5, Reasoning: 3})
	mock.Contains(t, server.Last().Body, `"include":["reasoning.encrypted_content"]`, `"reasoning":{"effort":"high","summary":"auto"}`,
		`"prompt_cache_key":"`+request.Session.String(), `"instructions":"Be brief."`, `{"type":"input_image","image_url":"data:image/gif;base64,R0lG"`)

	mock.Record(request, call)
	done := mock.Succeeds(t, model, request)
	mock.Equal(t, done.Said, "done")
	mock.Record(request, done)
	mock.Succeeds(t, model, request)
	const output = `{"type":"function_call_output","call_id":"call_1","output":"seen"}`
	const sentCall = `{"type":"function_call","id":"fc_1","status":"completed","call_id":"call_1","name":"look","arguments":"{\"at\":\"it\"}"}`
	mock.Contains(t, server.Last().Body, strings.Join([]string{reasoningItem, sentCall, output, messageItem}, ","))

	// A person has edited the call, and the model is shown what ran.
	request.Messages[1].Results[0].Call.Args = `{"at":"that"}`
	mock.Succeeds(t, model, request)
	mock.Contains(t, server.Last().Body, reasoningItem, strings.Replace(sentCall, `\"it\"`, `\"that\"`, 1))
}

func TestOutputThatWouldBeRefusedDoesNotGoBack(t *testing.T) {
	for name, items := range map[string][]string{
		"reasoning without content":      {`{"type":"reasoning","id":"rs_1","summary":[]}`, callItem},
		"reasoning that nothing follows": {messageItem, reasoningItem},
	} {
		t.Run(name, func(t *testing.T) {
			server, model := strictResponses(t, mock.Streams(outputs(items...)...), saysDone)
			request := mock.Hello()
			mock.Record(request, mock.Succeeds(t, model, request))
			mock.Succeeds(t, model, request)
			mock.Lacks(t, server.Last().Body, "rs_1")
		})
	}
	t.Run("a call that was never recorded", func(t *testing.T) {
		server, model := strictResponses(t, mock.Streams(outputs(reasoningItem, callItem)...), saysDone)
		request := mock.Hello()
		reply := mock.Succeeds(t, model, request)
		reply.Said, reply.Calls = "the final answer", nil
		mock.Record(request, reply)
		mock.Succeeds(t, model, request)
		mock.Contains(t, server.Last().Body, "the final answer")
	})
}

func TestResponsesTakesAnotherModelsCallsAndManyTools(t *testing.T) {
	_, model := strictResponses(t, saysDone)
	mock.Succeeds(t, model, mock.AfterForeignCalls())
	mock.Succeeds(t, model, manyTools())
}

func TestResponsesDoesWithoutWhatIsRefused(t *testing.T) {
	server, model := strictResponses(t,
		mock.Answers(400, `{"error":{"message":"Your organization must be verified to generate reasoning summaries.","param":"reasoning.summary"}}`),
		mock.Refuses("Encrypted content is not supported with this model."),
		mock.Refuses("Unsupported value: 'max' is not supported with this model. Supported values are: 'high' and 'xhigh'. (reasoning.effort)"),
		saysDone)
	request := mock.Hello()
	request.Effort = "ultra"
	mock.Succeeds(t, model, request)
	mock.Contains(t, server.Last().Body, `"reasoning":{"effort":"xhigh"}`)
	mock.Lacks(t, server.Last().Body, "include")
}

func TestAResponseThatIsOnlyInItsLastEvent(t *testing.T) {
	_, model := strictResponses(t, mock.Streams(`{"type":"keepalive"}`, `{"type":"response.completed","response":{"output":[`+messageItem+`,`+callItem+`]}}`))
	reply := mock.Succeeds(t, model, mock.Hello())
	mock.Equal(t, reply.Said, "done")
	mock.Equal(t, []int{len(reply.Calls), reply.ProgressReported}, []int{1, 1})
}

func TestResponsesFailures(t *testing.T) {
	const overflow = `"code":"context_length_exceeded","message":"Your input is too large."`
	call := outputs(callItem)
	call = call[:len(call)-1]
	for last, want := range map[string]agent.ErrorClass{
		`{"type":"error",` + overflow + `}`:                                                               agent.Overflow,
		`{"type":"error","error":{"type":"invalid_request_error",` + overflow + `}}`:                      agent.Overflow,
		`{"type":"response.failed","response":{"error":{` + overflow + `}}}`:                              agent.Overflow,
		`{"type":"response.failed","response":{"error":{"code":"server_error"}}}`:                         agent.Transient,
		`{"type":"response.failed","response":{}}`:                                                        agent.Transient,
		`{"type":"error","code":"rate_limit_exceeded","message":"prompt is too long"}`:                    agent.Transient,
		`{"type":"error","error":{"code":"insufficient_quota"}}`:                                          agent.Permanent,
		`{"type":"response.incomplete","response":{"incomplete_details":{"reason":"max_output_tokens"}}}`: agent.OutputCut,
		`{"type":"response.incomplete","response":{"incomplete_details":{"reason":"content_filter"}}}`:    agent.Filtered,
		`[DONE]`:                             agent.Transient,
		itemAdded + "\n\ndata: " + completed: agent.Transient,
	} {
		_, model := strictResponses(t, mock.Streams(slices.Concat(call, []string{last})...))
		mock.Fails(t, model, mock.Hello(), want, "")
	}
}

func TestACommentaryAndAFinalAnswerAreTwoMessagesAndBothGoBack(t *testing.T) {
	const commentary = `{"content":[{"type":"output_text","text":"Checking."}],"id":"msg_0","phase":"commentary","role":"assistant","type":"message"}`
	var streamed []string
	for _, item := range [][2]string{{commentary, "Checking."}, {messageItem, "done"}} {
		streamed = append(streamed, `{"type":"response.output_item.added","item":{"type":"message"}}`,
			`{"type":"response.output_text.delta","delta":"`+item[1]+`"}`, `{"type":"response.output_item.done","item":`+item[0]+`}`)
	}
	for _, events := range [][]string{append(streamed, completed), {strings.Replace(completed, "[]", "["+commentary+","+messageItem+"]", 1)}} {
		server := mock.NewServer(t, "responses", mock.Script(mock.Streams(events...)))
		model, request := openai.Responses(openai.Config{URL: server.URL}), mock.AfterAResultWithAnImage()
		reply := mock.Succeeds(t, model, request)
		mock.Equal(t, reply.Said, "Checking.\n\ndone")
		mock.Record(request, reply)
		mock.Succeeds(t, model, request)
		mock.Contains(t, server.Last().Body, `"phase":"commentary"`, `"phase":"final_answer"`,
			`"output":[{"type":"input_text","text":"seen"},{"type":"input_image","image_url":"data:image/gif;base64,R0lG"`)
	}
}
