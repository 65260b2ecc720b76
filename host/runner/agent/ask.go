package agent

import (
	"encoding/json"
	"errors"
	"slices"
	"strings"

	"github.com/refold/refold/eventlog/event"
)

const (
	askUserTool = "ask_user"

	// maxAskBytes keeps a prompt, however it is escaped, under the limit at which a session fails the turn.
	maxAskBytes = 32 << 10
)

var askUserSpec = ToolSpec{
	Name:        askUserTool,
	Description: "Ask the user a question and wait for the answer. Use it only when you cannot go on without one.",
	Schema: json.RawMessage(`{
		"type": "object",
		"properties": {
			"question": {"type": "string"},
			"options": {"type": "array", "items": {"type": "string"}, "description": "Answers to choose from. The user may write another."}
		},
		"required": ["question"]
	}`),
}

// parseQuestions reads the arguments of ask_user.
func parseQuestions(args event.JSON) ([]event.Question, error) {
	if len(args) > maxAskBytes {
		return nil, errors.New("the question is too long: ask a shorter one")
	}
	var ask struct {
		Question string   `json:"question"`
		Options  []string `json:"options"`
	}
	err := json.Unmarshal([]byte(args), &ask)
	if err != nil || strings.TrimSpace(ask.Question) == "" {
		return nil, errors.New(`ask_user takes a "question", which is text, and optional "options", an array of strings`)
	}
	question := event.Question{Text: ask.Question}
	// An answer names an option by its label, so each must be distinct.
	for _, option := range ask.Options {
		if strings.TrimSpace(option) != "" && !slices.Contains(question.Options, option) {
			question.Options = append(question.Options, option)
		}
	}
	return []event.Question{question}, nil
}
