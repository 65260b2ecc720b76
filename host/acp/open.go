package acp

import (
	"context"
	"path/filepath"

	sdk "github.com/coder/acp-go-sdk"

	"github.com/refold/refold/host"
	"github.com/refold/refold/host/internal/adapter"
)

func (s *server) NewSession(ctx context.Context, request sdk.NewSessionRequest) (sdk.NewSessionResponse, error) {
	options, err := s.openOptions(request.Cwd, request.McpServers)
	if err != nil {
		return sdk.NewSessionResponse{}, protocolError(err)
	}
	loaded, err := s.host.Start(ctx, host.StartOptions{OpenOptions: options, Workspace: request.Cwd})
	if err != nil {
		return sdk.NewSessionResponse{}, protocolError(err)
	}
	settings, err := s.attach(ctx, loaded, request.Cwd, withoutHistory)
	return sdk.NewSessionResponse{SessionId: wireID(loaded.ID()), Modes: settings.modes, ConfigOptions: settings.options}, protocolError(err)
}

func (s *server) LoadSession(ctx context.Context, request sdk.LoadSessionRequest) (sdk.LoadSessionResponse, error) {
	settings, err := s.reopen(ctx, request.SessionId, request.Cwd, request.McpServers, withHistory)
	return sdk.LoadSessionResponse{Modes: settings.modes, ConfigOptions: settings.options}, err
}

func (s *server) ResumeSession(ctx context.Context, request sdk.ResumeSessionRequest) (sdk.ResumeSessionResponse, error) {
	settings, err := s.reopen(ctx, request.SessionId, request.Cwd, request.McpServers, withoutHistory)
	return sdk.ResumeSessionResponse{Modes: settings.modes, ConfigOptions: settings.options}, err
}

// history says whether a client is sent a session's transcript when it opens the session.
type history bool

const (
	withHistory    history = true
	withoutHistory history = false
)

func (s *server) reopen(ctx context.Context, name sdk.SessionId, cwd string, servers []sdk.McpServer, replay history) (settings, error) {
	if !s.host.Durable() {
		return settings{}, protocolError(&host.EphemeralError{Op: "load or resume"})
	}
	var current settings
	err := s.inSessionOrder(name, func(id host.ID) error {
		previous := s.lookUp(id)
		if previous != nil && len(previous.promptedTurns()) > 0 {
			return newError(codeInvalidRequest, "session %s is answering a prompt: cancel that, or wait for it", id)
		}
		options, err := s.openOptions(cwd, servers)
		if err != nil {
			return err
		}
		loaded, err := s.host.Resume(ctx, id, options)
		if err != nil {
			return err
		}
		if previous != nil {
			previous.stopFollowing()
			<-previous.ended
		}
		current, err = s.attach(ctx, loaded, cwd, replay)
		return err
	})
	return current, err
}

func (s *server) openOptions(cwd string, servers []sdk.McpServer) (host.OpenOptions, error) {
	options := host.OpenOptions{Client: s.clientInfo()}
	if !filepath.IsAbs(cwd) {
		return options, invalidParams("cwd must be an absolute path")
	}
	if s.opts.SessionRunner == nil {
		return options, nil
	}
	setup := SessionSetup{Workspace: cwd, CanAsk: s.clientCanAsk()}
	for _, stated := range servers {
		server, err := serverOf(stated)
		if err != nil {
			return options, err
		}
		setup.Servers = append(setup.Servers, server)
	}
	factory, err := s.opts.SessionRunner(setup)
	if err != nil {
		return options, invalidParams("%v", err)
	}
	options.NewRunner = factory
	return options, nil
}

func serverOf(stated sdk.McpServer) (MCPServer, error) {
	switch {
	case stated.Stdio != nil:
		env := map[string]string{}
		for _, variable := range stated.Stdio.Env {
			env[variable.Name] = variable.Value
		}
		return MCPServer{Name: stated.Stdio.Name, Command: stated.Stdio.Command, Args: stated.Stdio.Args, Env: env}, nil
	case stated.Http != nil:
		return MCPServer{Name: stated.Http.Name, URL: stated.Http.Url, Headers: headersOf(stated.Http.Headers)}, nil
	case stated.Sse != nil:
		return MCPServer{Name: stated.Sse.Name, URL: stated.Sse.Url, Headers: headersOf(stated.Sse.Headers), SSE: true}, nil
	}
	return MCPServer{}, invalidParams("an MCP server must use stdio, http or sse")
}

func headersOf(stated []sdk.HttpHeader) map[string]string {
	headers := map[string]string{}
	for _, header := range stated {
		headers[header.Name] = header.Value
	}
	return headers
}

// attach makes a loaded session one that the client has open. ctx is that of the request which opens it.
func (s *server) attach(ctx context.Context, loaded *host.Session, cwd string, replay history) (settings, error) {
	view, err := loaded.View(ctx)
	if err != nil {
		return settings{}, err
	}
	open := s.newSession(loaded, cwd)
	if s.opts.Models != nil {
		open.models, open.fallbackModel = s.opts.Models(ctx)
	}
	if replay {
		if err := open.replay(ctx, view); err != nil {
			open.stopFollowing()
			return settings{}, err
		}
	}
	s.mu.Lock()
	s.sessions[loaded.ID()] = open
	s.mu.Unlock()
	// Updates must follow the response, since the client may not know the session before it.
	// The SDK ends a request's context once it has sent the response.
	context.AfterFunc(ctx, func() { open.follow(view) })
	return open.settings(view), nil
}

func (s *server) CloseSession(ctx context.Context, request sdk.CloseSessionRequest) (sdk.CloseSessionResponse, error) {
	return sdk.CloseSessionResponse{}, s.withOpenSession(request.SessionId, func(open *session) error { return open.close(ctx) })
}

// DeleteSession succeeds for a session that does not exist, as the protocol asks.
func (s *server) DeleteSession(ctx context.Context, request sdk.DeleteSessionRequest) (sdk.DeleteSessionResponse, error) {
	if !s.host.Durable() {
		return sdk.DeleteSessionResponse{}, protocolError(&host.EphemeralError{Op: "delete"})
	}
	if _, err := parseID(request.SessionId); err != nil {
		return sdk.DeleteSessionResponse{}, nil
	}
	return sdk.DeleteSessionResponse{}, s.inSessionOrder(request.SessionId, func(id host.ID) error {
		if open := s.lookUp(id); open != nil {
			if err := open.close(ctx); err != nil {
				return err
			}
		}
		err := s.host.Erase(ctx, id)
		if adapter.Classify(err).Class == adapter.SessionNotFound {
			return nil
		}
		return err
	})
}
