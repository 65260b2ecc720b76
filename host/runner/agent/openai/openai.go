// Package openai has the models that speak OpenAI's two APIs.
//
// [Responses] is for OpenAI's own models, which refuse tools together with
// reasoning on the older API. [Chat] is for the many servers that imitate the
// older one, such as llama.cpp, Ollama, vLLM, Gemini, DeepSeek, Mistral and OpenRouter.
//
// Both are also an [agent.WindowReporter] and an [agent.ModelLister]. Neither reads the environment.
package openai

import (
	"encoding/base64"
	"encoding/json"
	"log/slog"
	"net/http"
	"slices"
	"strings"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host/runner/agent"
	"github.com/refold/refold/host/runner/agent/internal/endpoint"
	"github.com/refold/refold/host/runner/agent/internal/lazyregexp"
)

// Config says where a model is. Only URL is required.
type Config struct {
	// URL is the API's base, such as https://api.openai.com/v1. Its query is sent with every request.
	URL string
	// Key is sent as a bearer token.
	Key string
	// Model is the model to call for a session that has selected none.
	Model string
	// Header is sent with every request, and replaces Refold's own headers of the same names.
	// Values that may be credentials are removed from errors and tool results, as Key is.
	Header http.Header
	// FailIfUnreachable gives up on a call at once if the server has never answered, since the URL is then
	// most likely wrong. It suits a program that a person is watching. Default: the call is tried again.
	FailIfUnreachable bool
	// Transport carries the requests, and may sign or trace them. Default: one that all models share.
	Transport http.RoundTripper
	// Logger hears of what is changed to suit the server. Default: [slog.Default].
	Logger *slog.Logger
}

// Validate reports a URL, a key or a header that cannot be used. Without it, the first call fails for the same reason.
func (c Config) Validate() error { return endpoint.Config(c).Validate() }

func bearer(key string) http.Header {
	if key == "" {
		return http.Header{}
	}
	return http.Header{"Authorization": {"Bearer " + key}}
}

// maxTools is the most tools that OpenAI takes. Most other servers have no limit.
const maxTools = 128

var limitsTools = &endpoint.Quirk{
	Refusal: lazyregexp.New(`(?is)tools.*\b128\b|\b128\b.*tools`),
	Remedy:  "the model takes only 128 tools, so the last MCP tools are not offered: turn off those that you do not need",
	Level:   slog.LevelWarn,
}

// function describes a tool. The two APIs wrap it differently.
type function struct {
	Name        string          `json:"name"`
	Description string          `json:"description,omitzero"`
	Parameters  json.RawMessage `json:"parameters"`
}

// functions describes the tools to offer. If they are too many, it leaves out
// those of MCP servers first, since a turn may be unable to end without the others.
func functions(tools []agent.ToolSpec, quirks endpoint.Quirks) []function {
	if quirks.Has(limitsTools) && len(tools) > maxTools {
		var own, fromServers []agent.ToolSpec
		for _, tool := range tools {
			if strings.Contains(tool.Name, "__") {
				fromServers = append(fromServers, tool)
			} else {
				own = append(own, tool)
			}
		}
		tools = slices.Concat(own, fromServers)[:maxTools]
	}
	var described []function
	for _, tool := range tools {
		described = append(described, function{tool.Name, tool.Description, quirks.Schema(tool.Schema)})
	}
	return described
}

// dataURL is an image that is turned into text only while it is being sent.
type dataURL event.Image

func (image dataURL) MarshalText() ([]byte, error) {
	return base64.StdEncoding.AppendEncode([]byte("data:"+image.MediaType+";base64,"), image.Data), nil
}

// argumentText is a call's arguments, which most servers send in a string and a few as an object.
type argumentText string

func (a *argumentText) UnmarshalJSON(data []byte) error {
	if json.Unmarshal(data, (*string)(a)) != nil {
		*a = argumentText(data)
	}
	return nil
}
