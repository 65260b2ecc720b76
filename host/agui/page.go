package agui

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/host"
)

// pageInput is the part of a request that is about the page, and not about the conversation.
type pageInput struct {
	tools []struct {
		Name        string          `json:"name"`
		Description string          `json:"description"`
		Parameters  json.RawMessage `json:"parameters"`
	}
	context []struct {
		Description string          `json:"description"`
		Value       json.RawMessage `json:"value"`
	}
	state json.RawMessage
}

// page returns what the session is told of the page.
func (in *pageInput) page() (page event.Page) {
	for _, tool := range in.tools {
		schema := `{"type":"object","properties":{}}`
		if !isBlank(tool.Parameters) {
			schema = string(tool.Parameters)
		}
		page.Tools = append(page.Tools, event.PageTool{Name: tool.Name, Description: tool.Description, Schema: event.JSON(schema)})
	}
	var paragraphs []string
	for _, entry := range in.context {
		value := string(entry.Value)
		_ = json.Unmarshal(entry.Value, &value) // It should be text. Any other value stays as it is spelled.
		paragraphs = append(paragraphs, entry.Description+":\n"+value)
	}
	if !isBlank(in.state) {
		paragraphs = append(paragraphs, "The application's state:\n"+string(in.state))
	}
	page.Context = strings.Join(paragraphs, "\n\n")
	return page
}

// isBlank reports whether a JSON value is absent, null or an empty object, which all mean "none" in AG-UI.
func isBlank(value json.RawMessage) bool {
	return string(value) == "null" || len(bytes.Trim(value, "{} \t\r\n")) == 0
}

// pageResults returns the client's last tool messages that answer calls of the page's own tools.
func (a *admission) pageResults() (results []fold.PageResult, err error) {
	if a.view == nil || a.view.Running() == nil {
		return nil, nil
	}
	open := a.view.Running().Calls
	for _, m := range a.input.messages[a.input.indexOfLast(roleAssistant)+1:] {
		callID := member[host.ID](m, m.toolCallID)
		if m.role != roleTool || !slices.ContainsFunc(open, func(call host.Item) bool { return call.ID == callID && call.Call.ByClient }) {
			continue
		}
		output, err := a.inputOf(m)
		if err != nil {
			return nil, err
		}
		failure := member[string](m, m.failure)
		if !strings.Contains(output.Text, failure) {
			output.Text = strings.TrimSpace(fmt.Sprint(failure, "\n", output.Text))
		}
		results = append(results, fold.PageResult{Call: callID, Output: output, Failed: failure != ""})
	}
	return results, nil
}
