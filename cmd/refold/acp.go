package main

import (
	"context"
	"fmt"
	"os"
	"strings"

	"github.com/refold/refold/host"
	"github.com/refold/refold/host/acp"
	"github.com/refold/refold/host/runner/agent/mcp"
)

type acpCmd struct {
	engineFlags
}

func (*acpCmd) Help() string {
	return "An editor starts it. It exits when stdin ends, or on SIGINT, SIGTERM or SIGHUP.\n\nExample:\n\n\trefold acp --base-url http://localhost:8080/v1 --model NAME"
}

func (c *acpCmd) Run(ctx context.Context, a *app) error {
	surviveClosedPipes()
	cfg, _, err := c.configWithoutRunners(a, nil)
	if err != nil {
		return err
	}
	r, err := c.newRunnerBuilder(a)
	if err != nil {
		return err
	}
	cfg.NewRunner, err = r.factory(nil)
	if err != nil {
		return err
	}
	if err := prepareStore(ctx, cfg.Store); err != nil {
		return err
	}
	h, err := a.newHost(cfg)
	if err != nil {
		return err
	}
	return acp.Serve(ctx, h, os.Stdin, os.Stdout, acp.Options{
		Version:       version,
		Logger:        a.logger,
		SessionRunner: r.forEditor,
		RemoteServers: r.startsServers(),
		Models: func(ctx context.Context) ([]string, string) {
			catalog := r.catalog(ctx)
			return catalog.Models, catalog.Default
		},
	})
}

func (r runnerBuilder) startsServers() bool { return r.agent.Model != nil && r.servers != nil }

// forEditor returns the factory for a session that an editor opens. An editor sends all of its MCP servers
// with every session, so one that cannot be used, or whose name --mcp-config has, is left out with a warning.
func (r runnerBuilder) forEditor(setup acp.SessionSetup) (host.RunnerFactory, error) {
	r.agent.NoQuestions = !setup.CanAsk
	r.agent.Instructions = strings.TrimSpace(fmt.Sprintf("%s\n\nThe user is in an editor, with the workspace %q open. Relative paths start there.", r.agent.Instructions, setup.Workspace))
	for _, s := range setup.Servers {
		if !r.startsServers() {
			r.agent.Logger.Warn("an MCP server is left out, since there is no --base-url or a flag turns MCP off", "server", s.Name)
			continue
		}
		server := mcp.Server{Command: s.Command, Args: s.Args, Env: s.Env, URL: s.URL, Headers: s.Headers, SSE: s.SSE}
		extended, err := r.servers.With(mcp.Servers{s.Name: server})
		if err != nil {
			r.agent.Logger.Warn("an MCP server is left out", "cause", err)
			continue
		}
		r.servers = extended
	}
	return r.factory(nil)
}
