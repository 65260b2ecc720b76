package mcp

import (
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"
	"time"
	"unicode"

	"golang.org/x/net/http/httpguts"

	"github.com/refold/refold/host/runner/agent/secret"
)

// Servers are MCP servers by name.
type Servers map[string]Server

// Server says how to reach an MCP server. It has either a Command or a URL.
//
// In its command, arguments, directory, URL, and the values of Env and Headers,
// ${workspaceFolder} and ${workspaceFolderBasename} stand for the session's workspace.
type Server struct {
	// Command is a program that speaks MCP on its standard input and output. No shell is involved.
	Command string
	Args    []string
	// Dir is where the program runs. Default: the session's workspace, or this
	// process's directory if the session has none. The server fails if it is missing.
	Dir string
	// Env is added to this process's environment, less Refold's own credentials.
	Env map[string]string
	// ContentLength frames messages with a Content-Length header, and not with newlines.
	ContentLength bool

	// URL is the address of a streamable HTTP server. If that is refused, the older SSE transport is tried.
	URL     string
	Headers map[string]string
	// SSE goes straight to the older transport.
	SSE bool

	// Required fails a turn if the server cannot start. Otherwise the turn goes on without it.
	Required bool
	// Shared lets sessions use one process or connection, so each can see what the others
	// have left in it. If the server depends on the workspace, each workspace still has its own.
	Shared bool
	// Timeout is how long a call may go without an answer or a report of progress.
	// Its outcome is then unknown. Default: [Config.CallTimeout].
	Timeout time.Duration
	// SameEffect names, for a tool, the arguments that identify its effect. See [agent.SameEffect].
	SameEffect map[string][]string

	// The lists below hold the server's own names for its tools, or "*" for all of them.

	// EnabledTools, unless nil, are the only tools that are offered or run.
	EnabledTools []string
	// DisabledTools are neither offered nor run.
	DisabledTools []string
	// IdempotentTools are safe to repeat, so a call whose answer is lost is sent again.
	IdempotentTools []string
}

// ErrNameTaken reports a second server under one name.
var ErrNameTaken = errors.New("a configured server has that name: choose another")

// ConfigError reports a setting that cannot be used. It quotes no value, because any may be a secret.
type ConfigError struct {
	File   string // set if the setting is from a file
	Server string // set if the setting is one server's
	Err    error
}

func (e *ConfigError) Error() string {
	text := e.Err.Error()
	if e.Server != "" {
		text = fmt.Sprintf("MCP server %.100q: %s", e.Server, text)
	}
	if e.File != "" {
		text = e.File + ": " + text
	}
	return text
}

func (e *ConfigError) Unwrap() error { return e.Err }

func (s Servers) names() []string { return slices.Sorted(maps.Keys(s)) }

// add checks a server, and stores a copy that its caller cannot change.
func (s Servers) add(name string, server Server) error {
	if name == "" {
		return errors.New("an MCP server has an empty name: give it one")
	}
	prefix := toolPrefix(name)
	for other := range s {
		if toolPrefix(other) == prefix {
			return ErrNameTaken
		}
	}
	if err := server.check(); err != nil {
		return err
	}
	server.Args = slices.Clone(server.Args)
	server.Env = maps.Clone(server.Env)
	server.Headers = maps.Clone(server.Headers)
	server.EnabledTools = slices.Clone(server.EnabledTools)
	server.DisabledTools = slices.Clone(server.DisabledTools)
	server.IdempotentTools = slices.Clone(server.IdempotentTools)
	server.SameEffect = mapValues(server.SameEffect, slices.Clone)
	s[name] = server
	return nil
}

func (s Server) check() error {
	if (s.Command == "") == (s.URL == "") {
		return errors.New(`it needs either a "command" (stdio) or a "url" (HTTP)`)
	}
	if s.URL != "" && !isHTTPURL(s.URL) {
		return errors.New(`"url" must be an http or https URL`)
	}
	if strings.Contains(s.Command+strings.Join(s.Args, ""), "\x00") {
		return errors.New(`"command" and "args" cannot hold a NUL`)
	}
	if s.Timeout < 0 {
		return errors.New(`"timeout" cannot be negative`)
	}
	for _, arguments := range s.SameEffect {
		if len(arguments) == 0 {
			return errors.New(`"sameEffect" must name at least one argument for each tool`)
		}
	}
	for name, value := range s.Env {
		if name == "" || strings.Contains(name, "=") || strings.Contains(name+value, "\x00") {
			return errors.New(`"env" must map names without "=" to values without a NUL`)
		}
	}
	for name, value := range s.Headers {
		if !httpguts.ValidHeaderFieldName(name) || strings.ContainsFunc(value, unicode.IsControl) {
			return errors.New(`"headers" must map header names to values of one line`)
		}
	}
	return nil
}

func isHTTPURL(text string) bool {
	u, err := url.Parse(strings.TrimSpace(text))
	return err == nil && (u.Scheme == "http" || u.Scheme == "https") && u.Hostname() != ""
}

func (s Server) secrets() secret.Set {
	sets := []secret.Set{secret.URL(s.URL), secret.Arguments(s.Args)}
	for name, value := range s.Env {
		sets = append(sets, secret.Setting(name, value))
	}
	for name, value := range s.Headers {
		sets = append(sets, secret.Setting(name, value))
	}
	return secret.Join(sets...)
}

// mapTexts returns a copy of the server with change applied to each text that may hold a variable.
func (s Server) mapTexts(change func(string) string) Server {
	s.Command = change(s.Command)
	s.Dir = change(s.Dir)
	s.URL = change(s.URL)
	s.Args = slices.Clone(s.Args)
	for i, arg := range s.Args {
		s.Args[i] = change(arg)
	}
	s.Env = mapValues(s.Env, change)
	s.Headers = mapValues(s.Headers, change)
	return s
}

func mapValues[From, To any](values map[string]From, change func(From) To) map[string]To {
	changed := make(map[string]To, len(values))
	for name, value := range values {
		changed[name] = change(value)
	}
	return changed
}
