package msp

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"path/filepath"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/host"
)

type sessionConfig struct {
	Servers json.RawMessage `json:"mcpServers"`
	Plugins json.RawMessage `json:"plugins"`
}

// options returns what every open has in common. The attachment is made last, once nothing here can fail.
func (r *request) options(command id, config sessionConfig, session host.ID) (host.OpenOptions, *attachment, error) {
	o := host.OpenOptions{Command: command.ID, Client: r.conn.profile.client}
	var err error
	if o.Plugins, err = config.plugins(); err != nil {
		return o, nil, err
	}
	if o.NewRunner, err = config.runner(r.conn); err != nil {
		return o, nil, err
	}
	a := r.attachment(session)
	a.reissue = true
	o.Follower, o.Attached = a.sub, a.attached
	return o, a, nil
}

func (config sessionConfig) plugins() (host.PluginOptions, error) {
	if config.Plugins == nil {
		return nil, nil
	}
	plugins, err := members("config.plugins", config.Plugins)
	rlm, stated := plugins[string(fold.RlmPluginID)]
	switch {
	case err != nil || len(plugins) == 0:
		return nil, err
	case len(plugins) > 1 || !stated:
		return nil, invalidParams("params.config.plugins may hold only rlm")
	}
	return rlmOptions("config.plugins.rlm", rlm)
}

func (config sessionConfig) runner(c *conn) (host.RunnerFactory, error) {
	if config.Servers == nil || string(config.Servers) == "null" {
		return nil, nil
	}
	if servers, err := members("config.mcpServers", config.Servers); err != nil || len(servers) == 0 {
		return nil, err
	}
	if !c.profile.sessionMCP {
		return nil, newError(kindCapabilityRequired, "config.mcpServers needs the %s capability, which is granted on stdio to clients that request it", sessionMCP).
			with(errorData{Capability: sessionMCP})
	}
	factory, err := c.opts.SessionRunner(config.Servers)
	if err != nil {
		return nil, invalidParams("params.config.mcpServers: %v", err)
	}
	return factory, nil
}

type startParams struct {
	toSession
	Mode       *event.Mode   `json:"approvalMode"`
	Model      string        `json:"modelId"`
	Provider   string        `json:"providerId"`
	Workspace  string        `json:"workspaceRoot"`
	Workspaces []string      `json:"workspaceRoots"`
	Config     sessionConfig `json:"config"`
}

type startResult struct {
	Session wireSession `json:"session"`
	Cursor  string      `json:"viewCursor,omitzero"`
}

func (p *startParams) target() (host.ID, id, error) {
	return cmp.Or(p.Session.ID, host.SessionFor(p.Command.ID)), p.Command, p.Command.require("commandId")
}

func (p *startParams) run(ctx context.Context, r *request) (any, error) {
	o := host.StartOptions{Session: r.session, Workspace: cmp.Or(p.Workspace, cmp.Or(p.Workspaces...))}
	if o.Workspace != "" && !filepath.IsAbs(o.Workspace) {
		return nil, invalidParams("params.workspaceRoot must be an absolute path")
	}
	if p.Mode != nil {
		if o.Mode = *p.Mode; o.Mode == "" {
			return nil, invalidParams("params.approvalMode must name a mode, or be left out")
		}
	}
	var a *attachment
	var err error
	if o.OpenOptions, a, err = r.options(p.Command, p.Config, r.session); err != nil {
		return nil, err
	}
	o.Model, o.Provider = p.Model, p.Provider
	if err := a.done(r.conn.host.Start(ctx, o)); err != nil {
		return nil, err
	}
	born := a.view.AtBirth()
	return startResult{sessionOf(born.Summary), born.Cursor.String()}, nil
}

type resumeParams struct {
	toSession
	Cursor       *string       `json:"cursor"`
	ExcludeItems bool          `json:"excludeItems"`
	History      *string       `json:"history"`
	Config       sessionConfig `json:"config"`
}

func (p *resumeParams) run(ctx context.Context, r *request) (any, error) {
	wanted, known := ladders[*cmp.Or(p.History, new("auto"))]
	if !known {
		return nil, invalidParams("params.history must be auto, inline, snapshot or anchored")
	}
	after, err := parseCursor(p.Cursor)
	switch {
	case err != nil:
		return nil, err
	case after != nil:
		wanted, err = ladder{otherwise: "cursorSuffix"}, r.checkCursor(ctx, *after)
	case p.ExcludeItems:
		wanted = excluded
	default:
		err = r.checkHistory(ctx, wanted)
	}
	if err != nil {
		return nil, err
	}
	o, a, err := r.options(p.Command, p.Config, r.session)
	if err != nil {
		return nil, err
	}
	a.replay = after
	if err := a.done(r.conn.host.Resume(ctx, r.session, o)); err != nil {
		return nil, err
	}
	return r.withHistory(ctx, a.view, wanted)
}

// checkHistory reads what the answer will need before a load writes anything, so that damage there refuses the resume whole.
func (r *request) checkHistory(ctx context.Context, wanted ladder) error {
	_, err := r.conn.host.Session(ctx, r.session)
	if _, stored := errors.AsType[*host.NotLoadedError](err); !stored {
		return nil
	}
	view, err := r.view(ctx)
	if err != nil {
		return err
	}
	return wanted.check(ctx, view)
}

type forkParams struct {
	toSession
	ExcludeItems bool `json:"excludeItems"`
	Cut          *struct {
		Turn id `json:"lastTurnId"`
	} `json:"cutPoint"`
}

func (p *forkParams) run(ctx context.Context, r *request) (any, error) {
	var o host.ForkOptions
	if p.Cut != nil {
		if err := p.Cut.Turn.require("cutPoint.lastTurnId"); err != nil {
			return nil, err
		}
		o.Turn = p.Cut.Turn.ID
	}
	var a *attachment
	var err error
	if o.OpenOptions, a, err = r.options(p.Command, sessionConfig{}, host.SessionFor(p.Command.ID)); err != nil {
		return nil, err
	}
	if err := a.done(r.conn.host.Fork(ctx, r.session, o)); err != nil {
		return nil, err
	}
	if p.ExcludeItems {
		return r.withHistory(ctx, a.view.AtBirth(), excluded)
	}
	return r.withHistory(ctx, a.view.AtBirth(), ladders["inline"])
}

type readParams struct {
	aboutSession
	ExcludeItems *bool `json:"excludeItems"`
}

func (p *readParams) run(ctx context.Context, r *request) (any, error) {
	view, err := r.view(ctx)
	if err != nil {
		return nil, err
	}
	if p.ExcludeItems == nil || *p.ExcludeItems {
		return r.withHistory(ctx, view, excluded)
	}
	return r.withHistory(ctx, view, ladder{[]historyMode{inline, anchored, snapshot}, overBudget})
}
