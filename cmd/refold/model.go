package main

import (
	"context"
	"encoding/json"
	"os"

	"github.com/refold/refold/host"
	"github.com/refold/refold/host/msp"
	"github.com/refold/refold/host/runner/chat"
	"github.com/refold/refold/host/runner/echo"
)

// modelFlags choose the model and the tools.
type modelFlags struct {
	BaseURL   string    `setting:"" group:"Model and tools" placeholder:"URL" help:"OpenAI-compatible endpoint, such as http://localhost:8080/v1. Its key is REFOLD_API_KEY. Default: the offline echo runner."`
	Model     string    `setting:"" group:"Model and tools" placeholder:"NAME" help:"Model to call, unless a client has chosen one for the session."`
	MCPConfig pathValue `setting:"" group:"Model and tools" name:"mcp-config" placeholder:"FILE" help:"JSON file of MCP servers, under the key mcpServers."`
}

func (f engineFlags) runner(a *app, cfg *host.Config, opts *msp.Options) error {
	var servers chat.Servers
	if f.MCPConfig != "" && !f.restricted() {
		var err error
		if servers, err = chat.LoadServers(string(f.MCPConfig)); err != nil {
			return exitErr{exitConfig, err}
		}
	}
	cfg.NewRunner = echo.New
	opts.Models = func(context.Context) msp.Catalog {
		return msp.Catalog{Provider: "refold", Models: []string{echo.Model}, Default: echo.Model}
	}
	opts.SessionRunner = func(stated json.RawMessage) (host.RunnerFactory, error) {
		_, err := chat.ParseServers(stated)
		return nil, err
	}
	if f.BaseURL == "" {
		if f.Model != "" && f.Model != echo.Model {
			a.logger.Warn("--model is recorded, but without --base-url the echo runner answers", "model", f.Model)
		}
		return nil
	}

	endpoint, err := chat.New(chat.Config{
		BaseURL: f.BaseURL, APIKey: os.Getenv("REFOLD_API_KEY"), Model: f.Model, Servers: servers, Version: version, Logger: a.logger,
	})
	if err != nil {
		return exitErr{exitConfig, err}
	}
	cfg.NewRunner = endpoint.NewRunner
	opts.Models = func(ctx context.Context) msp.Catalog {
		models, listed := endpoint.Models(ctx)
		return msp.Catalog{Provider: "openai-compatible", Models: models, Default: f.Model, Listed: listed}
	}
	if !f.restricted() {
		opts.SessionRunner = func(stated json.RawMessage) (host.RunnerFactory, error) {
			servers, err := chat.ParseServers(stated)
			if err != nil {
				return nil, err
			}
			return endpoint.With(servers)
		}
	}
	return nil
}
