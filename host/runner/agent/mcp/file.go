package mcp

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/tailscale/hujson"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// LoadServers reads a file of servers, such as the mcp.json of an editor, and
// expands its variables. None of the servers is Required.
//
// A server that cannot be used does not stop the others: it is left out, and
// reported in skipped. If that leaves none, or the file cannot be read, err says
// why. Each error is, or joins, a [*ConfigError].
func LoadServers(path string) (servers Servers, skipped []error, err error) {
	entries, err := readServerFile(path)
	if err != nil {
		return nil, nil, &ConfigError{File: path, Err: err}
	}
	servers = Servers{}
	for _, name := range slices.Sorted(maps.Keys(entries)) {
		if err := servers.addFromFile(name, entries[name]); err != nil {
			skipped = append(skipped, &ConfigError{File: path, Server: name, Err: err})
		}
	}
	if len(servers) == 0 && len(skipped) > 0 {
		return nil, nil, errors.Join(skipped...)
	}
	return servers, skipped, nil
}

func readServerFile(path string) (map[string]json.RawMessage, error) {
	data, err := os.ReadFile(path)
	if failure, ok := errors.AsType[*fs.PathError](err); ok {
		return nil, fmt.Errorf("cannot read the MCP configuration: %w", failure.Err)
	}
	data, _, err = transform.Bytes(unicode.BOMOverride(encoding.UTF8Validator), data)
	if err != nil || bytes.IndexByte(data, 0) >= 0 {
		return nil, errors.New("its encoding is unknown: save it as UTF-8")
	}
	if len(bytes.TrimSpace(data)) == 0 {
		return nil, errors.New(`it is empty: write {"mcpServers": {}} for no servers`)
	}
	// The parser wants a newline after a comment on the last line.
	data, err = hujson.Standardize(append(data, '\n'))
	if err != nil {
		// Only the position is passed on, because the rest of the message may quote a secret.
		line := 1
		_, _ = fmt.Sscanf(err.Error(), "hujson: line %d", &line)
		return nil, fmt.Errorf("line %d is not valid JSON: look for a missing comma or bracket, a curly quote or a single backslash", line)
	}

	var file struct{ Servers, MCPServers map[string]json.RawMessage }
	if err := json.Unmarshal(data, &file); err != nil || (file.Servers == nil && file.MCPServers == nil) {
		return nil, errors.New(`it must have the form {"mcpServers": {"NAME": {"command": …}}}, or "servers" in place of "mcpServers"`)
	}
	entries := map[string]json.RawMessage{}
	maps.Copy(entries, file.Servers)
	maps.Copy(entries, file.MCPServers)
	return entries, nil
}

// fileEntry is a server in a file. Clients have different names for some of its members.
type fileEntry struct {
	Type, Transport             string
	Command, Cwd, EnvFile       string
	URL, ServerURL, HTTPURL     string
	Args                        []scalar
	Env, Headers                map[string]scalar
	EnabledTools, IncludeTools  []string
	DisabledTools, ExcludeTools []string
	IdempotentTools             []string

	SnakeEnabledTools  []string `json:"enabled_tools"`
	SnakeDisabledTools []string `json:"disabled_tools"`
	// Tools is a list of the enabled tools in some files, and an object that means something else in others.
	Tools json.RawMessage
}

// enabledTools returns the first list of enabled tools that the entry has, or nil if it has none.
func (e fileEntry) enabledTools() []string {
	var tools []string
	if err := json.Unmarshal(e.Tools, &tools); err != nil {
		tools = nil
	}
	for _, list := range [][]string{e.EnabledTools, e.IncludeTools, e.SnakeEnabledTools} {
		if list != nil {
			return list
		}
	}
	return tools
}

func (s Servers) addFromFile(name string, data []byte) error {
	switches := struct{ Enabled, Disabled bool }{Enabled: true}
	if err := json.Unmarshal(data, &switches); err != nil {
		return shapeError(err)
	}
	if switches.Disabled || !switches.Enabled {
		return nil // so the rest of it need not be usable
	}
	var entry fileEntry
	if err := json.Unmarshal(data, &entry); err != nil {
		return shapeError(err)
	}
	server, err := entry.server()
	if err != nil {
		return err
	}
	server, err = expandVariables(server)
	if err != nil {
		return err
	}
	return s.add(name, server)
}

func (e fileEntry) server() (Server, error) {
	// Such a file usually lies in the workspace, where a tool could add a variable that makes the server run other code.
	if e.EnvFile != "" {
		return Server{}, errors.New(`"envFile" is not read: remove it, and export its variables before Refold starts or put them in "env"`)
	}
	server := Server{
		Command:         strings.TrimSpace(e.Command),
		Dir:             e.Cwd,
		Env:             scalarsAsText(e.Env),
		URL:             cmp.Or(e.HTTPURL, e.URL, e.ServerURL),
		Headers:         scalarsAsText(e.Headers),
		EnabledTools:    e.enabledTools(),
		DisabledTools:   slices.Concat(e.DisabledTools, e.ExcludeTools, e.SnakeDisabledTools),
		IdempotentTools: e.IdempotentTools,
	}
	for _, arg := range e.Args {
		server.Args = append(server.Args, string(arg))
	}
	switch strings.ToLower(cmp.Or(e.Type, e.Transport)) {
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
	texts := make(map[string]string, len(values))
	for name, value := range values {
		texts[name] = string(value)
	}
	return texts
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
	case "disabled", "enabled":
		return fmt.Errorf("%q must be true or false", member)
	default:
		return fmt.Errorf("%q must be a string", member)
	}
}
