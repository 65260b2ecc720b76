package chat

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Servers are MCP servers by name.
type Servers map[string]Server

// Server says how to reach an MCP server. It has a Command or a URL.
type Server struct {
	Command       string
	Args          []string
	Dir           string            // default: the session's workspace
	Env           map[string]string // added to this process's
	ContentLength bool              // messages are framed by a Content-Length header, not by newlines

	URL     string // for streamable HTTP
	Headers map[string]string

	// Required fails a turn if the server cannot start. Otherwise the turn goes on without it.
	Required bool
}

// ErrNameTaken reports a second server under one name.
var ErrNameTaken = errors.New("a configured server has that name: choose another")

// ConfigError reports a setting that cannot be used. It quotes no value, because any may be a secret.
type ConfigError struct {
	File   string // if the setting is from one
	Server string // if it is one server's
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

// ParseServers reads a client's config.mcpServers, which must be spelled as the
// protocol has it. Its error is a [*ConfigError].
func ParseServers(data []byte) (Servers, error) {
	var entries map[string]json.RawMessage
	if len(data) > 0 && json.Unmarshal(data, &entries) != nil {
		return nil, &ConfigError{Err: errors.New("mcpServers must be an object of servers by name")}
	}
	servers := Servers{}
	for _, name := range slices.Sorted(maps.Keys(entries)) {
		server, err := parseServer(entries[name])
		if err != nil {
			return nil, &ConfigError{Server: name, Err: err}
		}
		servers[name] = server
	}
	return Servers(nil).plus(servers)
}

func parseServer(data []byte) (Server, error) {
	var entry struct {
		Transport, Mode, Framing, Command, URL string
		Args                                   []string
		Env, Headers                           map[string]string
	}
	switch err := json.Unmarshal(data, &entry); {
	case err != nil:
		return Server{}, shapeError(err)
	case !slices.Contains([]string{"", "required", "optional"}, entry.Mode):
		return Server{}, errors.New(`"mode" must be "required" or "optional"`)
	case !slices.Contains([]string{"", "auto", "lineDelimitedJson", "contentLength"}, entry.Framing):
		return Server{}, errors.New(`"framing" must be "auto", "lineDelimitedJson" or "contentLength"`)
	}
	server := Server{Required: entry.Mode != "optional"}
	switch entry.Transport {
	case "stdio":
		server.Command, server.Args, server.Env = entry.Command, entry.Args, entry.Env
		server.ContentLength = entry.Framing == "contentLength"
	case "streamableHttp":
		server.URL, server.Headers = entry.URL, entry.Headers
	default:
		return Server{}, errors.New(`"transport" must be "stdio" or "streamableHttp"`)
	}
	return server, nil
}

// shapeError names the member of a server that has the wrong type. The decoder's own words may quote its value.
func shapeError(err error) error {
	var member string
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		member, _, _ = strings.Cut(strings.ToLower(mismatch.Field), ".")
	}
	switch member {
	case "":
		return errors.New(`it must be an object with a "command" or a "url"`)
	case "args":
		return errors.New(`"args" must be an array of strings`)
	case "env", "headers":
		return fmt.Errorf("%q must be an object of strings", member)
	case "disabled", "enabled":
		return fmt.Errorf("%q must be true or false", member)
	default:
		return fmt.Errorf("%q must be a string", member)
	}
}

// plus checks extra, and returns it together with s.
func (s Servers) plus(extra Servers) (Servers, error) {
	all, taken := Servers{}, map[string]bool{}
	for name, server := range s {
		all[name], taken[toolPrefix(name)] = server, true
	}
	for _, name := range slices.Sorted(maps.Keys(extra)) {
		server := extra[name]
		err := server.check()
		switch {
		case name == "":
			err = errors.New("an MCP server has an empty name: give it one")
		case taken[toolPrefix(name)]:
			err = ErrNameTaken
		}
		if err != nil {
			return nil, &ConfigError{Server: name, Err: err}
		}
		server.Args, server.Env, server.Headers = slices.Clone(server.Args), maps.Clone(server.Env), maps.Clone(server.Headers)
		all[name], taken[toolPrefix(name)] = server, true
	}
	return all, nil
}

func (s Server) check() error {
	if (s.Command == "") == (s.URL == "") {
		return errors.New(`it needs either a "command" (stdio) or a "url" (streamable HTTP)`)
	}
	if _, ok := parseHTTPURL(s.URL); s.URL != "" && !ok {
		return errors.New(`"url" must be an http or https URL`)
	}
	if strings.Contains(s.Command+strings.Join(s.Args, ""), "\x00") {
		return errors.New(`"command" and "args" cannot hold a NUL`)
	}
	for name, value := range s.Env {
		if name == "" || strings.Contains(name, "=") || strings.Contains(name+value, "\x00") {
			return errors.New(`"env" must map names without "=" to values without a NUL`)
		}
	}
	for name, value := range s.Headers {
		if !headerName.MatchString(name) || !validHeaderValue(value) {
			return errors.New(`"headers" must map header names to values of one line`)
		}
	}
	return nil
}

// source identifies what the server runs, so that a grant does not pass to
// another program under the same name. It is a digest because it is logged.
func (s Server) source() string {
	identity := append([]string{s.URL, s.Dir, s.Command}, s.Args...)
	return fmt.Sprintf("%x", sha256.Sum256([]byte(strings.Join(identity, "\x00"))))
}
