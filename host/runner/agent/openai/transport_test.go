package openai_test

import (
	"bytes"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host/runner/agent"
	mock "github.com/refold/refold/host/runner/agent/internal/endpointtest"
	"github.com/refold/refold/host/runner/agent/openai"
)

// These tests cover what all three APIs share, through the one that has the most kinds of server.

func dropsAfter(events ...string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		mock.Streams(events...)(w, r)
		panic(http.ErrAbortHandler)
	}
}

func TestEverySpellingOfAStreamGivesTheWholeAnswer(t *testing.T) {
	who, le := "data: "+text("who"), `data: {"choices":[{"delta":{"content":"le"},"finish_reason":"stop"}]}`
	for name, answer := range map[string]http.HandlerFunc{
		"byte order mark and CRLF": mock.Answers(200, "\uFEFF"+who+"\r\n\r\ndata:\r\n\r\n"+le+"\r\n\r\n"),
		"CR alone":                 mock.Answers(200, who+"\r\r"+le+"\r\r"),
		"keep-alives":              mock.Answers(200, strings.Repeat(": busy\n\n\n", 1000)+who+"\n\n: busy\n\n"+le+"\n\n"),
		"data on two lines":        mock.Answers(200, who+"\n\n"+strings.Replace(le, ":[", ":\ndata: [", 1)+"\n\n"),
		"no blank lines":           mock.Answers(200, who+"\n"+le+"\ndata: [DONE]"),
		"a null error":             mock.Streams(`{"error":null,"choices":[{"delta":{"content":"whole"}}]}`, stop),
		"parts":                    mock.Streams(delta(`{"content":[{"type":"text","text":"who"}]}`), text("le"), stop),
		"a refusal":                mock.Streams(delta(`{"refusal":"whole"}`), stop),
		"a long event":             mock.Streams(`{"padding":"`+strings.Repeat("x", 1<<20)+`"}`, text("whole"), stop),
		"no finish reason":         mock.Streams(text("whole"), "[DONE]"),
		"dropped once finished":    dropsAfter(text("whole"), stop),
		"cut inside its usage":     mock.Streams(text("whole"), stop, `{"usage":{"prompt`),
	} {
		t.Run(name, func(t *testing.T) {
			_, model := scriptedChat(t, answer)
			mock.Equal(t, mock.Succeeds(t, model, mock.Hello()).Said, "whole")
		})
	}
}

func TestFailures(t *testing.T) {
	elsewhere, _ := scriptedChat(t, mock.Streams(text("hi"), stop))
	endless := func(w http.ResponseWriter, _ *http.Request) {
		block := bytes.Repeat([]byte("x"), 1<<20)
		for {
			if _, err := w.Write(block); err != nil {
				return
			}
		}
	}
	const badCall = `{"error":{"message":"Failed to call a function.","type":"invalid_request_error","code":"tool_use_failed","failed_generation":"<function="}}`
	half, call := text("half"), delta(`{"tool_calls":[{"function":{"name":"look","arguments":"{}"}}]}`)
	for name, c := range map[string]struct {
		answer http.HandlerFunc
		class  agent.ErrorClass
		words  string
	}{
		"dropped":            {dropsAfter(half), agent.Transient, "ended before"},
		"no finish reason":   {mock.Streams(call), agent.Transient, "ended before"},
		"done inside a call": {mock.Streams(half, delta(`{"tool_calls":[{"function":{"name":"look","arguments":"{"}}]}`), "[DONE]"), agent.Transient, "ended before"},
		"done with nothing":  {mock.Streams("[DONE]"), agent.Transient, "ended before"},
		"xAI's bad key":      {mock.Answers(400, `{"code":"invalid-argument","error":"Incorrect API key provided: xa***jU."}`), agent.Unauthorized, "Incorrect"},
		"Azure's filter":     {mock.Answers(400, `{"error":{"message":"The prompt was filtered","param":"prompt","code":"content_filter"}}`), agent.Filtered, "was filtered"},
		"Groq's bad call":    {mock.Answers(400, badCall), agent.Garbled, "Failed to call"},
		"a late bad call":    {mock.Streams(badCall), agent.Garbled, "Failed to call"},
		"told to retry":      {mock.Answers(409, "", "X-Should-Retry", "true"), agent.Transient, "409"},
		"told not to":        {mock.Answers(503, "", "X-Should-Retry", "false"), agent.Permanent, "503"},
		"no body":            {mock.Answers(200, ""), agent.Transient, "ended before"},
		"error object":       {mock.Streams(half, `{"error":{"message":"oops `+mock.Key+`"}}`, stop), agent.Transient, "oops [redacted]"},
		"error string":       {mock.Streams(half, `{"error":"oops"}`, stop), agent.Transient, "(oops)"},
		"error in a chunk":   {mock.Streams(half, `{"id":"x","error":{"message":"oops","code":502}}`, stop), agent.Transient, "(oops)"},
		"error at the end":   {mock.Streams(half, stop, `{"error":{"message":"oops"}}`), agent.Transient, "(oops)"},
		"malformed":          {mock.Streams(half, `{"choices":[`, stop), agent.Transient, "malformed"},
		"aborted":            {mock.Streams(call, finishes("abort")), agent.Transient, "abort"},
		"408":                {mock.Answers(408, ""), agent.Transient, "HTTP 408"},
		"503":                {mock.Answers(503, `{"detail":"loading"}`), agent.Transient, "HTTP 503 (loading)"},
		"429 about length":   {mock.Answers(429, `{"error":{"message":"maximum context length","code":"context_length_exceeded"}}`), agent.Transient, "429"},
		"late 429":           {mock.Streams(`{"error":{"message":"prompt is too long","code":"429"}}`), agent.Transient, "too long"},
		"no credit":          {mock.Answers(429, `{"error":{"message":"check your plan","code":"insufficient_quota"}}`), agent.Permanent, "check your plan"},
		"length":             {mock.Streams(call, finishes("length"), stop), agent.OutputCut, "token limit"},
		"filter":             {mock.Streams(half, finishes("content_filter")), agent.Filtered, "content filter"},
		"400":                {mock.Answers(400, `{"error":"no"}`), agent.Refused, "HTTP 400 (no)"},
		"late 400":           {mock.Streams(`{"error":{"message":"no","code":400}}`), agent.Refused, "(no)"},
		"400 under a 200":    {mock.Answers(200, `{"error":{"message":"no","code":400}}`), agent.Refused, "(no)"},
		"template":           {mock.Answers(500, `{"error":{"message":"Jinja Exception: no system role"}}`), agent.Refused, "no system role"},
		"upstream cause":     {mock.Answers(400, `{"error":{"message":"Provider returned error","metadata":{"raw":"{\"error\":{\"message\":\"the cause\"}}"}}}`), agent.Refused, "error: the cause"},
		"401":                {mock.Answers(401, `{"error":{"message":"bad key `+mock.Key+`"}}`), agent.Unauthorized, "(bad key [redacted]): set REFOLD_API_KEY"},
		"Gemini's bad key":   {mock.Answers(400, `[{"error":{"code":400,"message":"API key not valid."}}]`), agent.Unauthorized, "not valid"},
		"key at the cut":     {mock.Answers(403, strings.Repeat("x", 1015)+mock.Key), agent.Permanent, "HTTP 403"},
		"404":                {mock.Answers(404, "nothing here"), agent.Permanent, "--base-url"},
		"web page":           {mock.Answers(200, "<html>"), agent.Permanent, "web page"},
		"no stream":          {mock.Answers(200, `{"choices":[]}`), agent.Permanent, "needs a stream"},
		"redirect":           {mock.Answers(307, "", "Location", elsewhere.URL+"/chat/completions"), agent.Permanent, "redirect"},
		"endless":            {endless, agent.Permanent, "64 MiB"},
		"too many calls":     {mock.Streams(slices.Repeat([]string{call}, 257)...), agent.Permanent, "256 tool calls"},
		"no room to prompt":  {mock.Refuses("maximum context length is 8192 tokens (9 in the messages, 8192 in the completion)"), agent.Misconfigured, "lower it"},
	} {
		t.Run(name, func(t *testing.T) {
			server, model := scriptedChat(t, c.answer)
			mock.Fails(t, model, mock.Hello(), c.class, c.words)
			mock.Equal(t, len(server.Calls()), 1)
		})
	}
	mock.Equal(t, len(elsewhere.Calls()), 0)
}

func TestOverflowInEachServersWords(t *testing.T) {
	for body, window := range map[string]int64{
		`{"error":"prompt too long; exceeded max context length by 211 tokens"}`:                                                                                         0,
		`{"error":{"message":"The total length of all messages is too long.","type":"too_many_prompt_tokens","code":400}}`:                                               0,
		`{"error":{"message":"The input (9000 tokens) is longer than the model's context length (8192 tokens)."}}`:                                                       8192,
		`{"error":{"message":"Please reduce the length of the messages.","code":"context_length_exceeded"}}`:                                                             0,
		`[{"error":{"code":400,"message":"The input token count (1200000) exceeds the maximum number of tokens allowed (1048576)."}}]`:                                   1048576,
		`{"object":"error","message":"Prompt contains 40000 tokens, too large for model with 32768 maximum context length","code":"3051"}`:                               32768,
		`{"error":{"message":"This model's maximum context length is 8192 tokens. However, you requested 9000 tokens (8000 in the messages, 1000 in the completion)."}}`: 7192,
		`{"error":{"code":400,"message":"This endpoint's maximum context length is 64000 tokens. However, you requested about 70000 tokens."}}`:                          64000,
		`{"error":{"code":400,"message":"request (5025 tokens) exceeds the available context size","type":"exceed_context_size_error","n_ctx":4096}}`:                    4096,
		`{"error":{"message":"Provider returned error","metadata":{"raw":"{\"error\":{\"message\":\"prompt is too long: 9 tokens > 8 maximum\"}}"}}}`:                    8,
	} {
		_, model := scriptedChat(t, mock.Answers(400, body), mock.Streams(body))
		for range 2 {
			mock.Equal(t, mock.Fails(t, model, mock.Hello(), agent.Overflow, "").Window, window)
		}
	}
}

func TestRefusedImagesAndState(t *testing.T) {
	request := mock.AfterForeignCalls()
	request.Effort = "high"
	request.Messages[0].Images = []event.Image{{MediaType: "image/gif", Data: []byte("GIF")}}
	request.Messages[1].State = &event.ProviderState{Data: `"of another form"`}
	_, model := scriptedChat(t,
		mock.Answers(500, `{"error":{"code":500,"message":"image input is not supported - hint: you may need to provide the mmproj"}}`),
		mock.Answers(404, `{"error":{"message":"No endpoints found that support image input"}}`),
		mock.Refuses("Invalid `signature` in `thinking` block"))
	mock.Fails(t, model, request, agent.ImagesRefused, "mmproj")
	mock.Fails(t, model, request, agent.ImagesRefused, "No endpoints")
	mock.Fails(t, model, request, agent.StateRefused, "signature")
}

func TestARateLimitSaysHowLongToWait(t *testing.T) {
	inStream := func(words string) http.HandlerFunc {
		return mock.Streams(`{"type":"response.failed","response":{"error":{"code":"rate_limit_exceeded","message":"` + words + `"}}}`)
	}
	const retryInfo = `[{"error":{"code":429,"details":[{"@type":"google.rpc.Help"},{"@type":"google.rpc.RetryInfo","retryDelay":"8s"}]}}]`
	for want, answer := range map[time.Duration]http.HandlerFunc{
		7 * time.Second:          mock.Answers(429, "", "Retry-After", "7"),
		250 * time.Millisecond:   mock.Answers(429, "", "Retry-After", "1", "retry-after-ms", "250"),
		8 * time.Second:          mock.Answers(429, retryInfo),
		90500 * time.Millisecond: inStream("Please try again in 1m30.5s. Visit the docs."),
		28 * time.Millisecond:    inStream("Please try again in 28ms."),
		6 * time.Second:          inStream("Please retry after 6 seconds."),
		0:                        inStream("Please try again in 3 months."),
	} {
		_, model := scriptedChat(t, answer)
		failure := mock.Fails(t, model, mock.Hello(), agent.Transient, "")
		mock.Equal(t, failure.RetryAfter, want)
		mock.Equal(t, failure.Status, 429)
	}
}

func TestCharactersThatAreSplitOverEventsAreJoined(t *testing.T) {
	fragment := func(index, args string) string {
		return delta(`{"tool_calls":[{"index":` + index + `,"function":{"name":"look","arguments":"` + args + `"}}]}`)
	}
	_, model := scriptedChat(t, mock.Streams(
		delta(`{"content":"a\ud83d"}`), delta(`{"content": "\udce6\uD83D"}`), delta(`{"content":""}`), delta(`{"content":"\uDE00 \ud83d\udce6"}`),
		fragment("0", `[\"\ud842`), fragment("1", `[\"\\\\\ud83d`), fragment("0", `\udfb7\"]`), fragment("1", `\udce6\"]`),
		fragment("2", `[\"\\ud83d`), fragment("2", `\\udce6\"]`), stop))
	reply := mock.Succeeds(t, model, mock.Hello())
	mock.Equal(t, reply.Said, "a📦😀 📦")
	mock.Equal(t, []event.JSON{reply.Calls[0].Args, reply.Calls[1].Args, reply.Calls[2].Args}, []event.JSON{`["𠮷"]`, `["\\📦"]`, `["\ud83d\udce6"]`})
}

func TestConnectionsAreUsedAgain(t *testing.T) {
	const turns = 20
	var together sync.WaitGroup
	server, model := scriptedChat(t, func(w http.ResponseWriter, r *http.Request) {
		together.Done()
		together.Wait()
		mock.Streams(text("hi"), stop)(w, r)
	})
	for range 3 {
		together.Add(turns)
		var calls sync.WaitGroup
		for range turns {
			calls.Go(func() { mock.Equal(t, mock.Try(t, model, mock.Hello()).Err, nil) })
		}
		calls.Wait()
	}
	connections := map[string]bool{}
	for _, call := range server.Calls() {
		connections[call.RemoteAddr] = true
	}
	// A response that is slow to end loses its connection, so a busy machine may need a few more.
	if len(connections) >= 2*turns {
		t.Errorf("three rounds of %d calls took %d connections", turns, len(connections))
	}
}

func TestOnlyAServerThatHasNeverAnsweredIsGivenUpOn(t *testing.T) {
	hangsUp := func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }
	server, _ := scriptedChat(t, hangsUp, mock.Answers(503, ""), hangsUp)
	model := openai.Chat(openai.Config{URL: server.URL, FailIfUnreachable: true})
	mock.Fails(t, model, mock.Hello(), agent.Permanent, "check the URL")
	mock.Fails(t, model, mock.Hello(), agent.Transient, "503")
	mock.Fails(t, model, mock.Hello(), agent.Transient, "cannot reach")
}

func TestARedirectOnTheSameOriginKeepsTheRequest(t *testing.T) {
	server, model := scriptedChat(t, mock.Answers(307, "", "Location", "/v1/chat/completions"), mock.Streams(text("hi"), stop))
	mock.Succeeds(t, model, mock.Hello())
	mock.Equal(t, server.Calls()[1].Body, server.Calls()[0].Body)
}

func TestCredentialsInTheURL(t *testing.T) {
	hangsUp := func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }
	server, _ := scriptedChat(t, hangsUp, mock.Refuses("no use: hunter2-Xy7 token-in-query"))
	model := openai.Chat(openai.Config{URL: strings.Replace(server.URL, "//", "//me:hunter2-Xy7@", 1) + "/?key=token-in-query"})
	unreachable := mock.Fails(t, model, mock.Hello(), agent.Transient, "cannot reach")
	refused := mock.Fails(t, model, mock.Hello(), agent.Refused, "no use")
	mock.Lacks(t, unreachable.Message+refused.Message, "hunter2", "token-in-query")
	_, password, _ := server.Last().BasicAuth()
	mock.Equal(t, []string{password, server.Last().URL.RawQuery}, []string{"hunter2-Xy7", "key=token-in-query"})
}

func TestAConfigurationThatCannotBeUsed(t *testing.T) {
	for words, cfg := range map[string]openai.Config{
		"http or https":     {URL: "localhost:8080"},
		"control character": {URL: "http://localhost/v1", Key: mock.Key + "\nX: y"},
	} {
		mock.Contains(t, cfg.Validate().Error(), words)
		mock.Fails(t, openai.Chat(cfg), mock.Hello(), agent.Misconfigured, words)
	}
}

func TestReportedWindows(t *testing.T) {
	for list, want := range map[string]int64{
		`[{"id":"any.gguf","meta":{"n_ctx":4096,"n_ctx_train":32768}}]`:               4096,
		`[{"id":"small","meta":{"n_ctx_train":32768}}]`:                               0,
		`[{"id":"large","max_model_len":9},{"id":"small","max_model_len":8192}]`:      8192,
		`[{"id":"large","context_length":"1M"},{"id":"small","context_length":6400}]`: 6400,
		`[{"id":"large","max_model_len":9}]`:                                          0,
	} {
		server, model := scriptedChat(t, nil)
		server.Route("/v1/models", `{"data":`+list+`}`)
		mock.Equal(t, model.(agent.WindowReporter).ContextWindow(t.Context(), "small"), want)
		lookups := server.Lookups()
		mock.Equal(t, model.(agent.WindowReporter).ContextWindow(t.Context(), "small"), want)
		mock.Equal(t, server.Lookups(), lookups)
	}
}

func TestAModelThatOllamaDidNotLoadIsAskedAboutAgain(t *testing.T) {
	server, model := scriptedChat(t, nil)
	server.Route("/v1/models", `{"data":[{"id":"small:latest"}]}`)
	server.Route("/api/ps", `{"models":[]}`)
	mock.Equal(t, model.(agent.WindowReporter).ContextWindow(t.Context(), "small"), 0)
	server.Route("/api/ps", `{"models":[{"name":"large:latest","context_length":9},{"name":"small:latest","context_length":4096}]}`)
	mock.Equal(t, model.(agent.WindowReporter).ContextWindow(t.Context(), "small"), 4096)
}

func TestAnOverflowHasTheWindowLookedUpAgain(t *testing.T) {
	server, model := scriptedChat(t, mock.Refuses("maximum context length"))
	server.Route("/v1/models", `{"data":[{"id":"small","max_model_len":8192}]}`)
	mock.Equal(t, model.(agent.WindowReporter).ContextWindow(t.Context(), "small"), 8192)
	server.Route("/v1/models", `{"data":[{"id":"small","max_model_len":4096}]}`)
	mock.Fails(t, model, mock.Hello(), agent.Overflow, "")
	mock.Equal(t, model.(agent.WindowReporter).ContextWindow(t.Context(), "small"), 4096)
}

func TestListModels(t *testing.T) {
	server, model := scriptedChat(t, nil)
	_, err := model.(agent.ModelLister).ListModels(t.Context())
	mock.Contains(t, err.Error(), "HTTP 404")

	server.Route("/v1/models", `{"data":[{"id":"small"},{"id":""},{"id":"large"},{"id":"small"}]}`)
	names, err := model.(agent.ModelLister).ListModels(t.Context())
	mock.Equal(t, err, nil)
	mock.Equal(t, names, []string{"large", "small"})
}
