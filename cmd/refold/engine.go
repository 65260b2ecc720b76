package main

import (
	"context"
	"encoding/json"
	"os"
	"runtime/debug"

	"github.com/refold/refold/eventlog/disk"
	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/eventlog/ring"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/host"
	"github.com/refold/refold/host/metrics"
	"github.com/refold/refold/host/msp"
	"github.com/refold/refold/host/runner/chat"
	"github.com/refold/refold/host/runner/echo"
)

// policyFlags are what this process holds every session that it opens to.
type policyFlags struct {
	ApprovalMode    modeValue    `setting:"" group:"Sessions" placeholder:"MODE" help:"Mode that sessions start in: allowAll, promptUnmatched (the default), denyUnmatched or onRequest."`
	ApprovalCeiling modeValue    `setting:"" group:"Sessions" placeholder:"MODE" help:"No session gets a mode that this one does not allow. Default: the approval mode."`
	Allow           []string     `setting:"" group:"Sessions" placeholder:"TOOL" help:"Tool names or globs that run without asking."`
	Dialect         dialectValue `setting:"" group:"Sessions" placeholder:"NAME" help:"Stated at every open: lashlang or typescript. A session that pinned the other fails to open."`
}

func (f policyFlags) config() host.Config {
	cfg := host.Config{Approval: host.Policy{Mode: event.Mode(f.ApprovalMode), Ceiling: event.Mode(f.ApprovalCeiling), Allow: f.Allow}}
	if f.Dialect != "" {
		cfg.Plugins = host.RlmSessionConfig{Dialect: new(fold.Dialect(f.Dialect))}.Options()
	}
	return cfg
}

// engineFlags are the settings of a host that runs turns.
type engineFlags struct {
	policyFlags
	NoSessionLog bool      `setting:"" group:"Sessions" help:"Be ephemeral: write nothing at all."`
	MemoryLimit  sizeValue `setting:"" group:"Sessions" default:"256MiB" help:"Memory for all ephemeral sessions together."`

	BaseURL   string `setting:"" group:"Model and tools" placeholder:"URL" help:"OpenAI-compatible endpoint, such as http://localhost:8080/v1. Its key is REFOLD_API_KEY. Default: the offline echo runner."`
	Model     string `setting:"" group:"Model and tools" placeholder:"NAME" help:"Model to call, unless a client has chosen one for the session."`
	MCPConfig string `setting:"" group:"Model and tools" name:"mcp-config" placeholder:"FILE" help:"JSON file of MCP servers, under the key mcpServers."`

	DisableShell   bool   `setting:"" group:"Flags that existing clients pass" help:"Start no MCP server."`
	DisableWrite   bool   `setting:"" group:"Flags that existing clients pass" help:"Start no MCP server."`
	SandboxNetwork string `setting:"" group:"Flags that existing clients pass" placeholder:"MODE" help:"Start no MCP server."`
	DisableSandbox bool   `setting:"" group:"Flags that existing clients pass" help:"Changes nothing: there is no sandbox."`
	TrustWorkspace bool   `setting:"" group:"Flags that existing clients pass" help:"Changes nothing."`
}

// restricted reports a limit that Refold could not hold an MCP server to.
func (f engineFlags) restricted() bool {
	return f.DisableShell || f.DisableWrite || f.SandboxNetwork != ""
}

// engine returns the host's configuration and the server's. m may be nil.
func (f engineFlags) engine(a *app, m *metrics.Metrics) (host.Config, msp.Options, error) {
	cfg, opts := f.config(), msp.Options{Version: version, Logger: a.logger}
	cfg.Logger, cfg.Model = a.logger, f.Model
	diskOpts := disk.Options{Logger: a.logger}
	if m != nil {
		cfg.Observer, opts.OnGap, diskOpts = m, m.Gap, m.Disk(diskOpts)
	}
	store, err := disk.New(a.dataDir(), diskOpts)
	if err != nil {
		return cfg, opts, err
	}
	cfg.Store, opts.Home = store, store.Dir()
	if f.NoSessionLog {
		memory := ring.New(int64(f.MemoryLimit))
		if cfg.Store, cfg.Catalog = memory, store; m != nil {
			m.Ring(memory)
		}
		// Left alone, the collector lets garbage grow as large as the rings themselves.
		debug.SetMemoryLimit(min(debug.SetMemoryLimit(-1), int64(f.MemoryLimit)*3/2+24<<20))
	}
	return cfg, opts, f.runner(a, &cfg, &opts)
}

func (f engineFlags) runner(a *app, cfg *host.Config, opts *msp.Options) error {
	var servers chat.Servers
	if f.MCPConfig != "" && !f.restricted() {
		var err error
		if servers, err = chat.LoadServers(f.MCPConfig); err != nil {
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
