package main

import (
	"cmp"
	"context"
	"encoding/json"
	"time"

	"github.com/refold/refold/host"
	"github.com/refold/refold/host/msp"
	"github.com/refold/refold/host/runner/agent"
	"github.com/refold/refold/host/runner/agent/mcp"
	"github.com/refold/refold/host/runner/agent/secret"
	"github.com/refold/refold/host/runner/echo"
)

// runnerBuilder builds the runners of a host's sessions.
type runnerBuilder struct {
	agent    agent.Agent // without a Model, the echo runner answers
	servers  *mcp.Source // nil if no MCP server may start
	provider string      // empty for the default name
}

func (f engineFlags) newRunnerBuilder(a *app) (runnerBuilder, error) {
	assistant, err := f.newAgent(a)
	if err != nil {
		return runnerBuilder{}, err
	}
	assistant.Secrets = secret.Join(assistant.Secrets, f.webhookConfig().Secrets())
	r := runnerBuilder{agent: assistant, provider: f.Provider}
	if f.forbidsServers() {
		return r, nil
	}

	var servers mcp.Servers
	if f.MCPConfig != "" {
		var warnings []error
		servers, warnings, err = mcp.LoadServers(string(f.MCPConfig))
		if err != nil {
			return runnerBuilder{}, exitCodeError{exitConfig, err}
		}
		for _, cause := range warnings {
			a.logger.Warn("a part of the MCP file is not used", "cause", cause)
		}
	}
	const noLimit = 100 * 365 * 24 * time.Hour
	cfg := mcp.Config{Servers: servers, CallTimeout: cmp.Or(time.Duration(f.ToolTimeout), noLimit), Secrets: assistant.Secrets, Version: version, Logger: a.logger}
	if a.flags.Store != "" {
		// With these, a server could reach every session in the store.
		cfg.WithheldVariables = []string{"PGPASSWORD", "PGPASSFILE", "PGSSLPASSWORD", "PGSSLKEY"}
	}
	r.servers, err = mcp.New(cfg)
	if err != nil {
		return runnerBuilder{}, exitCodeError{exitConfig, err}
	}
	return r, nil
}

// factory returns the factory for sessions that also have the extra servers, unless no server may start.
func (r runnerBuilder) factory(extra mcp.Servers) (host.RunnerFactory, error) {
	if r.agent.Model == nil {
		return echo.New, nil
	}
	if r.servers == nil {
		return r.agent.New, nil
	}
	servers, err := r.servers.With(extra)
	if err != nil {
		return nil, err
	}
	return r.agent.With(servers).New, nil
}

// catalog returns the endpoint's models. If it names none, the catalog has the configured model, if there is one.
func (r runnerBuilder) catalog(ctx context.Context) msp.Catalog {
	lister, canList := r.agent.Model.(agent.ModelLister)
	if !canList {
		return msp.Catalog{Provider: cmp.Or(r.provider, "refold"), Models: []string{echo.Model}, Default: echo.Model}
	}
	info := r.agent.Model.Info()
	provider := "openai-compatible"
	if info.API == string(anthropicAPI) {
		provider = "anthropic"
	}
	models, err := lister.ListModels(ctx)
	if err != nil {
		r.agent.Logger.Debug("the endpoint did not list its models", "cause", err)
	}
	catalog := msp.Catalog{Provider: cmp.Or(r.provider, provider), Models: models, Default: info.Name, Listed: len(models) > 0}
	if !catalog.Listed && info.Name != "" {
		catalog.Models = []string{info.Name}
	}
	return catalog
}

// addRunners gives the host and the server their runners.
func (f engineFlags) addRunners(a *app, cfg *host.Config, opts *msp.Options) error {
	r, err := f.newRunnerBuilder(a)
	if err != nil {
		return err
	}
	opts.Models = r.catalog
	opts.SessionRunner = func(stated json.RawMessage) (host.RunnerFactory, error) {
		servers, err := mcp.ParseServers(stated)
		if err != nil {
			return nil, err
		}
		return r.factory(servers)
	}
	if r.agent.Model != nil && r.servers == nil {
		opts.SessionRunner = nil // Clients are then told that they cannot bring servers.
	}
	cfg.NewRunner, err = r.factory(nil)
	return err
}
