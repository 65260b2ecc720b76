// Package mcp gives an agent the tools of Model Context Protocol servers.
//
// Each session has connections and server processes of its own. They start at
// its first model call and end when it closes or unloads.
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
	// Version is what servers are told of this client's version.
	Version string
	// Logger hears of servers that a turn goes on without. Default: none.
	Logger *slog.Logger
}

// Source is an [agent.ToolSource] that offers each tool of each server as <server>__<tool>.
type Source struct {
	cfg Config // its Servers are checked, and its Secrets include theirs
}

// New checks cfg and starts nothing. Its error is a [*ConfigError].
func New(cfg Config) (*Source, error) {
	servers := cfg.Servers
	cfg.Servers = nil
	cfg.Secrets = secret.Join(cfg.Secrets, secret.Environment(os.Environ()))
	cfg.StartTimeout = cmp.Or(cfg.StartTimeout, 30*time.Second)
	cfg.Logger = cmp.Or(cfg.Logger, slog.New(slog.DiscardHandler))
	return (&Source{cfg}).With(servers)
}

// With returns a source that has both the servers of s and extra, for a session whose
// client brings servers of its own. Its error is a [*ConfigError], which may wrap [ErrNameTaken].
func (s *Source) With(extra Servers) (*Source, error) {
	cfg := s.cfg
	cfg.Servers = Servers{}
	maps.Copy(cfg.Servers, s.cfg.Servers)
	for _, name := range extra.names() {
		if err := cfg.Servers.add(name, extra[name]); err != nil {
			return nil, &ConfigError{Server: name, Err: err}
		}
		cfg.Secrets = secret.Join(cfg.Secrets, extra[name].secrets())
	}
	return &Source{cfg}, nil
}

// Secrets implements [agent.ToolSource].
func (s *Source) Secrets() secret.Set { return s.cfg.Secrets }

// Open implements [agent.ToolSource].
func (s *Source) Open(_ context.Context, session host.Binding) (agent.Toolset, error) {
	lifetime, end := context.WithCancel(context.Background())
	set := &toolset{end: end}
	for _, name := range s.cfg.Servers.names() {
		set.clients = append(set.clients, &client{name: name, server: s.cfg.Servers[name], session: session, cfg: &s.cfg, lifetime: lifetime})
	}
	return set, nil
}

// toolset is one session's servers.
type toolset struct {
	clients []*client // in the order of their names
	end     context.CancelFunc
}

// List connects to every server at once, and returns the tools of those that answer.
func (s *toolset) List(ctx context.Context, step *host.Step) (agent.Offer, error) {
	offers := make([]agent.Offer, len(s.clients))
	errs := make([]error, len(s.clients))
	var listing sync.WaitGroup
	for i, c := range s.clients {
		listing.Go(func() { offers[i], errs[i] = c.offer(ctx, step) })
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
	i := slices.IndexFunc(s.clients, func(c *client) bool { return toolPrefix(c.name) == prefix })
	if !isQualified || i < 0 {
		return agent.Tool{}, agent.ErrUnknownTool
	}
	return s.clients[i].find(ctx, name)
}

func (s *toolset) Close() error {
	s.end()
	var closing sync.WaitGroup
	for _, c := range s.clients {
		closing.Go(c.close)
	}
	closing.Wait()
	return nil
}
