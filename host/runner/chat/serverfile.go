package chat

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// LoadServers reads the {"mcpServers": {…}} file that MCP clients share, leaving
// out disabled servers. None is Required. Its error is a [*ConfigError].
func LoadServers(path string) (Servers, error) {
	entries, err := readServerFile(path)
	if err != nil {
		return nil, &ConfigError{File: path, Err: err}
	}
	servers := Servers{}
	for _, name := range slices.Sorted(maps.Keys(entries)) {
		server, enabled, err := parseFileServer(entries[name])
		if err != nil {
			return nil, &ConfigError{path, name, err}
		}
		if enabled {
			servers[name] = server
		}
	}
	servers, err = Servers(nil).plus(servers)
	if invalid, ok := errors.AsType[*ConfigError](err); ok {
		invalid.File = path
	}
	return servers, err
}

func readServerFile(path string) (map[string]json.RawMessage, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("cannot read the MCP configuration: %w", withoutLocation(err))
	}
	data, _, err = transform.Bytes(unicode.BOMOverride(encoding.UTF8Validator), data)
	if err != nil || bytes.IndexByte(data, 0) >= 0 {
		return nil, errors.New("its encoding is unknown: save it as UTF-8")
	}
	var file struct {
		Servers map[string]json.RawMessage `json:"mcpServers"`
	}
	err = json.Unmarshal(data, &file)
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		line := 1 + bytes.Count(data[:max(0, syntax.Offset-1)], []byte("\n"))
		return nil, fmt.Errorf("line %d is not valid JSON: look for a comment, a stray comma, a curly quote or a single backslash", line)
	}
	if err != nil || file.Servers == nil {
		return nil, errors.New(`it must have the form {"mcpServers": {"NAME": {"command": …}}}`)
	}
	return file.Servers, nil
}

func parseFileServer(data []byte) (server Server, enabled bool, err error) {
	state := struct{ Enabled, Disabled bool }{Enabled: true}
	if err := json.Unmarshal(data, &state); err != nil {
		return Server{}, false, shapeError(err)
	}
	if state.Disabled || !state.Enabled {
		return Server{}, false, nil // so the rest need not be usable
	}
	var entry struct {
		Type, Transport, Command, Cwd, URL string
		Args                               []scalar
		Env, Headers                       map[string]scalar
	}
	if err := json.Unmarshal(data, &entry); err != nil {
		return Server{}, false, shapeError(err)
	}
	server = Server{Command: entry.Command, Dir: entry.Cwd, Env: plain(entry.Env), URL: entry.URL, Headers: plain(entry.Headers)}
	for _, arg := range entry.Args {
		server.Args = append(server.Args, string(arg))
	}
	switch strings.ToLower(cmp.Or(entry.Type, entry.Transport)) {
	case "": // whichever it has of a command and a URL
	case "stdio":
		server.URL = ""
	case "http", "streamable-http", "streamable_http", "streamablehttp":
		server.Command = ""
	case "sse":
		return Server{}, false, errors.New(`the SSE transport is not supported: use "type": "http" and the server's streamable HTTP URL`)
	default:
		return Server{}, false, errors.New(`"type" must be "stdio" or "http"`)
	}
	return server, true, nil
}

// scalar is a string that may be written without quotes, as ports and switches often are.
type scalar string

func (s *scalar) UnmarshalJSON(data []byte) error {
	if bytes.ContainsAny(data[:1], `"[{n`) {
		return json.Unmarshal(data, (*string)(s))
	}
	*s = scalar(data)
	return nil
}

func plain(values map[string]scalar) map[string]string {
	texts := make(map[string]string, len(values))
	for name, value := range values {
		texts[name] = string(value)
	}
	return texts
}
