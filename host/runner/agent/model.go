package agent

import (
	"context"
	"encoding/json"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host/runner/agent/secret"
)

// Model is a language model behind one API. All of a host's sessions share it,
// so it must be safe for concurrent use.
//
// A Model only translates. The [Agent] has failed calls made again, times a silent stream out,
// judges an empty reply, keeps the context within the window and redacts errors.
type Model interface {
	// Info describes the model. It contacts nothing, and its answer never changes.
	Info() ModelInfo

	// Generate makes one attempt at one call, and returns when ctx ends. It
	// returns a nil error only if the reply is whole. A failure should be a
	// [*ModelError]; any other error fails the turn at once. The response's
	// Usage is counted even when there is an error.
	Generate(ctx context.Context, request *Request, stream Stream) (Response, error)
}

// ModelInfo describes a [Model].
type ModelInfo struct {
	// API names the wire format, such as "chat". Provider state is tagged with
	// it, so it must stay the same from one release to the next.
	API string
	// Name is the model to call for a session that has selected none.
	Name string
	// Account tells one endpoint and key from another, and reveals neither. After a 429,
	// a host slows all of its calls to that model with the same API and Account.
	Account string
	// Secrets are the model's credentials. They are removed from every tool result and error.
	Secrets secret.Set
}

// WindowReporter is a [Model] whose endpoint may say how many tokens a request can hold.
type WindowReporter interface {
	// ContextWindow returns the window of the named model, or 0 if the endpoint
	// does not say. It is called before and after every step, so it should
	// remember the endpoint's answer, and must give up quickly on a silent endpoint.
	ContextWindow(ctx context.Context, model string) int64
}

// ModelLister is a [Model] whose endpoint can name the models that it serves.
type ModelLister interface {
	// ListModels returns their names, sorted.
	ListModels(ctx context.Context) ([]string, error)
}

// Request is one call to a model. A [Model] must not change it.
type Request struct {
	Session event.ID // for APIs that route a prompt cache by a key
	Model   string   // never empty
	System  string
	// Summary says that the request is for a compaction's summary. It then has one user message and no tools.
	Summary bool

	// Messages suit the strictest chat templates:
	//
	//   - Each role is User or Assistant. The first message is the user's.
	//   - A user message is followed by an assistant message.
	//   - An assistant message with Results stands for the calls and then their
	//     results. It is followed by another assistant message, or is the last.
	//   - Any other assistant message has text, and is followed by a user message.
	//   - A user message has text or images, and a result's Output is never empty.
	//     The Output of a call that did not complete says so in words.
	//   - A call's Args are a JSON object, and its Tool matches [A-Za-z0-9_-]{1,64}.
	//   - A call's ID is as the model gave it, so it may be empty or repeated.
	//   - State is set only where this API and model made it.
	Messages []event.Message

	// Tools are what the model may call. There may be none although Messages hold calls.
	Tools      []ToolSpec
	Effort     event.Effort
	Generation event.Generation
}

// Stream receives a reply as it arrives. Its methods must not be called once
// [Model.Generate] has returned. Each of them puts off the stall timeout.
type Stream interface {
	// Text adds whole characters to the model's message.
	Text(text string)
	// Reasoning adds whole characters to the reasoning that the user is shown.
	Reasoning(text string)
	// EndMessage says that the text so far is a whole message, and that what follows is another.
	EndMessage()
	// Progress says that something else arrived, such as part of a call.
	Progress()
	// KeepAlive says that the server is still there. It is no progress, so it cannot hold a turn for ever.
	KeepAlive()
}

// Response is what a reply holds besides its streamed text.
type Response struct {
	// Calls are the tool calls, in order, each with only its ID, Tool and Args.
	// They are as the model wrote them: the [Agent] checks them.
	Calls []event.Call
	// Usage is nil if the endpoint did not report it.
	Usage *event.Usage
	// State is what the API wants sent back with this reply, such as signatures
	// or encrypted reasoning. It returns as the State of this reply's message.
	State json.RawMessage
}
