// Package agenttest helps to test an agent without a real model, and to test
// what it does when its host dies.
//
// A [Model] replies as a function of the conversation. A [Host] is a real host
// on a real data directory, which a test can crash at a chosen [Point] and restart.
package agenttest

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host/runner/agent"
)

// Model is an [agent.Model] whose replies a function chooses. Like a real model
// it should go by the conversation alone. Then any number of sessions can share
// it, and a call that a crash has cut gets the same reply from the next host.
type Model func(Conversation) Reply

// Conversation is what a [Model] has been asked.
type Conversation struct {
	*agent.Request

	// Prompt is the text of the last user message.
	Prompt string
	// Replies counts the model's replies since that message.
	Replies int
	// Results are those of the calls that it has made since then, in order.
	Results []event.Result
}

// LastOutput returns what the model was shown of the latest of Results, or "" if there are none.
func (c Conversation) LastOutput() string {
	if len(c.Results) == 0 {
		return ""
	}
	return c.Results[len(c.Results)-1].Output
}

// Reply is what a [Model] does with one request. [Say], [Call] and [Fail] make the usual ones.
type Reply struct {
	Reasoning string
	Text      string
	agent.Response
	// Err fails the attempt, after Reasoning and Text have been streamed.
	Err error
}

// Say returns a reply that is only text.
func Say(text string) Reply { return Reply{Text: text} }

// Call returns a reply that calls a tool. args is the JSON text of its arguments.
func Call(tool, args string) Reply { return Reply{}.And(tool, args) }

// And returns the reply with one more call.
func (r Reply) And(tool, args string) Reply {
	call := event.Call{ID: fmt.Sprint("call", len(r.Calls)+1), Tool: tool, Args: event.JSON(args)}
	r.Calls = append(slices.Clip(r.Calls), call)
	return r
}

// Fail returns a reply that fails as a real endpoint might.
func Fail(class agent.ErrorClass, message string) Reply {
	return Reply{Err: &agent.ModelError{Class: class, Message: message}}
}

// Script returns a model that gives the replies in order, and starts again at each
// user message. It fails a turn that asks for more. It answers a compaction with a fixed summary.
func Script(replies ...Reply) Model {
	return func(c Conversation) Reply {
		switch {
		case c.Summary:
			return Say("The conversation followed a script.")
		case c.Replies >= len(replies):
			return Fail(agent.Permanent, fmt.Sprintf("the script has %d replies, and the turn asked for another", len(replies)))
		}
		return replies[c.Replies]
	}
}

// Info implements [agent.Model].
func (Model) Info() agent.ModelInfo { return agent.ModelInfo{API: "agenttest", Name: "scripted"} }

// Generate implements [agent.Model]. It streams a word at a time. Unless the
// reply states its usage, four bytes of the messages count as one token.
func (m Model) Generate(ctx context.Context, request *agent.Request, stream agent.Stream) (agent.Response, error) {
	if err := ctx.Err(); err != nil {
		return agent.Response{}, err
	}
	reply := m(newConversation(request))
	for word := range strings.SplitAfterSeq(reply.Reasoning, " ") {
		stream.Reasoning(word)
	}
	for word := range strings.SplitAfterSeq(reply.Text, " ") {
		stream.Text(word)
	}
	if reply.Usage == nil && reply.Err == nil {
		reply.Usage = &event.Usage{Input: Tokens(request), Output: int64(len(reply.Text)/bytesPerToken + 1)}
	}
	return reply.Response, reply.Err
}

const bytesPerToken = 4

// Tokens returns how many tokens a [Model] counts for a request: one for every four
// bytes of its prompt, tools and messages. A model can compare it with a window of its own.
func Tokens(request *agent.Request) int64 {
	tools, _ := json.Marshal(request.Tools)
	bytes := len(request.System) + len(tools)
	for _, message := range request.Messages {
		bytes += len(message.Text)
		for _, result := range message.Results {
			bytes += len(result.Call.Tool) + len(result.Call.Args) + len(result.Output)
		}
	}
	return int64(bytes / bytesPerToken)
}

func newConversation(request *agent.Request) Conversation {
	c := Conversation{Request: request}
	for _, message := range request.Messages {
		if message.Role == event.User {
			c = Conversation{Request: request, Prompt: message.Text}
			continue
		}
		c.Replies++
		c.Results = append(c.Results, message.Results...)
	}
	return c
}
