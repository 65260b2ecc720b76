package chat_test

import (
	"bytes"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
	"github.com/refold/refold/host/runner/chat"
)

func finishes(reason string) string {
	return `{"choices":[{"delta":{},"finish_reason":"` + reason + `"}]}`
}

func TestBrokenStreamIsRetried(t *testing.T) {
	half := text("half")
	for name, broken := range map[string]http.HandlerFunc{
		"dropped":          dropsAfter(half),
		"no finish reason": streams(half, "[DONE]"),
		"error object":     streams(half, `{"error":{"message":"oops `+apiKey+`"}}`, stop),
		"error string":     streams(half, `{"error":"oops"}`, stop),
		"error in a chunk": streams(half, `{"id":"x","error":{"message":"`+apiKey+`","code":502}}`, stop),
		"error at the end": streams(half, stop, `{"error":{"message":"oops"}}`),
		"malformed":        streams(half, `{"choices":[`, stop),
		"aborted":          streams(half, finishes("abort")),
	} {
		t.Run(name, func(t *testing.T) {
			m := newModel(t, broken)
			w := open(t, m, setup{})
			w.completes()
			equal(t, w.items(event.AgentMessage), []string{"failed: half", "completed: done"})
			equal(t, len(all[*event.RetryScheduled](w)), 1)
			lacks(t, w.everything(), apiKey)
		})
	}
}

func TestStall(t *testing.T) {
	silent := func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }
	m := newModel(t, silent, hangsAfter(), hangsAfter(text("half")), hangsAfter(text("half")))
	failure := open(t, m, setup{Config: chat.Config{StallTimeout: 30 * time.Millisecond}}).turn().Error
	equal(t, failure, &event.TurnError{Kind: event.ModelError, Message: "after 4 attempts, the model endpoint sent nothing for 30ms", Retryable: true})
}

func TestFinishedAnswerOutlivesItsStream(t *testing.T) {
	keepsAlive := func(w http.ResponseWriter, r *http.Request) {
		_, _ = w.Write(bytes.Repeat([]byte(": busy\r\n\r\n"), 1000))
		dropsAfter(text("whole"), stop)(w, r)
	}
	equal(t, open(t, newModel(t, keepsAlive), setup{}).completes(), "whole")
}

func TestLastingFailureIsNotRetried(t *testing.T) {
	elsewhere := newModel(t)
	endless := func(w http.ResponseWriter, _ *http.Request) {
		for block, err := bytes.Repeat([]byte("x"), 1<<20), error(nil); err == nil; {
			_, err = w.Write(block)
		}
	}
	for name, c := range map[string]struct {
		answer http.HandlerFunc
		kind   event.ErrorKind
		says   string
	}{
		"length":     {streams(text("half"), finishes("length"), stop), event.ModelError, "token limit"},
		"filter":     {streams(text("half"), finishes("content_filter")), event.ModelError, "content filter"},
		"400":        {answers(400, `{"error":"too long"}`), event.ModelError, "HTTP 400 (too long)"},
		"late 400":   {streams(`{"error":{"message":"too long","code":400}}`), event.ModelError, "too long"},
		"401":        {answers(401, `{"error":{"message":"bad key `+apiKey+`"}}`), event.AuthRequired, "(bad key [redacted]): set REFOLD_API_KEY"},
		"key at cut": {answers(403, strings.Repeat("x", 1015)+apiKey), event.ModelError, "HTTP 403"},
		"404":        {answers(404, "nothing here"), event.ModelError, "--base-url"},
		"web page":   {answers(200, "<html>", "Content-Type", "text/html"), event.ModelError, "--base-url"},
		"redirect":   {answers(307, "", "Location", elsewhere.URL+"/v1/chat/completions"), event.ModelError, "redirect"},
		"endless":    {endless, event.ModelError, "64 MiB"},
		"many calls": {calls(slices.Repeat([]string{"f", "{}"}, 257)...), event.ModelError, "256 tool calls"},
	} {
		t.Run(name, func(t *testing.T) {
			m := newModel(t, c.answer)
			w := open(t, m, setup{})
			failure := w.turn().Error
			equal(t, failure.Kind, c.kind)
			contains(t, failure.Message, c.says)
			equal(t, len(m.seen()), 1)
			lacks(t, strings.Join(w.items(event.AgentMessage), ""), "completed")
			lacks(t, w.everything(), apiKey[:7])
		})
	}
	equal(t, len(elsewhere.seen()), 0)
}

func TestRedirectOnTheSameOriginKeepsTheRequest(t *testing.T) {
	m := newModel(t, answers(307, "", "Location", "/v1/chat/completions"))
	start := host.StartOptions{OpenOptions: host.OpenOptions{Settings: event.Settings{Generation: &event.Generation{Temperature: new(0.0)}}}}
	open(t, m, setup{start: start}).completes()
	equal(t, m.seen()[1].body, m.seen()[0].body)
}

func TestBackoff(t *testing.T) {
	m := newModel(t, answers(429, "", "Retry-After", "7"), answers(500, ""), answers(503, ""), answers(502, ""))
	w := open(t, m, setup{})
	equal(t, w.turn().Error.Retryable, true)
	equal(t, len(m.seen()), 4)
	for i, retry := range all[*event.RetryScheduled](w) {
		least := []time.Duration{7 * time.Second, time.Second, 2 * time.Second}[i]
		if waited := w.waits[i]; waited < least || waited > least*5/4 || waited.Milliseconds() != retry.DelayMs {
			t.Errorf("retry %d announced %d ms and waited %v, want about %v", i, retry.DelayMs, waited, least)
		}
		equal(t, []int{retry.Attempt, retry.MaxAttempts, retry.HTTPStatus}, []int{i + 1, 4, []int{429, 500, 503}[i]})
	}
	equal(t, len(w.waits), 3)
}

func TestCredentialsInTheBaseURL(t *testing.T) {
	hangsUp := func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }
	m := newModel(t, hangsUp, answers(400, "no use: hunter2 token-in-query"))
	base := strings.Replace(m.URL, "//", "//me:hunter2@", 1) + "/v1/?key=token-in-query"
	w := open(t, m, setup{Config: chat.Config{BaseURL: base}})
	contains(t, w.turn().Error.Message, "no use")
	equal(t, m.last().query, "key=token-in-query")
	contains(t, all[*event.RetryScheduled](w)[0].Reason, "cannot reach")
	lacks(t, w.everything(), "hunter2", "token-in-query")
}

func TestCancelKeepsWhatWasStreamed(t *testing.T) {
	w := open(t, newModel(t, hangsAfter(text("partial"))), setup{})
	turn := w.begin("go")
	await(w, func(item *event.ItemStarted) bool { return item.Type == event.AgentMessage })
	w.do(host.Cancel{Turn: turn})
	w.completes()
	equal(t, w.items(event.AgentMessage), []string{"cancelled: partial", "completed: done"})
	equal(t, len(all[*event.RetryScheduled](w)), 0)
}

func TestEverySpellingOfAValidStreamGivesTheWholeAnswer(t *testing.T) {
	const body = "\uFEFF" + `data: {"error":null,"choices":[{"delta":{"content":"who"}}]}` + "\r\n\r\ndata:\n\n" +
		`data: {"choices":` + "\n" + `data: [{"delta":{"content":"le"},"finish_reason":"stop"}]}` + "\n\n"
	equal(t, open(t, newModel(t, answers(http.StatusOK, body)), setup{}).completes(), "whole")
}
