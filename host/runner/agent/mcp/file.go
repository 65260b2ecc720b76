package mcp

import (
	"bytes"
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
// A server that cannot be used does not stop the others: it is left out, with a
// warning. So is a key that is not honoured. If no server is left, or the file
// cannot be read, err says why. Each error is, or joins, a [*ConfigError].
func LoadServers(path string) (servers Servers, warnings []error, err error) {
	file, err := readServerFile(path)
	if err != nil {
		return nil, nil, &ConfigError{File: path, Err: err}
	}
	entries, rest, err := splitServers(file)
	if err != nil {
		return nil, nil, &ConfigError{File: path, Err: err}
	}
	warn := func(server string, cause error) {
		if cause != nil {
			warnings = append(warnings, &ConfigError{File: path, Server: server, Err: cause})
		}
	}
	warn("", rest.unhonoured(func(string) bool { return false }))

	servers = Servers{}
	var unusable []error
	for _, name := range slices.Sorted(maps.Keys(entries)) {
		warning, err := servers.addFromFile(name, entries[name])
		if err != nil {
			unusable = append(unusable, &ConfigError{File: path, Server: name, Err: err})
			warning = fmt.Errorf("it is left out: %w", err)
		}
		warn(name, warning)
	}
	if len(servers) == 0 && len(unusable) > 0 {
		return nil, nil, errors.Join(unusable...)
	}
	return servers, warnings, nil
}

var errFileShape = errors.New(`it must have the form {"mcpServers": {"NAME": {"command": …}}}, or "servers" in place of "mcpServers"`)

// splitServers parts a file's servers from the rest. They are under one of two keys, or else at its top level.
func splitServers(file members) (entries, rest members, err error) {
	entries, rest = members{}, maps.Clone(file)
	for _, wrapper := range []string{"servers", "mcpServers"} {
		for key, value := range file {
			if !strings.EqualFold(key, wrapper) {
				continue
			}
			if err := json.Unmarshal(value, &entries); err != nil || entries == nil {
				return nil, nil, errFileShape
			}
			delete(rest, key)
		}
	}
	if hasWrapper := len(rest) < len(file); hasWrapper {
		return entries, rest, nil
	}
	for key, value := range file {
		var address struct{ Command, URL, ServerURL, HTTPURL any }
		_ = json.Unmarshal(value, &address) // what is no object is no server
		if address.Command != nil || address.URL != nil || address.ServerURL != nil || address.HTTPURL != nil {
			entries[key] = value
			delete(rest, key)
		}
	}
	if len(entries) == 0 {
		return nil, nil, errFileShape
	}
	return entries, rest, nil
}

func readServerFile(path string) (members, error) {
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

	var file members
	if err := json.Unmarshal(data, &file); err != nil {
		return nil, errFileShape
	}
	return file, nil
}
