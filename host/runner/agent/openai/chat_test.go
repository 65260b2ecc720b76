package openai_test

import (
	"encoding/json"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"testing"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host/runner/agent"
	mock "github.com/refold/refold/host/runner/agent/internal/endpointtest"
	"github.com/refold/refold/host/runner/agent/openai"
)

func scriptedChat(t *testing.T, handlers ...http.HandlerFunc) (*mock.Server, agent.Model) {
	server := mock.NewServer(t, "chat/completions", mock.Script(handlers...))
	return server, chatAt(server)
}

func TestEachChatServerGetsItsStateBack(t *testing.T) {
	for name, provider := range chatServers {
		t.Run(name, func(t *testing.T) {
			server, request := provider.start(t), mock.Hello()
			// Each step has a new model, as it would in another process.
			call := mock.Succeeds(t, chatAt(server), request)
			mock.Equal(t, call.Thought, "I should look")
			mock.Equal(t, call.Calls[0].Tool+string(call.Calls[0].Args), `look{"at":"it"}`)
			for _, want := range []string{"done", "", "done"} {
				mock.Record(request, call)
				earlier := server.Last().Body
				call = mock.Succeeds(t, chatAt(server), request)
				mock.Equal(t, call.Said, want)
				if !strings.HasPrefix(server.Last().Body, strings.TrimSuffix(earlier, "]}")) {
					t.Errorf("the request does not start with the one before:\n%s\n%s", earlier, server.Last().Body)
				}
			}
		})
	}
}

func TestEachChatServerTakesAnotherModelsCalls(t *testing.T) {
	for name, provider := range chatServers {
		t.Run(name, func(t *testing.T) {
			server, request := provider.start(t), mock.AfterForeignCalls()
			request.Generation.MaxTokens = 100
			request.Tools[0].Schema = json.RawMessage(`{"anyOf":[{"properties":{"at":{"$ref":"#/$defs/At"}}}],"$defs":{"At":{"type":["null","array"],"items":{"type":"array"}}}}`)
			model := chatAt(server)
			mock.Equal(t, mock.Succeeds(t, model, request).Said, "done")

			// What the refusals showed is remembered.
			before := len(server.Calls())
			mock.Succeeds(t, model, request)
			mock.Equal(t, len(server.Calls()), before+1)
		})
	}
}

func TestEmptyReasoningGoesBack(t *testing.T) {
	server, model := scriptedChat(t, mock.Streams(delta(`{"reasoning_content":"","content":"hi"}`), stop))
	request := mock.Hello()
	mock.Record(request, mock.Succeeds(t, model, request))
	mock.Succeeds(t, model, request)
	mock.Contains(t, server.Last().Body, `{"role":"assistant","content":"hi","reasoning_content":""}`)
}

func TestAQuirkThatDoesNotHelpIsForgotten(t *testing.T) {
	server, model := scriptedChat(t, mock.Refuses("stream_options, perhaps"), mock.Refuses("max_tokens, or stream_options"), mock.Streams(text("hi"), stop))
	mock.Fails(t, model, mock.Hello(), agent.Refused, "max_tokens")
	mock.Equal(t, len(server.Calls()), 2)
	mock.Succeeds(t, model, mock.Hello())
	mock.Contains(t, server.Last().Body, "stream_options")
}

func TestChatEffort(t *testing.T) {
	server := chatServers["OpenAI"].start(t)
	for wanted, sent := range map[event.Effort]string{"none": "low", "minimal": "low", "medium": "medium", "xhigh": "high", "ultra": "high"} {
		request := mock.Hello()
		request.Effort, request.Tools = wanted, nil
		mock.Succeeds(t, chatAt(server), request)
		mock.Contains(t, server.Last().Body, `"reasoning_effort":"`+sent+`"`)
	}

	request := mock.Hello()
	request.Effort = "high"
	mock.Fails(t, chatAt(server), request, agent.Misconfigured, "--api responses")
}

func TestAModelWithoutToolsOrThinkingCanChat(t *testing.T) {
	server, request := ollamaWithAPlainModel.start(t), mock.AfterForeignCalls()
	request.Effort = "max"
	mock.Fails(t, chatAt(server), request, agent.ToolsUnsupported, "does not support tools")
	request.Tools = nil
	mock.Fails(t, chatAt(server), request, agent.EffortUnsupported, "does not support thinking")
	request.Effort = ""
	mock.Succeeds(t, chatAt(server), request)
	mock.Contains(t, server.Last().Body, "[Called look with {}]", `[Result of look]\nseen`)
	mock.Lacks(t, server.Last().Body, "tool_calls")
}

func manyTools() *agent.Request {
	request := mock.Hello()
	own := request.Tools
	request.Tools = nil
	for i := range 200 {
		request.Tools = append(request.Tools, agent.ToolSpec{Name: fmt.Sprintf("server__tool%d", i)})
	}
	request.Tools = append(request.Tools, own...)
	return request
}

func TestOnlyAServerThatRefusesManyToolsGetsFewer(t *testing.T) {
	lenient := chatServers["DeepSeek"].start(t)
	mock.Succeeds(t, chatAt(lenient), manyTools())
	mock.Contains(t, lenient.Last().Body, `"server__tool199"`)

	var log strings.Builder
	strict := chatServers["OpenAI"].start(t)
	mock.Succeeds(t, openai.Chat(openai.Config{URL: strict.URL, Key: mock.Key, Logger: slog.New(slog.NewTextHandler(&log, nil))}), manyTools())
	mock.Contains(t, strict.Last().Body, `"look"`, `"server__tool126"`)
	mock.Contains(t, log.String(), "WARN", "128 tools")
}

func TestReasoningThatAServerWillNotTakeBackIsLeftOut(t *testing.T) {
	server := mock.NewServer(t, "chat/completions", func(r mock.Request) http.HandlerFunc {
		if strings.Contains(r.Body, `"reasoning"`) {
			return mock.Refuses("property 'messages.2.assistant.reasoning' is unsupported")
		}
		return mock.Streams(delta(`{"reasoning":"hm","content":"hi"}`), stop)
	})
	model, request := chatAt(server), mock.Hello()
	for range 3 {
		mock.Record(request, mock.Succeeds(t, model, request))
	}
	mock.Equal(t, len(server.Calls()), 4)
}

func TestToolsThatAreRefusedInAnyWordsAreFoundOnce(t *testing.T) {
	server := mock.NewServer(t, "chat/completions", func(r mock.Request) http.HandlerFunc {
		if strings.Contains(r.Body, "POISON") {
			return mock.Refuses("Request contains an invalid argument.")
		}
		return mock.Streams(text("hi"), stop)
	})
	model, request := chatAt(server), manyTools()
	request.Tools[7].Description, request.Tools[150].Description = "POISON", "POISON"
	want := []string{"server__tool7", "server__tool150"}
	mock.Equal(t, mock.Fails(t, model, request, agent.ToolsRefused, "invalid argument").Tools, want)
	searched := len(server.Calls())
	mock.Equal(t, searched < 40, true)
	mock.Equal(t, mock.Fails(t, model, request, agent.ToolsRefused, "invalid argument").Tools, want)
	mock.Equal(t, len(server.Calls()), searched)

	// Mended tools are offered again, and no tool is blamed for a prompt.
	request = manyTools()
	mock.Succeeds(t, model, request)
	request.Messages[0].Text = "POISON"
	mock.Fails(t, model, request, agent.Refused, "invalid argument")
	mock.Equal(t, len(server.Calls()), searched+3)
}

func TestChatRequest(t *testing.T) {
	server, model := scriptedChat(t, mock.Streams(text("hi"), stop))
	request := mock.Hello()
	request.Generation = event.Generation{Temperature: new(0.0), TopP: new(0.5), MaxTokens: 9}
	request.Messages[0].Images = []event.Image{{MediaType: "image/gif", Data: []byte("GIF")}}
	mock.Succeeds(t, model, request)
	mock.Contains(t, server.Last().Body, `"temperature":0,"top_p":0.5,"max_tokens":9`, `{"role":"system","content":"Be brief."}`,
		`[{"type":"text","text":"hello"},{"type":"image_url","image_url":{"url":"data:image/gif;base64,R0lG"}}]`)
	mock.Lacks(t, server.Last().Body, "cache_control", "reasoning_effort")

	request = mock.AfterForeignCalls()
	for _, request.Model = range []string{"anthropic/small", "~anthropic/small-latest"} {
		mock.Succeeds(t, model, request)
		mock.Equal(t, strings.Count(server.Last().Body, "cache_control"), 2)
	}

	mock.Succeeds(t, model, mock.AfterAResultWithAnImage())
	mock.Contains(t, server.Last().Body, `{"role":"tool","content":"seen"`, `above."},{"type":"image_url","image_url":{"url":"data:image/gif;base64,R0lG"}}]}`)
}

func TestChatUsage(t *testing.T) {
	for chunk, want := range map[string]event.Usage{
		`{"choices":[],"usage":{"prompt_tokens":11,"completion_tokens":7,"total_tokens":18,"prompt_tokens_details":{"cached_tokens":5,"cache_write_tokens":4},` +
			`"completion_tokens_details":{"reasoning_tokens":3}}}`: {Input: 11, Output: 7, Cached: 5, CacheWrite: 4, Reasoning: 3},
		`{"usage":{"prompt_tokens":11,"completion_tokens":7,"prompt_cache_hit_tokens":5,"prompt_tokens_details":null}}`: {Input: 11, Output: 7, Cached: 5},
		`{"choices":[{"delta":{},"usage":{"prompt_tokens":11,"completion_tokens":7,"cached_tokens":5}}]}`:               {Input: 11, Output: 7, Cached: 5},
		`{"usage":{"prompt_tokens":11,"completion_tokens":7,"total_tokens":20}}`:                                        {Input: 11, Output: 9, Reasoning: 2},
	} {
		_, model := scriptedChat(t, mock.Streams(text("hi"), stop, chunk), mock.Streams(text("hi"), finishes("length"), chunk))
		mock.Equal(t, mock.Succeeds(t, model, mock.Hello()).Usage, &want)
		mock.Equal(t, mock.Try(t, model, mock.Hello()).Usage, &want) // a reply that was cut off has cost as much
	}
}

func TestCallFragments(t *testing.T) {
	assemble := func(fragments ...string) string {
		var events, calls []string
		for _, fragment := range fragments {
			events = append(events, delta(`{"tool_calls":[`+fragment+`]}`))
		}
		_, model := scriptedChat(t, mock.Streams(append(events, stop)...))
		for _, call := range mock.Succeeds(t, model, mock.Hello()).Calls {
			calls = append(calls, call.Tool+string(call.Args))
		}
		return strings.Join(calls, " ")
	}
	// Each fragment is index, id, name and arguments. Both calls must come out whole.
	for name, fragments := range map[string][][4]string{
		"interleaved":        {{"0", "a", "f", `{"x"`}, {"1", "b", "g", ""}, {"0", "", "", `:1}`}, {"1", "", "", `{}`}},
		"no index":           {{"null", "a", "f", `{"x"`}, {"null", "", "", `:1}`}, {"null", "b", "g", `{}`}},
		"one index, by id":   {{"0", "a", "f", `{"x"`}, {"0", "b", "g", `{}`}, {"0", "a", "", `:1}`}},
		"one id, by index":   {{"0", "a", "f", `{"x":1}`}, {"1", "a", "g", `{}`}},
		"neither":            {{"0", "", "f", `{"x":1}`}, {"0", "", "g", `{}`}},
		"header repeated":    {{"0", "a", "f", `{"x"`}, {"0", "a", "f", `:1}`}, {"0", "a", "f", ""}, {"1", "b", "g", `{}`}},
		"fresh id each time": {{"0", "a", "f", `{"x"`}, {"0", "b", "", `:1}`}, {"1", "c", "g", `{}`}},
		"late name":          {{"0", "a", "", `{"x"`}, {"0", "", "f", `:1}`}, {"1", "b", "g", `{}`}},
	} {
		var encoded []string
		for _, f := range fragments {
			encoded = append(encoded, fmt.Sprintf(`{"index":%s,"id":%q,"function":{"name":%q,"arguments":%q}}`, f[0], f[1], f[2], f[3]))
		}
		if got := assemble(encoded...); got != `f{"x":1} g{}` {
			t.Errorf("%s: got %s", name, got)
		}
	}
	const argumentsAsAnObject = `{"function":{"name":"f","arguments":{"x":1}}}`
	mock.Equal(t, assemble(argumentsAsAnObject, argumentsAsAnObject), `f{"x":1} f{"x":1}`)
}
