package mcp

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"
)

// fileEntry is a server in a file. Clients have different names for some of its members.
type fileEntry struct {
	Type, Transport, TransportType string
	Command, Cwd, EnvFile          string
	URL, ServerURL, HTTPURL        string
	Args                           []scalar
	Env, Headers                   map[string]scalar
	EnabledTools, IncludeTools     []string
	DisabledTools, ExcludeTools    []string
	IdempotentTools                []string
	SameEffect                     map[string][]string
	Timeout                        scalar
	Shared                         bool

	SnakeEnabledTools  []string `json:"enabled_tools"`
	SnakeDisabledTools []string `json:"disabled_tools"`
	// Tools is a list of the enabled tools in some files, and an object that means something else in others.
	Tools json.RawMessage
}

// enabledTools returns the first list of enabled tools that the entry has, and its key in lower case.
func (e fileEntry) enabledTools() (key string, tools []string) {
	switch {
	case e.EnabledTools != nil:
		return "enabledtools", e.EnabledTools
	case e.IncludeTools != nil:
		return "includetools", e.IncludeTools
	case e.SnakeEnabledTools != nil:
		return "enabled_tools", e.SnakeEnabledTools
	}
	if err := json.Unmarshal(e.Tools, &tools); err != nil {
		return "", nil
	}
	return "tools", tools
}

// timeout reads a number that some clients take for seconds, and others for milliseconds.
func (e fileEntry) timeout() (time.Duration, error) {
	const maxSeconds = 3600
	number := cmp.Or(string(e.Timeout), "0")
	unit := "s"
	if stated, err := strconv.ParseFloat(number, 64); err == nil && stated > maxSeconds {
		unit = "ms"
	}
	timeout, err := time.ParseDuration(number + unit)
	if err != nil || strings.ContainsFunc(number, unicode.IsLetter) {
		return 0, errors.New(`"timeout" must be a number: of seconds up to 3600, and of milliseconds above that`)
	}
	return timeout, nil
}

// addFromFile adds the server that an entry describes, unless it is turned off.
func (s Servers) addFromFile(name string, data []byte) (warning, err error) {
	switches := struct{ Enabled, Disabled bool }{Enabled: true}
	if err := json.Unmarshal(data, &switches); err != nil {
		return nil, shapeError(err)
	}
	if switches.Disabled || !switches.Enabled {
		return nil, nil // so the rest of it need not be usable
	}
	var entry fileEntry
	if err := json.Unmarshal(data, &entry); err != nil {
		return nil, shapeError(err)
	}
	server, err := entry.server()
	if err != nil {
		return nil, err
	}
	server, err = expandVariables(server)
	if err != nil {
		return nil, err
	}
	return entry.unhonouredKeys(data, server), s.add(name, server)
}

func (e fileEntry) server() (Server, error) {
	// Such a file usually lies in the workspace, where a tool could add a variable that makes the server run other code.
	if e.EnvFile != "" {
		return Server{}, errors.New(`"envFile" is not read: remove it, and export its variables before Refold starts or put them in "env"`)
	}
	timeout, err := e.timeout()
	if err != nil {
		return Server{}, err
	}
	_, enabledTools := e.enabledTools()
	server := Server{
		Command:         strings.TrimSpace(e.Command),
		Dir:             e.Cwd,
		Env:             scalarsAsText(e.Env),
		URL:             cmp.Or(e.HTTPURL, e.URL, e.ServerURL),
		Headers:         scalarsAsText(e.Headers),
		EnabledTools:    enabledTools,
		DisabledTools:   slices.Concat(e.DisabledTools, e.ExcludeTools, e.SnakeDisabledTools),
		IdempotentTools: e.IdempotentTools,
		SameEffect:      e.SameEffect,
		Timeout:         timeout,
		Shared:          e.Shared,
	}
	for _, arg := range e.Args {
		server.Args = append(server.Args, string(arg))
	}
	switch strings.ToLower(cmp.Or(e.Type, e.Transport, e.TransportType)) {
	case "": // it has a command or a URL, and that decides
	case "stdio":
		server.URL = ""
	case "http", "streamable-http", "streamable_http", "streamablehttp":
		server.Command = ""
	case "sse":
		server.Command = ""
		server.SSE = true
	default:
		return Server{}, errors.New(`"type" must be "stdio", "http" or "sse"`)
	}
	return server, nil
}

// scalar is a string that may be written without quotes, as ports and switches often are.
type scalar string

func (s *scalar) UnmarshalJSON(data []byte) error {
	isNumberOrBoolean := !bytes.ContainsAny(data[:1], `"[{n`)
	if isNumberOrBoolean {
		*s = scalar(data)
		return nil
	}
	return json.Unmarshal(data, (*string)(s))
}

func scalarsAsText(values map[string]scalar) map[string]string {
	return mapValues(values, func(value scalar) string { return string(value) })
}

// shapeError names the member of a server that has the wrong type. The decoder's own words may quote its value.
func shapeError(err error) error {
	var member string
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		member, _, _ = strings.Cut(mismatch.Field, ".")
	}
	if tools, ok := strings.CutSuffix(member, "Tools"); ok {
		return fmt.Errorf(`"%sTools" must be an array of strings`, strings.ToLower(tools))
	}
	member = strings.ToLower(member)
	switch member {
	case "":
		return errors.New(`it must be an object with a "command" or a "url"`)
	case "args", "enabled_tools", "disabled_tools":
		return fmt.Errorf("%q must be an array of strings", member)
	case "env", "headers":
		return fmt.Errorf("%q must be an object of strings", member)
	case "sameeffect":
		return errors.New(`"sameEffect" must have the form {"TOOL": ["ARGUMENT"]}`)
	case "timeout":
		return errors.New(`"timeout" must be a number`)
	case "disabled", "enabled", "shared":
		return fmt.Errorf("%q must be true or false", member)
	default:
		return fmt.Errorf("%q must be a string", member)
	}
}
