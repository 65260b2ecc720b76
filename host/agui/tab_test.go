package agui_test

import (
	"fmt"
	"iter"
	"net/http"
	"slices"
	"strings"

	"github.com/refold/refold/host"
)

type chatMessage struct {
	ID         string     `json:"id"`
	Role       string     `json:"role"`
	Content    any        `json:"content,omitempty"`
	ToolCalls  []chatCall `json:"toolCalls,omitempty"`
	ToolCallID string     `json:"toolCallId,omitempty"`
	Error      string     `json:"error,omitempty"`
}

type chatCall struct {
	ID       string `json:"id"`
	Type     string `json:"type"`
	Function struct {
		Name      string `json:"name"`
		Arguments string `json:"arguments"`
	} `json:"function"`
}

// contents returns what a person reads of some messages.
func contents(messages []chatMessage) (texts []string) {
	for _, m := range messages {
		if text, _ := m.Content.(string); text != "" && (m.Role == "user" || m.Role == "assistant") {
			texts = append(texts, text)
		}
	}
	return texts
}

// tab is a page on the thread "t". It keeps its messages by the rules of AG-UI's official
// client, in the version that appends a call's arguments, and refuses the streams that it does.
type tab struct {
	*replica
	messages   []chatMessage
	interrupts []interruptBody

	open map[string]bool // messages and steps
	next func() (sseEvent, bool)
	drop func()
	seen stream
}

func (r *replica) open(messages ...chatMessage) *tab {
	return &tab{replica: r, messages: slices.Clone(messages)}
}

func user(content any) chatMessage {
	return chatMessage{ID: host.NewID().String(), Role: "user", Content: content}
}

func (p *tab) add(messages ...chatMessage) *tab {
	p.messages = append(p.messages, messages...)
	return p
}

// body returns a request with a new run id. members are further ones, each after a comma.
func (p *tab) body(members string) string {
	return fmt.Sprintf(`{"threadId":"t","runId":%q,"messages":%s%s}`, host.NewID(), asJSON(p.messages), members)
}

func (p *tab) start(members string) *tab { return p.send(p.body(members)) }

func (p *tab) send(body string) *tab {
	p.t.Helper()
	answer := p.post(body)
	if answer.status != http.StatusOK {
		p.t.Fatalf("the run got %d: %s", answer.status, answer.text())
	}
	next, stop := iter.Pull(answer.events())
	p.next, p.seen, p.open = next, nil, map[string]bool{}
	p.drop = func() { stop(); _ = answer.body.Close() }
	p.t.Cleanup(p.drop)
	return p
}

// until applies events through the first one of a type, or to the stream's end.
func (p *tab) until(eventType string) *tab {
	p.t.Helper()
	for e, ok := p.next(); ok; e, ok = p.next() {
		p.seen = append(p.seen, e)
		p.apply(e)
		if e.Type == eventType {
			break
		}
	}
	return p
}

func (p *tab) finish() stream {
	p.t.Helper()
	return p.until("").seen
}

func (p *tab) say(content any) stream { return p.add(user(content)).start("").finish() }

func (p *tab) shows(texts ...string) {
	p.t.Helper()
	equal(p.t, contents(p.messages), texts)
}

// isUpToDate checks that the tab has the thread's messages, and that one more run has nothing to give it.
func (p *tab) isUpToDate() {
	p.t.Helper()
	logged := p.thread().Messages
	for i := range min(len(logged), len(p.messages)) {
		logged[i].Error = p.messages[i].Error // No event gives a result its error.
	}
	equal(p.t, p.messages, logged)
	equal(p.t, len(p.start("").finish()), 2)
}

func (p *tab) index(id string) int {
	return slices.IndexFunc(p.messages, func(m chatMessage) bool { return m.ID == id })
}

// message returns the message with an id, and adds it if need be.
func (p *tab) message(id, role string) *chatMessage {
	if p.index(id) < 0 {
		p.add(chatMessage{ID: id, Role: role})
	}
	return &p.messages[p.index(id)]
}

func (p *tab) holderOf(call string) int {
	return slices.IndexFunc(p.messages, func(m chatMessage) bool {
		return slices.ContainsFunc(m.ToolCalls, func(c chatCall) bool { return c.ID == call })
	})
}

func (p *tab) check(holds bool, e sseEvent) {
	p.t.Helper()
	if !holds {
		p.t.Fatalf("a client would refuse %s %s, after %v", e.Type, e.MessageID+e.StepName, p.seen.types())
	}
}

func (p *tab) apply(e sseEvent) {
	p.t.Helper()
	name := e.MessageID + e.StepName
	switch e.Type {
	case "TEXT_MESSAGE_START", "REASONING_MESSAGE_START", "STEP_STARTED":
		p.check(!p.open[name], e)
		p.open[name] = true
		if e.MessageID != "" {
			p.message(e.MessageID, map[byte]string{'T': "assistant", 'R': "reasoning"}[e.Type[0]])
		}
	case "TEXT_MESSAGE_CONTENT", "REASONING_MESSAGE_CONTENT":
		p.check(p.open[name] && p.index(name) >= 0, e)
		m := p.message(e.MessageID, "")
		text, _ := m.Content.(string)
		m.Content = text + e.Delta
	case "TEXT_MESSAGE_END", "REASONING_MESSAGE_END", "STEP_FINISHED":
		p.check(p.open[name], e)
		delete(p.open, name)
	case "TOOL_CALL_START":
		p.check(p.holderOf(e.ToolCallID) < 0, e)
		call := chatCall{ID: e.ToolCallID, Type: "function"}
		call.Function.Name = e.ToolCallName
		m := p.message(e.ParentMessageID, "assistant")
		m.ToolCalls = append(slices.Clip(m.ToolCalls), call)
	case "TOOL_CALL_ARGS":
		calls := p.messages[p.holderOf(e.ToolCallID)].ToolCalls
		calls[len(calls)-1].Function.Arguments += e.Delta
	case "TOOL_CALL_RESULT":
		at := p.holderOf(e.ToolCallID) + 1
		p.check(at > 0 && p.index(e.MessageID) < 0, e)
		for at < len(p.messages) && p.messages[at].Role == "tool" {
			at++
		}
		p.messages = slices.Insert(p.messages, at, chatMessage{ID: e.MessageID, Role: "tool", ToolCallID: e.ToolCallID, Content: *e.Content})
	case "MESSAGES_SNAPSHOT":
		p.applySnapshot(e.Messages)
	case "RUN_FINISHED":
		p.check(len(p.open) == 0, e)
		p.interrupts = e.Outcome.Interrupts
	}
}

func (p *tab) applySnapshot(snapshot []chatMessage) {
	keepsReasoning := !slices.ContainsFunc(snapshot, func(m chatMessage) bool { return m.Role == "reasoning" })
	p.messages = slices.DeleteFunc(p.messages, func(held chatMessage) bool {
		isListed := slices.ContainsFunc(snapshot, func(m chatMessage) bool { return m.ID == held.ID })
		return !isListed && (held.Role != "reasoning" || !keepsReasoning)
	})
	for _, m := range snapshot {
		*p.message(m.ID, m.Role) = m
	}
}

func (p *tab) answering(payload string) string {
	if payload == "" {
		return fmt.Sprintf(`,"resume":[{"interruptId":%q,"status":"cancelled"}]`, p.interrupts[0].ID)
	}
	return fmt.Sprintf(`,"resume":[{"interruptId":%q,"status":"resolved","payload":%s}]`, p.interrupts[0].ID, payload)
}

// edit drops the messages after the one that starts with old, and gives that one a new text.
func (p *tab) edit(old, text string) *tab {
	i := slices.IndexFunc(p.messages, func(m chatMessage) bool {
		content, _ := m.Content.(string)
		return m.Role == "user" && strings.HasPrefix(content, old)
	})
	p.messages = p.messages[:i+1]
	p.messages[i].Content = text
	return p
}
