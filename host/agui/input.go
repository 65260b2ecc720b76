package agui

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"os"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/refold/refold/host"
	"github.com/refold/refold/host/internal/adapter"
)

// runInput is the part of AG-UI's RunAgentInput that is read. A client's state, context and tools are not.
type runInput struct {
	ThreadID string         `json:"threadId"`
	RunID    string         `json:"runId"`
	Messages []inputMessage `json:"messages"`
	Resume   []resumeEntry  `json:"resume"`
}

type inputMessage struct {
	Role      string          `json:"role"`
	Content   json.RawMessage `json:"content"`
	ToolCalls []struct {
		ID string `json:"id"`
	} `json:"toolCalls"`
	ToolCallID string `json:"toolCallId"`
}

func readRunInput(w http.ResponseWriter, r *http.Request) (*runInput, error) {
	tooLarge := refuse(http.StatusRequestEntityTooLarge, "a request may have at most 10 MiB: send only the newest message, since the server has the history")
	if r.ContentLength > adapter.MaxFrameBytes {
		return nil, tooLarge
	}
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, adapter.MaxFrameBytes))
	switch {
	case is[*http.MaxBytesError](err):
		return nil, tooLarge
	case errors.Is(err, os.ErrDeadlineExceeded):
		return nil, refuse(http.StatusRequestTimeout, "the request's body did not arrive within %v", bodyTimeout)
	case err != nil:
		return nil, badRequest("the request's body cannot be read: %v", err)
	}
	clearBodyDeadline(w)
	return parseRunInput(body)
}

func parseRunInput(body []byte) (*runInput, error) {
	if !utf8.Valid(body) {
		return nil, badRequest("the request's body is not UTF-8 text")
	}
	if adapter.TooDeep(body) {
		return nil, badRequest("the request's JSON nests deeper than %d levels", adapter.MaxDepth)
	}
	var input runInput
	if err := json.Unmarshal(bytes.TrimPrefix(body, []byte("\uFEFF")), &input); err != nil {
		return nil, malformed("the request's body", err)
	}
	switch {
	case input.ThreadID == "":
		return nil, badRequest("threadId is required")
	case input.RunID == "":
		return nil, badRequest("runId is required")
	case len(input.Resume) > 1:
		return nil, badRequest("resume has %d entries, and a thread has one interrupt at a time", len(input.Resume))
	}
	return &input, nil
}

// malformed describes an error of the JSON decoder without naming Go's types.
func malformed(what string, err error) error {
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return badRequest("%s has a JSON %s where it cannot be, at %s", what, mismatch.Value, cmp.Or(mismatch.Field, "the top"))
	}
	return badRequest("%s is not valid JSON: %v", what, err)
}

// prompt returns the newest user message.
func (in *runInput) prompt() (host.Input, error) {
	for _, message := range slices.Backward(in.Messages) {
		if message.Role == "user" {
			return parseContent(message.Content)
		}
	}
	return host.Input{}, badRequest(`messages has none whose role is "user", and there is no resume`)
}

// hasPromptAfterInterrupt reports whether the user has written since the call that
// was interrupted. Otherwise the newest user message is the interrupted turn's own prompt.
func (in *runInput) hasPromptAfterInterrupt() bool {
	if len(in.Messages) == 0 || in.Messages[len(in.Messages)-1].Role != "user" {
		return false
	}
	answered := map[string]bool{}
	for _, message := range slices.Backward(in.Messages) {
		answered[message.ToolCallID] = true
		if message.Role != "assistant" {
			continue
		}
		for _, call := range message.ToolCalls {
			if !answered[call.ID] {
				return true
			}
		}
		return false
	}
	return false
}

// contentPart is a part of a user message, in either direction.
type contentPart struct {
	Type   string      `json:"type"`
	Text   string      `json:"text,omitzero"`
	Source imageSource `json:"source,omitzero"`

	// Before AG-UI 1.0 an image was a part of type "binary", with these.
	MimeType string `json:"mimeType,omitzero"`
	Data     string `json:"data,omitzero"`
}

type imageSource struct {
	Type     string `json:"type"`
	Value    string `json:"value"`
	MimeType string `json:"mimeType"`
}

func parseContent(content json.RawMessage) (host.Input, error) {
	var input host.Input
	if err := json.Unmarshal(content, &input.Text); err == nil {
		return input, nil
	}
	var parts []contentPart
	if err := json.Unmarshal(content, &parts); err != nil {
		return input, badRequest("a user message's content must be a string or a list of parts")
	}
	var texts []string
	for _, part := range parts {
		if part.Type == "text" {
			texts = append(texts, part.Text)
			continue
		}
		image, err := part.image()
		if err != nil {
			return input, err
		}
		input.Images = append(input.Images, image)
	}
	input.Text = strings.Join(texts, "\n")
	return input, nil
}

// image reads a part that holds an image's bytes. The server fetches no URL for a client.
func (p contentPart) image() (host.Image, error) {
	var mediaType, encoded string
	switch {
	case p.Type == "binary" && p.Data != "":
		mediaType, encoded = p.MimeType, p.Data
	case p.Type != "image" && p.Type != "binary":
		return host.Image{}, badRequest("a user message can hold text and images, and not a part of type %.50q", p.Type)
	case p.Source.Type == "data":
		mediaType, encoded = p.Source.MimeType, p.Source.Value
	case p.Source.Type == "url" && strings.HasPrefix(p.Source.Value, "data:"):
		mediaType, encoded, _ = strings.Cut(strings.TrimPrefix(p.Source.Value, "data:"), ";base64,")
	default:
		return host.Image{}, badRequest(`an image must be sent as its bytes, with a source of type "data": the server fetches no URL or file`)
	}
	data, err := base64.StdEncoding.DecodeString(encoded)
	if err != nil {
		return host.Image{}, badRequest("an image's data is not base64: %v", err)
	}
	return host.Image{MediaType: mediaType, Data: data}, nil
}
