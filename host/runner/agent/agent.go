// Package agent joins a [Model] and [Tool]s into a [host.Runner].
//
// An [Agent] is a plain value that all of a host's sessions share, and its New
// method is the host's [host.RunnerFactory]. It keeps no conversation: each
// request is built from the session's log, so any process can carry a turn on.
//
// Packages openai and anthropic have models, package mcp has the tools of MCP
// servers, and package agenttest has a scripted model and a host that can crash.
package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
	"github.com/refold/refold/host/runner/agent/secret"
)

// defaultStallTimeout is long because a local model can take minutes to read a large prompt.
const defaultStallTimeout = 5 * time.Minute

// Agent is a model with its instructions and tools. Only Model is required.
type Agent struct {
	Model Model
	// Instructions are added to the system prompt.
	Instructions string
	Tools        []Tool
	// Sources give each session further tools, such as those of MCP servers.
	Sources []ToolSource
	// Output makes each turn's answer a typed value. It is not recorded, so a deploy can change it. Default: prose.
	Output Output
	// AroundModel stands around each call of a model, the first outermost. It stands around those of children too.
	AroundModel []ModelMiddleware
	// AroundTool stands around each call of a tool, the first outermost. It stands around those of children too.
	AroundTool []ToolMiddleware

	// Effort is the reasoning effort where neither the turn nor its session states one. Default: the model's.
	Effort event.Effort
	// NoQuestions leaves out the built-in ask_user tool, for when nobody can answer. It holds for children too.
	NoQuestions bool
	// Secrets are removed from every tool result and error, as are those of
	// Model and Sources. An agent and its children all remove each other's.
	Secrets secret.Set
	// ContextWindow is how many tokens a request can hold. Default: what the
	// endpoint reports, or else what an overflow has taught the session.
	ContextWindow int64
	// MaxOutputTokens limits each reply, where the session states no limit. Default: the model's.
	MaxOutputTokens int
	// StallTimeout is the longest silence in a model's stream. One that sends
	// only keep-alives gets twelve times as long. Default: 5 minutes.
	StallTimeout time.Duration
	// Logger is warned of each problem that the agent works around. Default: the parent's, or the host's.
	Logger *slog.Logger
}

// With returns a copy of the agent that also has the given sources. It is for
// a session whose client brings tools of its own.
func (a Agent) With(sources ...ToolSource) Agent {
	a.Sources = slices.Concat(a.Sources, sources)
	return a
}

// New is a [host.RunnerFactory]. For a session that a [Child] tool made, it builds that child's runner.
func (a Agent) New(ctx context.Context, session host.Binding) (host.Runner, error) {
	if err := a.check(); err != nil {
		return nil, err
	}
	own, err := a.descendant(session.Roles)
	if err != nil {
		return nil, err
	}
	if _, err := own.outputFor(session.Pins.Rlm()); err != nil {
		return nil, err
	}
	own.StallTimeout = cmp.Or(own.StallTimeout, defaultStallTimeout)
	own.Logger = cmp.Or(own.Logger, session.Logger, slog.Default())

	r := &runner{agent: own, session: session, secrets: a.allSecrets()}
	r.toolsets = toolsets{sources: own.Sources, session: session}
	if _, err := r.toolsets.forWorkspace(ctx, session.Workspace); err != nil {
		return nil, r.redactError(err)
	}
	return r, nil
}

// check reports the first mistake in how the agent or one of its children is put together.
func (a Agent) check() error {
	if err := checkModel(a.Model); err != nil {
		return err
	}
	if a.ContextWindow < 0 || a.MaxOutputTokens < 0 || a.StallTimeout < 0 {
		return errors.New("the agent's ContextWindow, MaxOutputTokens and StallTimeout cannot be negative")
	}
	if a.Effort != "" && !a.Effort.Valid() {
		return fmt.Errorf("the agent's Effort, %q, must be none, minimal, low, medium, high, xhigh, max or ultra", a.Effort)
	}
	taken := builtInToolNames()
	for _, tool := range a.Tools {
		for _, name := range tool.names() {
			if taken[name] {
				return fmt.Errorf("the tool name %q is used twice, or is that of a built-in tool: choose another", name)
			}
			taken[name] = true
		}
		if err := tool.check(); err != nil {
			return fmt.Errorf("tool %q: %w", tool.Name, err)
		}
	}
	return nil
}

// builtInToolNames returns a new set of the names that no other tool may have.
func builtInToolNames() map[string]bool { return map[string]bool{askUserTool: true, finishTool: true} }

// allSecrets returns what the agent and all of its descendants were configured with.
func (a Agent) allSecrets() secret.Set {
	secrets := []secret.Set{a.Secrets, a.Model.Info().Secrets}
	for _, source := range a.Sources {
		secrets = append(secrets, source.Secrets())
	}
	for _, tool := range a.Tools {
		if tool.child != nil {
			secrets = append(secrets, tool.child.allSecrets())
		}
	}
	return secret.Join(secrets...)
}

// tool returns the agent's own tool that has or had that name. It does not look in Sources.
func (a Agent) tool(name string) (Tool, bool) {
	i := slices.IndexFunc(a.Tools, func(t Tool) bool { return t.isNamed(name) })
	if i < 0 {
		return Tool{}, false
	}
	return a.Tools[i], true
}
