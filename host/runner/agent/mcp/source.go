// Package mcp gives an agent the tools of Model Context Protocol servers.
//
// Each session has connections and server processes of its own, unless a server
// is [Server.Shared]. They end when the session closes or unloads. A program's
// tools are remembered, so most sessions start it only when they call one.
package mcp

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/refold/refold/host"
	"github.com/refold/refold/host/runner/agent"
	"github.com/refold/refold/host/runner/agent/secret"
)

// Config describes a [Source].
type Config struct {
	Servers Servers
	// Secrets are the host's other credentials, to be kept out of the source's errors
	// and warnings. Those in Servers and in this process's environment are found unasked.
	Secrets secret.Set
	// WithheldVariables name environment variables that no server inherits, such as
	// the password of the host's database. Refold's own credentials are always withheld.
	WithheldVariables []string
	// StartTimeout bounds starting a server and listing its tools. Default: 30 seconds.
	StartTimeout time.Duration
	// CallTimeout is the [Server.Timeout] of servers that state none. Default: 10 minutes.
	CallTimeout time.Duration
	// Version is what servers are told of this client's version.
	Version string
	// Logger hears of servers and tools that are left out. Default: [slog.Default].
	Logger *slog.Logger
}

// Source is an [agent.ToolSource] that offers each tool of each server as <server>__<tool>.
type Source struct {
	cfg     Config   // its Servers are checked, and its Secrets include theirs
	entries []*entry // in the order of their names
}

// New checks cfg and starts nothing. Its error is a [*ConfigError].
func New(cfg Config) (*Source, error) {
	if cfg.StartTimeout < 0 || cfg.CallTimeout < 0 {
		return nil, &ConfigError{Err: errors.New("the timeouts of MCP servers cannot be negative")}
	}
	servers := cfg.Servers
	cfg.Servers = nil
	cfg.Secrets = secret.Join(cfg.Secrets, secret.Environment(os.Environ()))
	cfg.StartTimeout = cmp.Or(cfg.StartTimeout, 30*time.Second)
	cfg.CallTimeout = cmp.Or(cfg.CallTimeout, 10*time.Minute)
	cfg.Logger = cmp.Or(cfg.Logger, slog.Default())
	return (&Source{cfg: cfg}).With(servers)
}

// With returns a source that has both the servers of s and extra, for a session whose
// client brings servers of its own. Its error is a [*ConfigError], which may wrap [ErrNameTaken].
func (s *Source) With(extra Servers) (*Source, error) {
	extended := &Source{cfg: s.cfg, entries: slices.Clone(s.entries)}
	cfg := &extended.cfg
	cfg.Servers = Servers{}
	maps.Copy(cfg.Servers, s.cfg.Servers)
	for _, name := range extra.names() {
		if err := cfg.Servers.add(name, extra[name]); err != nil {
			return nil, &ConfigError{Server: name, Err: err}
		}
		cfg.Secrets = secret.Join(cfg.Secrets, extra[name].secrets())
		extended.entries = append(extended.entries, &entry{name: name, server: cfg.Servers[name], cfg: cfg, sites: map[string]*site{}})
	}
	slices.SortFunc(extended.entries, func(a, b *entry) int { return cmp.Compare(a.name, b.name) })
	return extended, nil
}

// Secrets implements [agent.ToolSource].
func (s *Source) Secrets() secret.Set { return s.cfg.Secrets }

// Open implements [agent.ToolSource].
func (s *Source) Open(_ context.Context, session host.Binding) (agent.Toolset, error) {
	lifetime, end := context.WithCancel(context.Background())
	set := &toolset{end: end}
	for _, e := range s.entries {
		set.servers = append(set.servers, &sessionServer{client: e.join(session.Workspace), session: session.Session, lifetime: lifetime})
	}
	return set, nil
}

// toolset is one session's servers.
type toolset struct {
	servers   []*sessionServer // in the order of their names
	end       context.CancelFunc
	closeOnce sync.Once
}

// List asks every server at once, and returns the tools of those that answer.
func (s *toolset) List(ctx context.Context, step *host.Step) (agent.Offer, error) {
	offers := make([]agent.Offer, len(s.servers))
	errs := make([]error, len(s.servers))
	var listing sync.WaitGroup
	for i, server := range s.servers {
		listing.Go(func() { offers[i], errs[i] = server.offer(ctx, step) })
	}
	listing.Wait()
	if err := cmp.Or(ctx.Err(), errors.Join(errs...)); err != nil {
		return agent.Offer{}, err
	}

	var tools []agent.Tool
	var instructions []string
	for _, offer := range offers {
		tools = append(tools, offer.Tools...)
		if offer.Instructions != "" {
			instructions = append(instructions, offer.Instructions)
		}
	}
	return agent.Offer{Tools: tools, Instructions: strings.Join(instructions, "\n\n")}, nil
}

// Find connects only to the server whose name the tool's begins with.
func (s *toolset) Find(ctx context.Context, name string) (agent.Tool, error) {
	prefix, _, isQualified := strings.Cut(name, separator)
	i := slices.IndexFunc(s.servers, func(server *sessionServer) bool { return toolPrefix(server.name) == prefix })
	if !isQualified || i < 0 {
		return agent.Tool{}, agent.ErrUnknownTool
	}
	return s.servers[i].find(ctx, name)
}

// Close returns when the servers that no other session uses are gone.
func (s *toolset) Close() error {
	s.closeOnce.Do(func() {
		s.end()
		var closing sync.WaitGroup
		for _, server := range s.servers {
			closing.Go(server.leave)
		}
		closing.Wait()
	})
	return nil
}
