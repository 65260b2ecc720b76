package chat

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	openai "github.com/sashabaranov/go-openai"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/host"
)

// usageTimeout is how long to wait for the token counts that follow a finished answer.
const usageTimeout = 5 * time.Second

var (
	errStalled   = errors.New("the stream stalled")
	errMalformed = &failure{reason: "the model's stream held a malformed event", transient: true}
)

// chunk is one event of a stream. The library's type lacks "reasoning" and "error".
type chunk struct {
	Choices []struct {
		Delta struct {
			Content          string      `json:"content"`
			Refusal          string      `json:"refusal"`
			Reasoning        string      `json:"reasoning"`
			ReasoningContent string      `json:"reasoning_content"`
			ToolCalls        []callDelta `json:"tool_calls"`
		} `json:"delta"`
		FinishReason string `json:"finish_reason"`
	} `json:"choices"`
	Usage *openai.Usage    `json:"usage"`
	Error *json.RawMessage `json:"error"`
}

// completion is what one attempt has received. Its text goes straight to the step.
type completion struct {
	step   *host.Step
	calls  draftCalls
	usage  *event.Usage
	finish string
}

// whole reports whether the model stopped of its own accord, in any server's words.
func (c *completion) whole() bool {
	switch strings.ToLower(c.finish) {
	case "stop", "tool_calls", "function_call", "tool_use", "eos", "eos_token", "end_turn", "stop_sequence":
		return true
	}
	return false
}

// stream makes one attempt. Unless it returns nil, answer is not complete.
func (e *Endpoint) stream(ctx context.Context, call *request, answer *completion) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	// Only events reset this, so that keep-alive comments cannot hold a turn for ever.
	patience := e.cfg.StallTimeout
	watchdog := time.AfterFunc(patience, func() { cancel(errStalled) })
	defer watchdog.Stop()

	events, err := e.api(call).CreateChatCompletionStream(ctx, call.ChatCompletionRequest)
	if err != nil {
		if _, sent := errors.AsType[*failure](err); !sent {
			return &failure{kind: event.ConfigError, reason: "cannot call the model: " + e.secrets.explain(err)}
		}
		return cmp.Or(e.stalled(ctx), err)
	}
	defer func() { _ = events.Close() }()
	// Data lines are read as one text, since an event may take several of them, or have nothing in it.
	for values := json.NewDecoder(&pieces{next: events.RecvRaw}); ; {
		var data json.RawMessage
		if err := values.Decode(&data); errors.As(err, new(*json.SyntaxError)) {
			return errMalformed
		} else if err != nil {
			return e.ended(ctx, answer, events.Header(), err)
		}
		watchdog.Stop() // a slow session is no fault of the endpoint's
		if err := e.receive(answer, data); err != nil {
			return err
		}
		if answer.finish != "" {
			patience = min(patience, usageTimeout)
		}
		watchdog.Reset(patience)
	}
}

func (e *Endpoint) receive(answer *completion, data []byte) error {
	var c chunk
	if json.Unmarshal(data, &c) != nil {
		return errMalformed
	}
	if c.Error != nil {
		var reported openai.APIError
		_ = json.Unmarshal(*c.Error, &reported) // only for its code
		return e.streamError(errorText(*c.Error), reported.Code)
	}
	if c.Usage != nil {
		answer.usage = usageOf(c.Usage)
	}
	for _, choice := range c.Choices {
		delta := choice.Delta
		answer.step.Think(cmp.Or(delta.ReasoningContent, delta.Reasoning)) // some servers send both, alike
		answer.step.Say(delta.Content + delta.Refusal)
		for _, fragment := range delta.ToolCalls {
			if answer.calls.add(fragment); len(answer.calls) > fold.MaxCalls {
				return &failure{reason: fmt.Sprintf("the model made more than %d tool calls at once", fold.MaxCalls)}
			}
		}
		if answer.finish == "" || answer.whole() { // a closing "stop" does not undo a "length"
			answer.finish = cmp.Or(choice.FinishReason, answer.finish)
		}
	}
	return nil
}

// ended judges a stream that has stopped with err, which is io.EOF if it stopped cleanly.
func (e *Endpoint) ended(ctx context.Context, answer *completion, header http.Header, err error) error {
	if reported, ok := errors.AsType[*openai.APIError](err); ok {
		return e.streamError(reported.Message, reported.Code)
	}
	if _, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return &failure{reason: fmt.Sprintf("the model's stream exceeds %d MiB", maxBodyBytes>>20)}
	}
	if answer.whole() {
		return nil
	}
	switch answer.finish {
	case "length":
		return &failure{reason: "the model's answer was cut off at its token limit: raise the limit, or compact the session"}
	case "content_filter":
		return &failure{reason: "the endpoint's content filter cut off the answer"}
	case "":
		if strings.HasPrefix(header.Get("Content-Type"), "text/html") {
			return &failure{reason: "the model endpoint answered with a web page: check --base-url, which usually ends in /v1"}
		}
		return cmp.Or[error](e.stalled(ctx), &failure{reason: "the model's stream ended before its answer did", transient: true})
	default:
		return &failure{reason: "the model stopped early: " + e.secrets.quote(answer.finish), transient: true}
	}
}

func (e *Endpoint) stalled(ctx context.Context) error {
	if !errors.Is(context.Cause(ctx), errStalled) {
		return nil
	}
	return &failure{reason: fmt.Sprintf("the model endpoint sent nothing for %v", e.cfg.StallTimeout), transient: true}
}

// streamError describes an error event. Its code, if a number, is the HTTP status that came too late to send.
func (e *Endpoint) streamError(message string, code any) *failure {
	status, _ := code.(int)
	return &failure{
		reason:    "the model's stream reported an error: " + e.secrets.quote(message),
		transient: status < http.StatusBadRequest || transient(status),
	}
}

func usageOf(u *openai.Usage) *event.Usage {
	usage := &event.Usage{Input: int64(u.PromptTokens), Output: int64(u.CompletionTokens)}
	if details := u.PromptTokensDetails; details != nil {
		usage.Cached = int64(details.CachedTokens)
	}
	if details := u.CompletionTokensDetails; details != nil {
		usage.Reasoning = int64(details.ReasoningTokens)
	}
	return usage
}
