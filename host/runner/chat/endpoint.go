// Package chat is the runner for OpenAI-compatible chat endpoints, with tools
// from MCP servers.
//
// An [Endpoint] is shared by a host's sessions. Each session gets a runner that
// keeps nothing but its MCP connections: every request is built from the log.
package chat

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/refold/refold/host"
)

const (
	defaultStallTimeout = 5 * time.Minute  // a local model can take this long to read a large prompt
	defaultStartTimeout = 30 * time.Second // npx and uvx download a server on first use
	listTimeout         = 3 * time.Second
)

// Config builds an [Endpoint]. Only BaseURL is required.
type Config struct {
	BaseURL string // such as http://localhost:8080/v1
	APIKey  string
	Model   string // for sessions that have none
	Servers Servers
	Version string       // of this program, as told to MCP servers
	Logger  *slog.Logger // default: none

	// StallTimeout is the longest silence in a model's stream. Default: 5 minutes.
	StallTimeout time.Duration
	// StartTimeout is how long an MCP server has to start and list its tools. Default: 30 seconds.
	StartTimeout time.Duration
	// Wait passes the time before a retry, or fails when ctx ends. Default: a timer.
	Wait func(ctx context.Context, d time.Duration) error
}

// Endpoint is a model server and the MCP servers that go with it. It is safe for concurrent use.
type Endpoint struct {
	cfg     Config
	base    *url.URL
	client  *http.Client
	secrets secrets
}

// New checks cfg, and contacts nothing. Its error is a [*ConfigError].
func New(cfg Config) (*Endpoint, error) {
	base, ok := parseHTTPURL(cfg.BaseURL)
	if !ok {
		return nil, &ConfigError{Err: errors.New("--base-url must be an http or https URL, such as http://localhost:8080/v1")}
	}
	cfg.APIKey = strings.TrimSpace(cfg.APIKey)
	if !validHeaderValue(cfg.APIKey) {
		return nil, &ConfigError{Err: errors.New(keyVariable + " holds a control character: set it to the key alone")}
	}
	var err error
	if cfg.Servers, err = Servers(nil).plus(cfg.Servers); err != nil {
		return nil, err
	}
	cfg.Version = cmp.Or(cfg.Version, "0.0.0")
	cfg.Logger = cmp.Or(cfg.Logger, slog.New(slog.DiscardHandler))
	cfg.StallTimeout = cmp.Or(cfg.StallTimeout, defaultStallTimeout)
	cfg.StartTimeout = cmp.Or(cfg.StartTimeout, defaultStartTimeout)
	if cfg.Wait == nil {
		cfg.Wait = sleep
	}
	client := &http.Client{CheckRedirect: stayOnOrigin}
	return &Endpoint{cfg, base, client, append(urlSecrets(base), cfg.APIKey)}, nil
}

// NewRunner is a [host.RunnerFactory]. It starts no MCP server: the first turn does.
func (e *Endpoint) NewRunner(_ context.Context, session host.Binding) (host.Runner, error) {
	return e.newRunner(session, e.cfg.Servers), nil
}

// With returns a factory whose runners also have the extra servers. Its error
// is a [*ConfigError], which wraps [ErrNameTaken] if one has a configured server's name.
func (e *Endpoint) With(extra Servers) (host.RunnerFactory, error) {
	servers, err := e.cfg.Servers.plus(extra)
	if err != nil {
		return nil, err
	}
	return func(_ context.Context, session host.Binding) (host.Runner, error) {
		return e.newRunner(session, servers), nil
	}, nil
}

// Models returns the endpoint's models, sorted. If it names none within three
// seconds, the result is the configured model, if there is one.
func (e *Endpoint) Models(ctx context.Context) (ids []string, fromEndpoint bool) {
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	list, err := e.api(nil).ListModels(ctx)
	if err != nil {
		e.cfg.Logger.Debug("the endpoint did not list its models", "cause", e.secrets.explain(err))
		list.Models = nil
	}
	listed := map[string]bool{}
	for _, model := range list.Models {
		listed[model.ID] = true
	}
	delete(listed, "")
	if len(listed) == 0 && e.cfg.Model != "" {
		return []string{e.cfg.Model}, false
	}
	return slices.Sorted(maps.Keys(listed)), len(listed) > 0
}
