package endpointtest

import (
	"encoding/json"
	"errors"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host/runner/agent"
)

// Reply is all that one attempt gave.
type Reply struct {
	agent.Response
	Err                         error
	Said, Thought               string
	ProgressReported, KeptAlive int
}

// Text implements [agent.Stream].
func (r *Reply) Text(text string) { r.Said += text }

// Reasoning implements [agent.Stream].
func (r *Reply) Reasoning(text string) { r.Thought += text }

// EndMessage implements [agent.Stream]. It shows in Said as a blank line, as it does in a session's context.
func (r *Reply) EndMessage() { r.Said += "\n\n" }

// KeepAlive implements [agent.Stream].
func (r *Reply) KeepAlive() { r.KeptAlive++ }

// Progress implements [agent.Stream].
func (r *Reply) Progress() { r.ProgressReported++ }

// Hello returns the first request of a conversation, which offers the tool "look".
func Hello() *agent.Request {
	return &agent.Request{
		Model:    "small",
		System:   "Be brief.",
		Messages: []event.Message{{Role: event.User, Text: "hello"}},
		Tools:    []agent.ToolSpec{{Name: "look", Description: "Looks.", Schema: json.RawMessage(`{"type":"object","properties":{"at":{"type":"string"}}}`)}},
	}
}

// AfterForeignCalls returns a request whose history has calls that another model
// made: they have no provider state, and ids that are missing, repeated or unusual.
func AfterForeignCalls() *agent.Request {
	request := Hello()
	for _, id := range []string{"call_0", "call_0", "", "functions.look:3", strings.Repeat("x", 80)} {
		call := event.Call{ID: id, Tool: "look", Args: "{}"}
		result := event.Result{Call: call, Status: event.Completed, Output: "seen"}
		request.Messages = append(request.Messages, event.Message{Role: event.Assistant, Results: []event.Result{result}})
	}
	return request
}

// AfterAResultWithAnImage returns a request that ends with such a result.
func AfterAResultWithAnImage() *agent.Request {
	request := AfterForeignCalls()
	request.Messages = request.Messages[:2]
	request.Messages[1].Results[0].Images = []event.Image{{MediaType: "image/gif", Data: []byte("GIF")}}
	return request
}

// Try makes one attempt.
func Try(t testing.TB, model agent.Model, request *agent.Request) *Reply {
	reply := &Reply{}
	reply.Response, reply.Err = model.Generate(t.Context(), request, reply)
	return reply
}

// Succeeds makes an attempt that must succeed.
func Succeeds(t testing.TB, model agent.Model, request *agent.Request) *Reply {
	t.Helper()
	reply := Try(t, model, request)
	if reply.Err != nil {
		t.Fatal(reply.Err)
	}
	return reply
}

// Fails makes an attempt that must fail in the given class, with the given words in its message.
func Fails(t testing.TB, model agent.Model, request *agent.Request, class agent.ErrorClass, words string) agent.ModelError {
	t.Helper()
	reply := Try(t, model, request)
	failure, ok := errors.AsType[*agent.ModelError](reply.Err)
	if !ok || failure.Class != class || !strings.Contains(failure.Message, words) {
		t.Fatalf("got %#v, want class %d and the words %q", reply.Err, class, words)
	}
	if strings.Contains(failure.Message, Key[:7]) {
		t.Errorf("the error holds some of the key: %s", failure.Message)
	}
	Equal(t, len(reply.Calls), 0)
	return *failure
}

// Record adds a reply to a request, as an agent does. Each of its calls has the result "seen".
func Record(request *agent.Request, reply *Reply) {
	message := event.Message{Role: event.Assistant, Text: reply.Said}
	if reply.State != nil {
		message.State = &event.ProviderState{Model: request.Model, Data: event.JSON(reply.State)}
	}
	for _, call := range reply.Calls {
		message.Results = append(message.Results, event.Result{Call: call, Status: event.Completed, Output: "seen"})
	}
	request.Messages = append(request.Messages, message)
	if len(reply.Calls) == 0 {
		request.Messages = append(request.Messages, event.Message{Role: event.User, Text: "go on"})
	}
}

// Equal reports a difference.
func Equal[T any](t testing.TB, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

// Contains reports each part that text lacks.
func Contains(t testing.TB, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%s is missing from:\n%s", part, text)
		}
	}
}

// Lacks reports each part that text has.
func Lacks(t testing.TB, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if strings.Contains(text, part) {
			t.Errorf("%s should not be in:\n%s", part, text)
		}
	}
}
