// Package acp serves a host to an editor over the Agent Client Protocol, version 1.
// It only translates: every rule of a session is the host's. docs/acp.md lists what is served.
package acp

import (
	"cmp"
	"context"
	"errors"
	"io"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	sdk "github.com/coder/acp-go-sdk"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/host"
	"github.com/refold/refold/host/internal/adapter"
)

// Options describes the server to its client. All of it is optional.
type Options struct {
	Version string

	// Models returns the models that the user can choose from, and the one that is called if a session names none.
	Models func(context.Context) (models []string, fallback string)

	// SessionRunner returns the runner for a session that the client opens. Its errors
	// are sent to the client. Default: the host's runner, without the client's servers.
	SessionRunner func(SessionSetup) (host.RunnerFactory, error)
	// RemoteServers tells the client that SessionRunner can use MCP servers that have a URL.
	RemoteServers bool

	Logger *slog.Logger // default: the host's
}

// SessionSetup is what a client brings to a session.
type SessionSetup struct {
	// Workspace is the folder that the user has open, as an absolute path.
	Workspace string
	Servers   []MCPServer
	// CanAsk says that the client can put a question to its user. If it cannot, every question is declined.
	CanAsk bool
}

// MCPServer is one of the client's MCP servers. It has either a Command or a URL.
type MCPServer struct {
	Name string

	Command string
	Args    []string
	Env     map[string]string

	URL     string
	Headers map[string]string
	SSE     bool // it speaks the older transport, and not streamable HTTP
}

// Serve serves the one client that owns h, until r ends or ctx does. It then
// answers what it has read, closes h, and writes out what that caused.
func Serve(ctx context.Context, h *host.Host, r io.Reader, w io.Writer, opts Options) error {
	opts.Logger = cmp.Or(opts.Logger, h.Logger())
	lifetime, end := context.WithCancel(context.WithoutCancel(ctx))
	defer end()
	t := newTransport(w)
	defer t.close()

	s := &server{host: h, opts: opts, transport: t, lifetime: lifetime, sessions: map[host.ID]*session{}}
	s.initializeRequest.Store(new(sdk.InitializeRequest))
	s.client = sdk.NewAgentSideConnection(s, t, t.sdkInput)
	s.client.SetLogger(opts.Logger)
	go t.receive(r)

	select {
	case <-ctx.Done():
	case <-t.ended.Done():
	case <-s.client.Done():
	}
	flush := func() {
		t.prompts.Stop()
		s.awaitFollowers()
	}
	err := adapter.Drain{StopRequests: t.requests.Stop, Flush: flush, Grace: adapter.DefaultGrace}.Run(h)
	return errors.Join(t.readFailure(), err)
}

// server implements [sdk.Agent] and [sdk.AgentLoader].
type server struct {
	host              *host.Host
	opts              Options
	transport         *transport
	client            *sdk.AgentSideConnection
	initializeRequest atomic.Pointer[sdk.InitializeRequest]
	lifetime          context.Context // ends when Serve returns

	lanes    adapter.Lanes
	mu       sync.Mutex
	sessions map[host.ID]*session // those that the client has open
}

var _ sdk.AgentLoader = (*server)(nil)

func (s *server) Initialize(_ context.Context, request sdk.InitializeRequest) (sdk.InitializeResponse, error) {
	s.initializeRequest.Store(&request)
	capabilities := sdk.AgentCapabilities{
		McpCapabilities:     sdk.McpCapabilities{Http: s.opts.RemoteServers, Sse: s.opts.RemoteServers},
		PromptCapabilities:  sdk.PromptCapabilities{Image: true, EmbeddedContext: true},
		SessionCapabilities: sdk.SessionCapabilities{Close: &sdk.SessionCloseCapabilities{}},
	}
	if s.host.Durable() {
		capabilities.LoadSession = true
		capabilities.SessionCapabilities.Resume = &sdk.SessionResumeCapabilities{}
		capabilities.SessionCapabilities.List = &sdk.SessionListCapabilities{}
		capabilities.SessionCapabilities.Delete = &sdk.SessionDeleteCapabilities{}
	}
	return sdk.InitializeResponse{
		ProtocolVersion:   1,
		AgentCapabilities: capabilities,
		AgentInfo:         &sdk.Implementation{Name: "refold", Title: new("Refold"), Version: s.opts.Version},
		AuthMethods:       []sdk.AuthMethod{},
	}, nil
}

func (*server) Authenticate(context.Context, sdk.AuthenticateRequest) (sdk.AuthenticateResponse, error) {
	return sdk.AuthenticateResponse{}, invalidParams("there is no way to log in: a model's key is given to the process")
}

func (*server) Logout(context.Context, sdk.LogoutRequest) (sdk.LogoutResponse, error) {
	return sdk.LogoutResponse{}, sdk.NewMethodNotFound(sdk.AgentMethodLogout)
}

// clientInfo names the client for the log.
func (s *server) clientInfo() event.Client {
	info := s.initializeRequest.Load().ClientInfo
	if info == nil {
		return event.Client{}
	}
	return event.Client{Name: fold.Clean(info.Name, fold.MaxNameBytes), Version: fold.Clean(info.Version, fold.MaxNameBytes)}
}

func (s *server) clientCanAsk() bool {
	elicitation := s.initializeRequest.Load().ClientCapabilities.Elicitation
	return elicitation != nil && elicitation.Form != nil
}

func (s *server) clientShowsNotices() bool {
	session := s.initializeRequest.Load().ClientCapabilities.Session
	return session != nil && session.Notices != nil
}

// inSessionOrder runs work when no other request is acting on the session, and returns its error in the protocol's form.
func (s *server) inSessionOrder(name sdk.SessionId, work func(host.ID) error) error {
	id, err := parseID(name)
	if err != nil {
		return notFound("there is no session %.100q: list the sessions", name)
	}
	done := make(chan error, 1)
	s.lanes.Go(id, func() { done <- work(id) })
	return protocolError(<-done)
}

// withOpenSession is [server.inSessionOrder] for a session that the client must have open.
func (s *server) withOpenSession(name sdk.SessionId, work func(*session) error) error {
	return s.inSessionOrder(name, func(id host.ID) error {
		open := s.lookUp(id)
		if open == nil {
			return notFound("session %s is not open: load or resume it first", id)
		}
		return work(open)
	})
}

func (s *server) lookUp(id host.ID) *session {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.sessions[id]
}

// awaitFollowers returns when the client has been sent the last events of its sessions, which must have closed.
func (s *server) awaitFollowers() {
	s.mu.Lock()
	sessions := slices.Collect(maps.Values(s.sessions))
	s.mu.Unlock()
	for _, open := range sessions {
		<-open.ended
	}
}

func wireID(id host.ID) sdk.SessionId { return sdk.SessionId(id.String()) }

func parseID(name sdk.SessionId) (host.ID, error) { return event.ParseID(string(name)) }
