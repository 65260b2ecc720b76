package main

import (
	"net/url"
	"os"
	"strings"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host/runner/agent"
	"github.com/refold/refold/host/runner/agent/anthropic"
	"github.com/refold/refold/host/runner/agent/openai"
	"github.com/refold/refold/host/runner/agent/secret"
	"github.com/refold/refold/host/runner/echo"
)

// endpointFlags say which model to call, and how.
type endpointFlags struct {
	BaseURL       string      `setting:"" group:"Model and tools" placeholder:"URL" help:"The model's endpoint, such as http://localhost:8080/v1. Its key is REFOLD_API_KEY. Default: the offline echo runner."`
	API           apiValue    `setting:"" group:"Model and tools" placeholder:"API" help:"chat, responses or anthropic. Default: responses at OpenAI's host, anthropic at Anthropic's, and otherwise chat."`
	Model         string      `setting:"" group:"Model and tools" placeholder:"NAME" help:"Model to call, unless a client has chosen one for the session."`
	Effort        effortValue `setting:"" group:"Model and tools" placeholder:"TIER" help:"Reasoning effort, unless a client has chosen one: none, minimal, low, medium, high, xhigh, max or ultra. Default: the model's own."`
	ContextWindow tokensValue `setting:"" group:"Model and tools" placeholder:"TOKENS" help:"How many tokens the model takes. Default: what the endpoint reports, or else what an overflow shows."`

	MaxOutputTokens tokensValue `setting:"" group:"Model and tools" placeholder:"TOKENS" help:"The most tokens in one reply. Default: the model's own."`
	Header          []string    `setting:"" group:"Model and tools" placeholder:"'NAME: VALUE'" sep:"none" help:"A header for each request to the model. Can be repeated. Put a secret one in REFOLD_HEADER, one on each line."`
	FallbackModel   string      `setting:"" group:"Model and tools" placeholder:"NAME" help:"Model to call, at the same endpoint, while the first is down or limited."`

	failsIfUnreachable bool // an endpoint that has never answered is taken for a mistake, and not for an outage
}

// modelFlags choose the model, its instructions and its tools.
type modelFlags struct {
	endpointFlags
	Instructions pathValue     `setting:"" group:"Model and tools" placeholder:"FILE" help:"Text file to add to the system prompt. A session keeps it until it is opened with another."`
	MCPConfig    pathValue     `setting:"" group:"Model and tools" name:"mcp-config" placeholder:"FILE" help:"JSON file of MCP servers, under the key mcpServers or servers."`
	ToolTimeout  durationValue `setting:"" group:"Model and tools" default:"10m" help:"How long an MCP call may go without an answer or progress, unless its server has a timeout. 0 is no limit."`
	Provider     string        `setting:"" group:"Model and tools" placeholder:"NAME" help:"The provider's name in the list of models that clients get."`
}

// api returns the API that was asked for, or else the one that the endpoint's host is known to need.
func (f endpointFlags) api() apiValue {
	if f.API != "" {
		return f.API
	}
	base, err := url.Parse(strings.TrimSpace(f.BaseURL))
	if err != nil {
		return chatAPI // whose model reports the URL
	}
	// The leading dot lets a regional host, such as eu.api.openai.com, match too.
	switch hostname := "." + strings.ToLower(base.Hostname()); {
	case strings.HasSuffix(hostname, ".api.openai.com"):
		return responsesAPI
	case strings.HasSuffix(hostname, ".api.anthropic.com"):
		return anthropicAPI
	}
	return chatAPI
}

// newAgent returns an agent without tools. Its Model is nil if no endpoint is set.
func (f endpointFlags) newAgent(a *app) (agent.Agent, error) {
	key := os.Getenv("REFOLD_API_KEY")
	assistant := agent.Agent{
		Effort:          event.Effort(f.Effort),
		ContextWindow:   int64(f.ContextWindow),
		MaxOutputTokens: int(f.MaxOutputTokens),
		Logger:          a.logger,
		Secrets: secret.Join(
			secret.Environment(os.Environ()),
			secret.Values(key, os.Getenv("REFOLD_HTTP_TOKEN")),
			secret.URL(f.BaseURL),
			secret.URL(a.flags.Store),
		),
	}
	if f.BaseURL == "" {
		if (f.Model != "" && f.Model != echo.Model) || f.API != "" || f.FallbackModel != "" {
			a.logger.Warn("without --base-url the echo runner answers, whatever --model and --api say", "model", f.Model)
		}
		return assistant, nil
	}

	header, err := parseHeaders(f.Header)
	if err != nil {
		return assistant, exitCodeError{exitConfig, err}
	}
	cfg := openai.Config{URL: f.BaseURL, Key: key, Model: f.Model, Header: header, FailIfUnreachable: f.failsIfUnreachable, Logger: a.logger}
	if err := cfg.Validate(); err != nil {
		return assistant, exitCodeError{exitConfig, err}
	}
	assistant.Model = f.api().newModel(cfg)
	if f.FallbackModel != "" {
		cfg.Model = f.FallbackModel
		assistant.Model = agent.Fallback(assistant.Model, f.api().newModel(cfg))
	}
	assistant.Secrets = secret.Join(assistant.Secrets, assistant.Model.Info().Secrets) // for the MCP servers' logs
	return assistant, nil
}

func (v apiValue) newModel(cfg openai.Config) agent.Model {
	switch v {
	case responsesAPI:
		return openai.Responses(cfg)
	case anthropicAPI:
		return anthropic.Messages(anthropic.Config(cfg))
	}
	return openai.Chat(cfg)
}

// prompt returns the prompt layer that --instructions names, or nil without that flag.
func (f modelFlags) prompt() (*string, error) {
	if f.Instructions == "" {
		return nil, nil
	}
	prompt, err := readInstructions(string(f.Instructions))
	if err != nil {
		return nil, configError("--instructions: %w", err)
	}
	return &prompt, nil
}
