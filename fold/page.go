package fold

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/refold/refold/eventlog/event"
)

// Limits on a turn's [event.Page].
const (
	MaxPageTools        = 64
	MaxPageToolBytes    = 256 << 10 // of all its tools together
	MaxPageContextBytes = 256 << 10
)

// PageResult is a page's answer to a call of one of its tools.
type PageResult struct {
	Call   event.ID    `json:"call"`
	Output event.Input `json:"output"`
	Failed bool        `json:"failed"`
}

// UpdatePage is what a page says while a turn is under way: the results of its tools, and how it looks now.
// A result for any call but one that waits for the page is ignored, so a client can never answer for the server's tools.
type UpdatePage struct {
	Turn    event.ID     `json:"turn"`
	Page    event.Page   `json:"page"`
	Results []PageResult `json:"results"`
}

// Method implements [Command].
func (UpdatePage) Method() event.Method { return "turn/updatePage" }
func (c UpdatePage) payload() []byte    { return encode(c) }

func (c UpdatePage) validate() error {
	return cmp.Or(checkID("turnId", c.Turn), checkPage(c.Page), checkPageResults(c.Results))
}

func (c UpdatePage) clone() Command {
	c.Page.Tools, c.Results = slices.Clone(c.Page.Tools), clonePageResults(c.Results)
	return c
}

func (c UpdatePage) decide(t *tx, id event.ID) event.CommandSettled {
	if !t.isRunning(c.Turn) {
		return event.CommandSettled{Outcome: event.Noop}
	}
	t.changePage(c.Page)
	t.answerPageCalls(id, c.Results)
	return event.CommandSettled{Outcome: event.Accepted, Subject: c.Turn}
}

func (t *tx) changePage(page event.Page) {
	if page.Context != t.Turn.Page.Context || !slices.Equal(page.Tools, t.Turn.Page.Tools) {
		t.emit((*event.PageChanged)(&page))
	}
}

// answerPageCalls ends the calls that wait for these results, and reports whether there were any.
func (t *tx) answerPageCalls(command event.ID, results []PageResult) (answered bool) {
	for _, result := range results {
		call := t.openCall(result.Call)
		if call == nil || !call.Item.Call.ByClient || call.Wait == nil {
			continue
		}
		item := call.Item
		item.Command, item.Origin = command, result.Output.Origin
		t.endWaitOf(call)
		t.endWithAnswer(item, result.Output, result.Failed)
		answered = true
	}
	return answered
}

// answerBeforePrompt records the results that came with a new prompt. The user has moved on, so the model is not called for them alone.
func (t *tx) answerBeforePrompt(command event.ID, results []PageResult) {
	if t.answerPageCalls(command, results) && len(t.Turn.Calls) == 0 {
		t.stop(event.Cancelled, reasonReplaced)
	}
}

func (s *State) applyPage(page *event.PageChanged) rule {
	if s.Turn == nil || checkPage(event.Page(*page)) != nil {
		return "a page is a running turn's, and is within the limits"
	}
	s.Turn.Page = event.Page(*page)
	return noneBroken
}

func checkPage(page event.Page) error {
	if len(page.Tools) > MaxPageTools || page.ToolBytes() > MaxPageToolBytes {
		return &InvalidError{"a page", fmt.Sprintf("can have at most %d tools, of %d KiB together", MaxPageTools, MaxPageToolBytes>>10)}
	}
	for _, tool := range page.Tools {
		if err := checkPageTool(tool); err != nil {
			return err
		}
	}
	return checkText("a page's context", page.Context, MaxPageContextBytes)
}

func checkPageTool(tool event.PageTool) error {
	const (
		maxNameBytes   = 64
		nameCharacters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-"
	)
	field := fmt.Sprintf("the page's tool %.64q", tool.Name)
	if tool.Name == "" || len(tool.Name) > maxNameBytes || strings.Trim(tool.Name, nameCharacters) != "" {
		return &InvalidError{field, fmt.Sprintf("needs a name of 1 to %d letters, digits, _ or -", maxNameBytes)}
	}
	if !strings.HasPrefix(string(tool.Schema), "{") || !json.Valid([]byte(tool.Schema)) {
		return &InvalidError{field, "needs a JSON object as the schema of its arguments"}
	}
	return checkText(field, tool.Description+string(tool.Schema), MaxPageToolBytes)
}

func checkPageResults(results []PageResult) error {
	if len(results) > MaxCalls {
		return &InvalidError{"a page", fmt.Sprintf("can answer at most %d calls at once", MaxCalls)}
	}
	for _, result := range results {
		asJobResult := CompleteCall{Call: result.Call, Result: result.Output.Text, Images: result.Output.Images}
		if err := cmp.Or(asJobResult.validate(), checkOrigin(result.Output.Origin)); err != nil {
			return err
		}
	}
	return nil
}

func clonePageResults(results []PageResult) []PageResult {
	results = slices.Clone(results)
	for i := range results {
		results[i].Output = results[i].Output.Clone()
	}
	return results
}
