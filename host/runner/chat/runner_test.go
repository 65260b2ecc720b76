package chat_test

import (
	"encoding/json"
	"errors"
	"net/http"
	"testing"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/host"
	"github.com/refold/refold/host/runner/chat"
)

func pinned(config host.RlmSessionConfig) host.StartOptions {
	return host.StartOptions{OpenOptions: host.OpenOptions{Plugins: config.Options()}}
}

func TestStreamsTextReasoningAndUsage(t *testing.T) {
	inBothStores(t, func(t *testing.T, store eventlog.Store) {
		m := newModel(t, streams(
			delta(`{"reasoning_content":"one "}`), delta(`{"reasoning":"two "}`), delta(`{"reasoning":"three","reasoning_content":"three"}`),
			text("Hello, "), text("wörld"), stop, usage, "[DONE]"))
		w := open(t, m, setup{store: store})
		result := w.turn()
		equal(t, result.Answer, "Hello, wörld")
		equal(t, result.Usage, &event.Usage{Input: 11, Output: 7, Cached: 5, Reasoning: 3})
		equal(t, w.items(event.Reasoning), []string{"completed: one two three"})
		equal(t, m.last().header.Get("Authorization"), "Bearer "+apiKey)
		contains(t, m.last().body, `"model":"small"`, `"include_usage":true`)
		lacks(t, m.last().body, "temperature", "top_p", "max_tokens", "reasoning_effort", "lashlang")

		w.completes()
		contains(t, m.last().body, "Hello, wörld")
		lacks(t, m.last().body, "three")
	})
}

func TestSettingsAndInputReachTheModel(t *testing.T) {
	m := newModel(t)
	start := pinned(host.RlmSessionConfig{FinalAnswerFormat: &fold.FinalAnswerFormat{Kind: fold.CustomFormat, Guidance: "in haiku"}})
	start.Model = "large"
	start.Settings = event.Settings{Prompt: new("You are Ada."), Generation: &event.Generation{Temperature: new(0.0), TopP: new(0.9), MaxTokens: 99}}
	w := open(t, m, setup{start: start})
	w.end(w.do(host.StartTurn{Effort: "high", Input: host.Input{Text: "look", Images: []event.Image{{MediaType: "image/png", Data: []byte("png")}}}}))
	contains(t, m.last().body, `"model":"large"`, `"temperature":0,`, `"top_p":0.9,`, `"max_tokens":99`, `"reasoning_effort":"high"`, "data:image/png;base64,cG5n")
	contains(t, m.last().Messages[0].Content.(string), "You are Ada.", "in haiku")

	w.do(host.SetModel{Model: "gpt-5"})
	w.completes()
	contains(t, m.last().body, `"model":"gpt-5"`, `"max_completion_tokens":99`)
}

func TestNoModel(t *testing.T) {
	m := newModel(t)
	runner := must(must(chat.New(chat.Config{BaseURL: m.URL})).NewRunner(t.Context(), host.Binding{}))
	_, err := runner.Step(t.Context(), &host.Step{})
	failure, _ := errors.AsType[*event.TurnError](err)
	equal(t, failure.Kind, event.ConfigError)
	contains(t, failure.Message, "--model")
}

func TestCompaction(t *testing.T) {
	m := newModel(t, says("ancient history"), says("THE SUMMARY"))
	w := open(t, m, setup{})
	w.completes()
	w.do(host.Compact{})
	await(w, func(item *event.ItemEnded) bool { return item.Type == event.Compaction })
	equal(t, m.last().toolNames(), nil)
	contains(t, m.last().body, "ancient history")
	w.completes()
	contains(t, m.last().body, "THE SUMMARY")
	lacks(t, m.last().body, "ancient history")
}

func TestAskUser(t *testing.T) {
	m := newModel(t, calls("ask_user", `{"options":["x"]}`), calls("ask_user", `{"question":"Which?","options":["A","B","A",""]}`))
	w := open(t, m, setup{mode: event.DenyUnmatched})
	turn := w.begin("choose")
	prompt := await[*event.PromptRequested](w)
	equal(t, prompt.Call.Questions, []event.Question{{ID: "q1", Text: "Which?", Options: []string{"A", "B"}}})
	w.do(host.AnswerPrompt{Prompt: prompt.Prompt, Answers: []event.Answer{{Question: "q1", Label: "B"}}})
	equal(t, w.end(turn).Terminal, event.Completed)
	results := w.items(event.ToolCall)
	contains(t, results[0], "failed: ask_user takes")
	contains(t, results[1], "completed: ", "B")
}

func TestFinishRequired(t *testing.T) {
	const good = `{"value": {"total": 9007199254740993}}`
	schema := `{"properties":{"total":{"$ref":"#/$defs/n"}},"required":["total"],"$defs":{"n":{"type":"integer"}}}`
	m := newModel(t, says("prose"), calls("finish", `{"value":{"total":"many"}}`), calls("finish", `{}`),
		calls("finish", good, "other", "{}"), calls("finish", good))
	w := open(t, m, setup{mode: event.DenyUnmatched,
		start: pinned(host.RlmSessionConfig{Termination: &fold.Termination{Kind: fold.FinishRequired, Schema: json.RawMessage(schema)}})})
	equal(t, w.completes(), `{"total":9007199254740993}`)

	correction := m.seen()[1].Messages[3]
	equal(t, correction.Role, "user")
	contains(t, correction.Content.(string), "finish")
	results := w.items(event.ToolCall)
	equal(t, len(results), 4)
	contains(t, results[0], "failed: ", "/total", "integer")
	contains(t, results[1], "failed: ", `needs a "value"`)
	contains(t, results[2], "failed: ", "only call")

	// The schema on offer must work where it was put.
	offered := must(fold.Termination{Schema: m.last().Tools[1].Function.Parameters}.Validator())
	equal(t, offered(good), nil)
	equal(t, offered(`{"value":{"total":"many"}}`) != nil, true)

	equal(t, w.turn().Error.Kind, event.StepLimit)
}

func TestModels(t *testing.T) {
	for name, c := range map[string]struct {
		answer http.HandlerFunc
		want   []string
	}{
		"listed":  {answers(200, `{"data":[{"id":"b"},{"id":"a"},{"id":"b"},{}]}`), []string{"a", "b"}},
		"none":    {answers(200, `{"data":[]}`), []string{"small"}},
		"missing": {answers(404, ""), []string{"small"}},
		"garbage": {answers(200, "<html>"), []string{"small"}},
	} {
		t.Run(name, func(t *testing.T) {
			ids, fromEndpoint := must(chat.New(chat.Config{BaseURL: newModel(t, c.answer).URL, Model: "small"})).Models(t.Context())
			equal(t, ids, c.want)
			equal(t, fromEndpoint, name == "listed")
		})
	}
}
