// Package agent joins a [Model] and [Tool]s into a [host.Runner].
package agent

import (
	"log/slog"
	"slices"
	"time"
)

// Agent is a model with its instructions and tools. Only Model is required.
type Agent struct {
	Model Model
	// Instructions are added to the system prompt.
	Instructions string
	Tools        []Tool
	// Sources give each session further tools, such as those of MCP servers.
	Sources []ToolSource

	// NoQuestions leaves out the built-in ask_user tool, for when nobody can answer.
	NoQuestions bool
	// Secrets are removed from every tool result and error, as are those of Model and Sources.
	Secrets []string
	// ContextWindow is how many tokens a request can hold. Default: what the
	// endpoint reports, or else what an overflow has taught the session.
	ContextWindow int64
	// StallTimeout is the longest silence in a model's stream. Default: 5 minutes.
	StallTimeout time.Duration
	// Logger hears of what the agent works around. Default: none.
	Logger *slog.Logger
}

// With returns a copy of the agent that also has the given sources. It is for
// a session whose client brings tools of its own.
func (a Agent) With(sources ...ToolSource) Agent {
	a.Sources = slices.Concat(a.Sources, sources)
	return a
}
