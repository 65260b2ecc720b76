package msp

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"path/filepath"
	"strings"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/host"
)

type sessionConfig struct {
	Servers json.RawMessage  `json:"mcpServers"`
	Plugins json.RawMessage  `json:"plugins"`
	Prompt  optional[string] `json:"developerPrompt"`
}

// settings returns what the config states of a session's settings. An empty prompt clears the one recorded.
func (config sessionConfig) settings() event.Settings {
	if !config.Prompt.stated {
		return event.Settings{}
	}
	return event.Settings{Prompt: new(strings.TrimSpace(config.Prompt.value))}
}

// profileSelection holds the member by which a start or a resume selects a permission profile.
type profileSelection struct {
	Profile optional[string] `json:"permissionProfile"`
}

// refuseProfile refuses any profile. This host has none, and to ignore one would give the client more than it asked for.
func (p *profileSelection) refuseProfile(r *request) error {
	if !p.Profile.stated {
		return nil
	}
	if err := p.Profile.refuseNull("permissionProfile"); err != nil {
		return err
	}
	reason := event.Outcome("permission_profile_unknown")
	if !r.conn.host.Durable() {
		reason = "permission_profile_ephemeral_fixed"
	}
	return r.rejection(reason, "this host has no permission profiles: leave permissionProfile out, and select an approval mode")
}

// workspaceRoots is the directories that a session may work in.
type workspaceRoots struct{ optional[[]string] }

// primary returns the first root, or "" if there is none. That is where tools run, and the others grant nothing.
func (roots *workspaceRoots) primary() (string, error) {
	for _, root := range roots.value {
		if !filepath.IsAbs(root) {
			return "", invalidParams("params.workspaceRoots must hold absolute paths")
		}
	}
	return cmp.Or(roots.value...), roots.refuseNull("workspaceRoots")
}

// openOptions returns the options that a start, a resume and a fork have in common, and
// the attachment that makes the connection follow the session. The caller must finish that.
func (r *request) openOptions(command wireID, config sessionConfig, session host.ID) (host.OpenOptions, *attachment, error) {
	plugins, err := config.plugins()
	if err != nil {
		return host.OpenOptions{}, nil, err
	}
	newRunner, err := config.runner(r.conn)
	if err != nil {
		return host.OpenOptions{}, nil, err
	}
	options := host.OpenOptions{Command: command.ID, Client: r.conn.profile.client, Settings: config.settings(), Plugins: plugins, NewRunner: newRunner}
	attach := r.newAttachment(session)
	attach.resendsRequest = true
	options.Follower = attach.sub
	options.Attached = attach.onAttached
	return options, attach, nil
}

func (config sessionConfig) plugins() (host.PluginOptions, error) {
	if config.Plugins == nil {
		return nil, nil
	}
	plugins, err := objectMembers("config.plugins", config.Plugins)
	if err != nil || len(plugins) == 0 {
		return nil, err
	}
	rlm, stated := plugins[string(fold.RlmPluginID)]
	if len(plugins) > 1 || !stated {
		return nil, invalidParams("params.config.plugins may hold only rlm")
	}
	return rlmOptions("config.plugins.rlm", rlm)
}

func (config sessionConfig) runner(c *conn) (host.RunnerFactory, error) {
	if config.Servers == nil || string(config.Servers) == "null" {
		return nil, nil
	}
	if servers, err := objectMembers("config.mcpServers", config.Servers); err != nil || len(servers) == 0 {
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
	commandTarget
	profileSelection
	Mode      optional[event.Mode] `json:"approvalMode"`
	Model     string               `json:"modelId"`
	Provider  string               `json:"providerId"`
	Workspace string               `json:"workspaceRoot"`
	Roots     workspaceRoots       `json:"workspaceRoots"`
	Config    sessionConfig        `json:"config"`
}

type startResult struct {
	Session wireSession `json:"session"`
	Cursor  string      `json:"viewCursor,omitzero"`
}

func (p *startParams) target() (host.ID, wireID, error) {
	return cmp.Or(p.Session.ID, host.SessionFor(p.Command.ID)), p.Command, p.Command.require("commandId")
}

func (p *startParams) run(ctx context.Context, r *request) (any, error) {
	if err := p.refuseProfile(r); err != nil {
		return nil, err
	}
	root, err := p.Roots.primary()
	if err != nil {
		return nil, err
	}
	options := host.StartOptions{Session: r.session, Workspace: cmp.Or(p.Workspace, root), Mode: p.Mode.value}
	if options.Workspace != "" && !filepath.IsAbs(options.Workspace) {
		return nil, invalidParams("params.workspaceRoot must be an absolute path")
	}
	if p.Mode.stated && !p.Mode.null && options.Mode == "" {
		return nil, invalidParams("params.approvalMode must name a mode, or be left out")
	}
	var attach *attachment
	options.OpenOptions, attach, err = r.openOptions(p.Command, p.Config, r.session)
	if err != nil {
		return nil, err
	}
	attach.answersAsCreated = true
	options.Model = p.Model
	options.Provider = p.Provider
	session, err := r.conn.host.Start(ctx, options)
	attach.finish(session, err)
	if err != nil {
		return nil, err
	}
	asCreated := attach.view.AsCreated()
	return startResult{sessionOf(asCreated.Summary), asCreated.Cursor.String()}, nil
}

type resumeParams struct {
	commandTarget
	profileSelection
	Model        optional[string] `json:"modelId"`
	Cursor       *string          `json:"cursor"`
	ExcludeItems bool             `json:"excludeItems"`
	History      *string          `json:"history"`
	Config       sessionConfig    `json:"config"`
}

func (p *resumeParams) run(ctx context.Context, r *request) (any, error) {
	if err := cmp.Or(p.refuseProfile(r), p.Model.refuseNull("modelId")); err != nil {
		return nil, err
	}
	wanted, known := historyPlans[valueOr(p.History, "auto")]
	if !known {
		return nil, invalidParams("params.history must be auto, inline, snapshot or anchored")
	}
	after, err := parseCursor(p.Cursor)
	switch {
	case err != nil:
		return nil, err
	case after != nil:
		wanted = historyPlan{noneReason: "cursorSuffix"}
		err = r.checkCursor(ctx, *after)
	case p.ExcludeItems:
		wanted = noItems
	default:
		err = r.checkHistory(ctx, wanted)
	}
	if err != nil {
		return nil, err
	}
	options, attach, err := r.openOptions(p.Command, p.Config, r.session)
	if err != nil {
		return nil, err
	}
	options.Model = strings.TrimSpace(p.Model.value)
	attach.replayAfter = after
	session, err := r.conn.host.Resume(ctx, r.session, options)
	attach.finish(session, err)
	if err != nil {
		return nil, err
	}
	return r.withHistory(ctx, attach.view, wanted)
}

// checkHistory reads the part of a stored session that the answer will need. If
// that is damaged, the resume is refused before a load has written anything.
func (r *request) checkHistory(ctx context.Context, wanted historyPlan) error {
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
	commandTarget
	ExcludeItems bool `json:"excludeItems"`
	Cut          *struct {
		Turn wireID `json:"lastTurnId"`
	} `json:"cutPoint"`
}

func (p *forkParams) run(ctx context.Context, r *request) (any, error) {
	var options host.ForkOptions
	if p.Cut != nil {
		if err := p.Cut.Turn.require("cutPoint.lastTurnId"); err != nil {
			return nil, err
		}
		options.Turn = p.Cut.Turn.ID
	}
	open, attach, err := r.openOptions(p.Command, sessionConfig{}, host.SessionFor(p.Command.ID))
	if err != nil {
		return nil, err
	}
	options.OpenOptions = open
	attach.answersAsCreated = true
	session, err := r.conn.host.Fork(ctx, r.session, options)
	attach.finish(session, err)
	if err != nil {
		return nil, err
	}
	if p.ExcludeItems {
		return r.withHistory(ctx, attach.view.AsCreated(), noItems)
	}
	return r.withHistory(ctx, attach.view.AsCreated(), historyPlans["inline"])
}

type readParams struct {
	queryTarget
	ExcludeItems *bool `json:"excludeItems"`
}

func (p *readParams) run(ctx context.Context, r *request) (any, error) {
	view, err := r.view(ctx)
	if err != nil {
		return nil, err
	}
	if valueOr(p.ExcludeItems, true) {
		return r.withHistory(ctx, view, noItems)
	}
	return r.withHistory(ctx, view, historyPlan{[]historyMode{inlineMode, anchoredMode, snapshotMode}, overBudgetReason})
}
